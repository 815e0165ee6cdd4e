"""What is measured, against whom, and the target for each row."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from benchmarks import data

BAMBI = ("bambi-nutpie", "bambi-pymc")
BAMBI_FIRST = (*BAMBI, "rstanarm")
R_FIRST = ("rstanarm", *BAMBI)


@dataclass(frozen=True)
class Row:
    name: str
    table: Callable
    formula: str
    family: str = "normal"
    target: float | None = None  # times as fast as the fastest peer
    peers: tuple[str, ...] = BAMBI_FIRST  # the usually fastest first
    limit: float = 25  # seconds for the first peer
    task: str = "fit"  # only "fit" is scored per 1,000 effective draws; the rest in seconds
    options: dict = field(default_factory=dict)
    bambi_target: float | None = None
    peak_mb: float = float("inf")
    growth_mb: float = float("inf")  # beyond the process as it stood after its warm-up
    scaled_from: tuple[str, int] | None = None  # the peer is Credibly on that row, times this


def real(name, rows=None):
    return partial(data.real, name, rows)


def terms(count):
    return "y ~ " + " + ".join(f"x{j}" for j in range(count))


def simulated(rows, columns, family="normal"):
    return partial(data.regression, rows, columns, family == "bernoulli"), terms(columns), family


KIDIQ = real("kidiq"), "kid_score ~ mom_iq + mom_age", "normal"
WELLS = real("wells"), "switch ~ dist + arsenic + assoc + educ", "bernoulli"
RADON = real("radon"), "log_radon ~ floor + log_uranium + (1|county)", "normal"
CLASSICS = {"kidiq": KIDIQ, "wells": WELLS, "radon": RADON}
VERBAGG = "y ~ Anger + Gender + btype + situ + (1|id) + (1|item)"
ELECTION = "y ~ black * female + v_prev_full + (1|age) + (1|edu) + (1|age_edu) + (1|state)"
EEG = "n400 ~ c_cloze + (c_cloze||subj) + (c_cloze||item)"
CBPP = "incidence | trials(size) ~ period + (1|herd)"

FITS = [
    Row("kidiq", *KIDIQ, 5, R_FIRST, bambi_target=30),
    Row("spacebar", real("spacebar"), "t ~ trial", "lognormal", 10, R_FIRST),
    Row("recall", real("recall"), "correct ~ set_size", "bernoulli", 10, R_FIRST),
    Row("wells", *WELLS, 10, R_FIRST),
    Row("radon", *RADON, 100),
    Row("sleepstudy", real("sleepstudy"), "Reaction ~ Days + (Days||Subject)", "normal", 20),
    Row("stroop", real("stroop"), "RT ~ c_cond + (c_cond||subj)", "lognormal", 20),
    Row("eeg", real("eeg"), EEG, "normal", 20),
    Row("cbpp", real("cbpp"), CBPP, "binomial", 15),
    Row("VerbAgg", real("VerbAgg"), VERBAGG, "bernoulli", 15, limit=70),
    Row(
        "election88",
        real("election88"),
        ELECTION + " + (1|region_full)",
        "bernoulli",
        15,
        limit=120,
    ),
    Row("InstEval", real("InstEval"), "y ~ service + (1|s) + (1|d)", "normal", 10, limit=70),
    Row("normal-100k", *simulated(100_000, 20), 300, R_FIRST, limit=50),
    Row("logistic-100k", *simulated(100_000, 20, "bernoulli"), 50, limit=120),
    *(Row(f"cold-{n}", *m, 4, BAMBI, limit=60, task="cold") for n, m in CLASSICS.items()),
    Row(
        "groups-1m",
        partial(data.grouped, 1_000_000, 50_000),
        "y ~ x + (1|g)",
        target=1,
        peers=("lmer",),
        limit=40,
        task="whole",
        peak_mb=3000,
    ),
]

LIKELIHOODS = [
    ("student_t", real("radon"), "log_radon ~ floor + log_uranium", "county"),
    ("negative_binomial", real("epilepsy"), "y ~ lbase + lage + trt", "subject"),
    ("cumulative", real("InstEval", 1000), "y ~ service + lectage", "dept"),
    ("custom", real("radon"), "log_radon ~ floor + log_uranium", "county"),  # logistic errors
]
FAMILIES = [
    Row(family + suffix, table, formula + groups, family, target, BAMBI, limit=40)
    for family, table, formula, group in LIKELIHOODS
    for suffix, groups, target in [("", "", 5), ("-groups", f" + (1|{group})", 3)]
]

average = partial(Row, task="average", limit=90)
AVERAGING = [
    average("subsets-20", *simulated(500, 20), 100, ("BMS",), growth_mb=300),
    average(
        "subsets-25", *simulated(500, 25), 1, (), growth_mb=300, scaled_from=("subsets-20", 32)
    ),
    average("datafls", real("datafls"), "y ~ .", "normal", 10, ("BMS",), options={"g": 41**2}),
    average("subsets-logistic", *simulated(1000, 12, "bernoulli"), 25, ("glm",)),
]

WORKFLOW = [
    *(Row(f"workflow-{n}", *m, 10, BAMBI[:1], 120, "workflow") for n, m in CLASSICS.items()),
    Row("refits-radon", *RADON, 1, BAMBI[:1], 90, "refits"),
]

RELEASE = "credibly-8235562"  # the package as it stood at that commit
FIVE = "y ~ a + b + c + d + e + "
LEXICAL = (
    data.lexical,
    "correct ~ frequency * density + (frequency * density | subject) + (1 | item)",
    "bernoulli",
)


def multilevel(rows, groups, terms, family="bernoulli", **more):
    return partial(data.multilevel, rows, groups, family, **more), FIVE + terms, family


whole = partial(Row, task="whole", peers=("glmmTMB",), limit=90)
LARGE = [
    whole("logistic-groups", *multilevel(100_000, 10_000, "(1|g)"), 2),
    whole("counts-slopes", *multilevel(50_000, 2000, "(a|g)", "negative_binomial", slopes=0.3), 5),
    whole("logistic-crossed", *multilevel(100_000, 2000, "(1|g) + (1|h)", crossed=500), 1),
    whole("ordinal-groups", *multilevel(50_000, 2000, "(1|g)", "cumulative"), 5, peers=("clmm",)),
    whole("logistic-1m", *multilevel(1_000_000, 50_000, "(1|g)"), 2, limit=180, peak_mb=4000),
    *(
        replace(row, name=f"{row.name}-release", target=2, peers=(RELEASE,))
        for row in FITS
        if row.name in ("VerbAgg", "election88", "InstEval")
    ),
    whole("lexical", *LEXICAL, peers=()),
    Row("lexical-bayes-factor", *LEXICAL, 1, (), task="bayes_factor", scaled_from=("lexical", 2)),
    Row(
        "refits-crossed",
        partial(data.experiment, 40, 40),
        "y ~ x + (1|subject) + (1|item)",
        "bernoulli",
        5,
        (RELEASE,),
        limit=90,
        task="refits",
        options={"simulations": 50},
    ),
]

SUITES = {
    "fits": FITS,
    "families": FAMILIES,
    "averaging": AVERAGING,
    "workflow": WORKFLOW,
    "large": LARGE,
}
