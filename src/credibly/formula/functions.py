"""What the names in an expression may mean, and the arithmetic that all expressions share."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from scipy import special

from credibly.errors import ModelError, unknown
from credibly.formula.expressions import Expression, column
from credibly.formula.lacking import check_options, not_found
from credibly.formula.tokens import CONSTANTS


def _logit(p: np.ndarray) -> np.ndarray:
    return np.log(p / (1 - p))  # SciPy's takes no complex numbers, which Jacobians need


ELEMENTWISE: dict[str, Any] = {
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "expm1")},
    **{name: getattr(np, name) for name in ("sqrt", "abs", "sign", "floor", "ceil")},
    **{"sin": np.sin, "cos": np.cos, "asin": np.arcsin, "tanh": np.tanh, "atanh": np.arctanh},
    **{"tan": np.tan, "acos": np.arccos, "atan": np.arctan, "round": np.rint},
    **{"logit": _logit, "inv_logit": special.expit, "Phi": special.ndtr},
    **{"pmin": np.minimum, "pmax": np.maximum, "as.numeric": np.positive, "as.integer": np.trunc},
}
LOGIC = {"&": np.logical_and, "|": np.logical_or, "||": np.logical_or, "!": np.logical_not}
OPERATIONS: dict[str, Any] = {
    **{"+": np.add, "*": np.multiply, "/": np.divide, "^": np.power, "%%": np.mod},
    **{"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal},
    **{"==": np.equal, "!=": np.not_equal, "negative": np.negative, "positive": np.positive},
    **LOGIC,
    **ELEMENTWISE,
}
SUMMARIES: dict[str, Callable[[np.ndarray], Any]] = {
    **{"mean": np.mean, "median": np.median, "min": np.min, "max": np.max},
    "sd": lambda x: np.std(x, ddof=1),
}
# Each function's arguments. Those that end in ? may be left out.
ADDITIONS = {
    "trials": "x",
    "se": "x sigma?",
    "weights": "x scale?",
    "cens": "x upper?",
    "trunc": "lb? ub?",
    "dec": "x",
    "bhaz": "df",
}
_SIGNATURES = {
    **dict.fromkeys(("I", "center", "offset", *ELEMENTWISE, *SUMMARIES), "x"),
    **dict.fromkeys(("pmin", "pmax"), "x y"),
    "C": "x contrast? ref? levels?",
    "factor": "x levels? ref? contrast?",
    "relevel": "x ref",
    "ifelse": "x yes no",
    "scale": "x center? scale?",
    "poly": "x degree? raw?",
    "bs": "x df? knots? degree?",
    "ns": "x df? knots?",
    **ADDITIONS,
}
CONTRASTS = {
    spelling: name
    for name in ("treatment", "sum", "helmert", "successive", "poly")
    for spelling in (name, f"contr.{name}".replace("successive", "sdif"), name.title())
}
_SPELLINGS = {  # R's and NumPy's
    **dict.fromkeys(("as.factor", "as.character", "droplevels"), "factor"),
    **{"ceiling": "ceil", "qlogis": "logit", "plogis": "inv_logit", "pnorm": "Phi"},
    **{"minimum": "pmin", "maximum": "pmax", "where": "ifelse", "as.double": "as.numeric"},
    **{"arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctanh": "atanh"},
}
_KEYWORDS = {("cens", "y2"): "upper", ("ifelse", "test"): "x"}  # R's names for arguments
_INSTEAD = {  # of functions that people know from R
    "cbind": "It stands only on the left, as cbind(successes, failures) or cbind(a, b, c).",
    "Surv": "It stands only on the left, as Surv(time, status).",
    "cut": "Make the classes a column first, with pd.cut.",
    "dummy": 'Write as.numeric(f == "b").',
    "diag": "Write (x || g).",
    "us": "Write the group alone, as in (1 | g).",
    "gr": "It stands only after a bar: (1 | gr(g, cov=A)).",
    "mm": "It stands only after a bar: (1 | mm(a, b)).",
    **dict.fromkeys(("Error", "frailty", "cluster"), "An intercept for each group is (1 | g)."),
    "interaction": "Write a:b.",
    **dict.fromkeys(("mi", "me"), "It stands as a predictor, as in y ~ mi(x) * z."),
    "mvbind": "It stands only on the left, as mvbind(y1, y2) ~ x.",
    "cs": "Add it with + to an ordered outcome's formula, as in y ~ x + cs(z * w). For effects "
    "that vary by group, give it a formula of its own: 'cs ~ z + (1 | g)'.",
    **dict.fromkeys(
        ("ordered", "as.ordered"),
        'C(f, "poly") gives polynomial contrasts, and C(y, levels=[...]) orders an outcome.',
    ),
    "rcs": "For rcs(x, 4), write ns(x, df=3).",
    "strata": "Add the factor itself, and for a weibull a formula for its shape too: 'shape ~ f'.",
    **dict.fromkeys(("te", "ti"), "Write t2(x, y)."),
}


TERMS: dict[str, str] = {}  # the functions that are whole terms, and advice if one is multiplied


def register_term(function: str, arguments: str, advice: str) -> None:
    _SIGNATURES[function], TERMS[function] = arguments, advice


def evaluate(node: Expression, operand: Callable[[Expression], np.ndarray]) -> np.ndarray:
    """A number, or an operation on what `operand` makes of each argument.

    Formulas, priors and hypotheses differ only in `operand`, which knows their names.
    """
    if node.op == "literal" and not isinstance(node.value, str):
        return np.asarray(float(node.value))
    if node.op not in OPERATIONS:
        raise ModelError(f"{node.source} cannot stand here, where a number is due.")
    function, values = OPERATIONS[node.op], map(operand, node.operands)
    with np.errstate(all="ignore"):
        return np.asarray(function(*values) if len(node.args) == 1 else reduce(function, values))


def resolve(node: Expression, columns: Collection[str]) -> Expression:
    """The tree with each name as a column or a constant, and each call's arguments named."""
    match node.op:
        case "(":
            return resolve(node.operands[0], columns)
        case "name" | "ticked" if node.value in columns:
            return column(node.value)
        case "name" if node.value in CONSTANTS:
            return replace(node, op="literal", value=CONSTANTS[node.value])
        case "name" if node.value == "Intercept":
            raise ModelError("For brms's `0 + Intercept`, leave both out and pass center=False.")
        case "name" | "ticked":
            raise unknown("column", node.value, columns)
        case "." | ":":
            raise ModelError(f"{node.source} cannot stand inside a function or on the left of ~.")
        case "call":
            node = _bind(node)
    args = {key: _argument(key, arg, columns) for key, arg in node.args.items()}
    if node.op == "C" and (inner := args["x"]).op == "C":  # C(factor(f, levels=...), "sum")
        args = inner.args | args | {"x": inner.args["x"]}
    return replace(node, args=args)


def _argument(key: str, arg: Expression, columns: Collection[str]) -> Expression:
    """A grouping may cross columns, as in `gr=a:b`."""
    if key == "gr" and arg.op == ":":
        return replace(arg, args={k: _argument(key, own, columns) for k, own in arg.args.items()})
    return resolve(_quoted(key, arg), columns)


def _quoted(key: str, arg: Expression) -> Expression:
    """R writes a contrast without quotes, or as a call on the number of levels."""
    counted = [type(own.literal()) for own in arg.operands] == [int] and "0" in arg.args
    called = arg.op == "call" and counted and arg.value.startswith("contr.")
    if key == "contrast" and (arg.op in ("name", "ticked") or (called and arg.value in CONTRASTS)):
        return replace(arg, op="literal", args={})
    return arg


def function_name(typed: str) -> str:
    """Our name for a function that may be spelt as in R or NumPy."""
    return _SPELLINGS.get(name := typed.removeprefix("np.").removeprefix("resp_"), name)


def _bind(call: Expression) -> Expression:
    name = function_name(call.value)
    if name == "c":
        return replace(call, op="list")
    if name in _INSTEAD and name not in TERMS:
        raise ModelError(f"Cannot use {name}() in {call.source}. {_INSTEAD[name]}")
    if name not in _SIGNATURES:
        raise not_found("formula function", name, _SIGNATURES)
    words = _SIGNATURES[name].split()
    keys = [word.rstrip("?") for word in words]
    named = {_KEYWORDS.get((name, key), key): arg for key, arg in call.args.items()}
    check_options(name, named.keys() - keys)
    args = arguments(replace(call, args=named), keys)
    if not args or any(word not in args for word in words if "?" not in word):
        hint = " For another base, use log2, log10 or log(x) / log(base)." * (name == "log")
        raise ModelError(f"Cannot read {call.source}. Write {name}({', '.join(keys)}).{hint}")
    if name == "relevel":  # where R takes a number for a position
        args["position"] = args["ref"]
    return replace(call, op="C" if name in ("factor", "relevel") else name, args=args)


def arguments(call: Expression, keys: Collection[str]) -> dict[str, Expression] | None:
    """A call's arguments under their keys, or None if they do not fit.

    As in R, those without a name take the keys that the others leave, in order.
    """
    free = (key for key in keys if key not in call.args)
    found = {next(free, "") if key.isdigit() else key: arg for key, arg in call.args.items()}
    return {key: found[key] for key in keys if key in found} if set(found) <= set(keys) else None
