"""What brms has and Credibly lacks. Each is named as such, and not taken for a slip of the pen."""

from collections.abc import Iterable

from credibly.errors import ModelError, unknown

_CUSTOM = "Write it as a cr.Family."
_LIST = "Pass the formulas as a list of texts."
_ERRORS = "Write ar(), ma(), arma() or unstr() in the formula."

_LACKING = {
    "formula function": {
        "cosy": "Equal correlation within groups is (1 | g).",
        "sar": "For neighbouring areas, write car(W, gr=area).",
        "fcor": "For a known covariance, write (1 | gr(id, cov=A)) with a level for each row.",
        "mmc": "A multiple-membership term takes one covariate for all of a row's members.",
        "cse": "Write cs().",
        "re": "Correlate the group effects instead, with (1 | p | g) in both formulas.",
        **dict.fromkeys(("bf", "brmsformula", "mvbf", "mvbrmsformula", "lf", "acformula"), _LIST),
        "nlf": "Write the whole curve in the first formula, and pass nonlinear=True.",
        **dict.fromkeys(("set_rescor", "set_mecor"), "Outcomes in mvbind() are correlated."),
        "set_nl": "Pass nonlinear=True.",
        **{f"cor_{name}": _ERRORS for name in ("ar", "ma", "arma", "cosy", "fixed")},
        **dict.fromkeys(("cor_car", "cor_icar", "cor_sar"), "Write car(W, gr=area)."),
        # Additions to the outcome
        "rate": "Add offset(log(exposure)) on the right.",
        **dict.fromkeys(("thres", "cat"), "List the outcome's levels: C(y, levels=[1, 2, 3])."),
        "subset": "Pass only those rows.",
        "index": "Join the tables, so that each row has its own values.",
        **dict.fromkeys(("vint", "vreal"), "A cr.Family reads the columns in its columns=."),
        # Stan's functions, which brms allows in a non-linear formula
        "step": "Write as.numeric(x >= 0).",
        "int_step": "Write as.numeric(x > 0).",
        "inv": "Write 1 / x.",
        "pow": "Write x^y.",
        "square": "Write x^2.",
        "cbrt": "Write x^(1 / 3).",
        "fabs": "Write abs(x).",
        "fmin": "Write pmin(x, y).",
        "fmax": "Write pmax(x, y).",
        "log1m": "Write log1p(-x).",
        "logm1": "Write log(x - 1).",
        "expp1": "Write exp(x) + 1.",
        **dict.fromkeys(("log1p_exp", "softplus"), "Write log1p(exp(x))."),
        "log_inv_logit": "Write log(inv_logit(x)).",
        "inv_logit_scaled": "Write lb + (ub - lb) * inv_logit(x).",
        "logit_scaled": "Write logit((x - lb) / (ub - lb)).",
        "inv_cloglog": "Write 1 - exp(-exp(x)).",
        **dict.fromkeys(("Phi_approx", "erf", "erfc"), "Write it with Phi(x)."),
        **dict.fromkeys(("sinh", "cosh"), "Write it with exp(x)."),
        **dict.fromkeys(("lgamma", "tgamma", "inv_Phi"), "Make it a column first."),
    },
    "family": {
        "geometric": "Use cr.families.negative_binomial(alpha=1).",
        "negative_binomial2": "Use 'negative_binomial', whose alpha is one over its sigma.",
        "brmsfamily": "Give the family's name, as in 'binomial(link=probit)'.",
        "xbeta": "For proportions that reach 0 or 1, use 'zero_one_inflated_beta'.",
        "frechet": "'gen_extreme_value' includes it.",
        "com_poisson": f"For overdispersed counts, use 'negative_binomial'. {_CUSTOM}",
        "hurdle_cumulative": "Fit the zeros with 'bernoulli', and the rest with 'cumulative'.",
        "dirichlet_multinomial": "Use 'multinomial', with (1 | id) and a level for each row.",
        **dict.fromkeys(("dirichlet2", "logistic_normal"), "For shares, use 'dirichlet'."),
        **dict.fromkeys(("discrete_weibull", "custom", "custom_family"), _CUSTOM),
        "zero_inflated_asymmetric_laplace": _CUSTOM,
        "zero_inflated_beta_binomial": f"'zero_inflated_binomial' is the nearest. {_CUSTOM}",
    },
    "prior distribution": {
        "constant": "Write a narrow prior, as 'normal(1, 0.001)'. A family's own parameter is "
        "fixed in the family, as in 'student_t(nu=4)', and a slope by offset(2 * x).",
        **dict.fromkeys(("R2D2", "lasso"), "To shrink many slopes, use 'horseshoe()'."),
    },
    "link": {
        "probit_approx": "Use 'probit'.",
        "softit": "Use 'logit'.",
        "squareplus": "Use 'softplus'.",
        **dict.fromkeys(("logm1", "log1p"), "A parameter with a formula gets a link to suit it."),
    },
}
_OTHER_PACKAGES = {  # R's families, for which the nearest spelling would be a poor guide
    **dict.fromkeys(("nbinom1", "nbinom2", "quasipoisson", "nb"), "Use 'negative_binomial'."),
    **dict.fromkeys(("quasibinomial", "betabinomial"), "Use 'beta_binomial'."),
    **dict.fromkeys(
        ("truncated_poisson", "truncated_nbinom2"),
        "Use 'hurdle_poisson' or 'hurdle_negative_binomial'; without zeros, y | trunc(lb=1).",
    ),
    "ordbeta": _LACKING["family"]["xbeta"],
    "loglogistic": _CUSTOM,
}
_OPTIONS = {
    "bhaz": "gr knots degree intercept",
    "gp": "k c iso gr cmc scale",
    "s": "m fx xt id sp pc",
    "t2": "m d xt id sp full ord pc",
    "mo": "id",
    "me": "gr",
    "mi": "idx",
    **dict.fromkeys(("ar", "ma", "arma"), "cov"),
}


def is_lacking(kind: str, name: object) -> bool:
    return isinstance(name, str) and name in _LACKING[kind]


def not_found(kind: str, name: object, known: Iterable[object]) -> ModelError:
    """The error for a function, family, link or prior that is not among `known`."""
    if is_lacking(kind, name):
        instead = _LACKING[kind][str(name)]
        return ModelError(f"Credibly does not have brms's {kind} {name!r}. {instead}")
    if kind == "family" and name in _OTHER_PACKAGES:
        return ModelError(f"There is no family {name!r}. {_OTHER_PACKAGES[name]}")
    return unknown(kind, name, known)


def check_options(function: str, extra: Iterable[str]) -> None:
    """Refuse brms's own keywords among those that a call has and its function does not take."""
    for key in extra:
        if key in _OPTIONS.get(function, "").split():
            raise ModelError(f"Credibly's {function}() does not have brms's {key}=. Leave it out.")
