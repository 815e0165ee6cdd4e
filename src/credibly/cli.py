"""The `credibly` command: a fitted, checked model from a shell."""

import argparse
import atexit
import gc
import io
import os
import re
import shlex
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

# The library loads on first use, so `--help` is quick and an early Ctrl-C is caught.
import credibly as cr

if TYPE_CHECKING:
    import pandas as pd

FAILED, INTERRUPTED, PIPE_CLOSED = 1, 130, 141  # argparse itself exits with 2
_READING = ("sheet", "skip", "separator", "decimal", "thousands", "encoding", "na_values")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    atexit.register(gc.freeze)  # collecting the libraries' objects would be a fifth of a short run
    if isinstance(sys.stdout, io.TextIOWrapper):  # a legacy locale has no β
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if arguments[:1] == ["recipes"]:
            _copy_recipes(_recipes_parser().parse_args(arguments[1:]).folder.expanduser())
        else:
            options = _parser().parse_intermixed_args(arguments)
            with warnings.catch_warnings(action="default", category=cr.ModelWarning):
                warnings.showwarning = lambda message, *_, **__: _tell("warning", message)
                _analyse(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("\ncredibly: stopped", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # as under `| head`; Python would flush again on exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except (cr.ModelError, OSError, MemoryError) as error:
        _tell("error", str(error) or "There is not enough memory.")
        return FAILED
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="credibly",
        description="Fit a Bayesian regression, and print its summary and checks.",
        epilog='Try: credibly "kid_score ~ mom_iq" --data kidiq. '
        "`credibly recipes FOLDER` copies out the recipe notebooks.",
    )
    add = parser.add_argument
    add("formula", nargs="+", help="such as 'y ~ x + (1 | g)', then any for other parameters")
    add("--data", required=True, help="a CSV, TSV, Parquet or xlsx file, or an example's name")
    add("--family", action="append", help="normal (default), poisson, ...; one for each outcome")
    add("--link", help="in place of the family's own, such as probit")
    add("--prior", action="append", default=[], metavar="NAME=PRIOR", help="may be repeated")
    add("--nonlinear", action="store_true", help="the first formula is arithmetic")
    add("--method", default="auto", help="auto (default), collapsed, importance, nuts, ...")
    add("--draws", type=int, default=1000, help="for each of four chains (default 1000)")
    add("--seed", type=int, help="repeats a run; the seed that was used is printed")
    add("--save", metavar="FILE", help="write the fit as netCDF")
    add("--report", metavar="FILE", help="write a report as HTML")
    add("--version", action="version", version=f"credibly {cr.__version__}")
    add = parser.add_argument_group("reading the file").add_argument
    add("--sheet", help="the sheet of a workbook")
    add("--skip", type=int, help="the number of lines above the header")
    add("--separator", type=lambda mark: mark.replace(r"\t", "\t"), help=r"such as ';' or '\t'")
    add("--decimal", help="the decimal mark, where the cells allow both")
    add("--thousands", help="the mark between thousands")
    add("--encoding", help="such as cp1252 or utf-16 (default utf-8)")
    add("--dayfirst", action=argparse.BooleanOptionalAction, help="01/02/2024 is in February")
    add("--na-values", action="append", metavar="TEXT", help="a missing cell; may be repeated")
    return parser


def _recipes_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="credibly recipes", description="Copy out the recipe notebooks. No file is replaced."
    )
    parser.add_argument("folder", type=Path, help="made if it does not exist")
    return parser


def _analyse(options: argparse.Namespace) -> None:
    from credibly.data import files
    from credibly.diagnosis import display
    from credibly.diagnosis.outcomes import outcomes
    from credibly.draws import tables
    from credibly.families import registry

    _check_outputs(options)
    families = [registry.find(name)(options.link) for name in options.family or ["normal"]]
    reading = {k: v for k in (*_READING, "dayfirst") if (v := getattr(options, k)) is not None}
    reading["na_values"] = [*files.MISSING, *reading.get("na_values", ())]
    data = cr.read_table(options.data, **reading)
    model = cr.Model(
        options.formula,
        data,
        families if len(families) > 1 else families[0],
        _priors(options.prior),
        nonlinear=options.nonlinear,
    )
    print(model, flush=True)
    idata = model.fit(options.method, options.draws, seed=options.seed)
    if options.save:
        cr.save(idata, options.save)
    seed = int(idata.attrs["seed"])
    table, method = cr.summary(idata), idata.attrs["method"]
    _show(f"Posterior, with 95% intervals ({method}, seed {seed})", table, tables.spread(table))
    if table["sd"].isna().any():
        print("A mean or sd that a few extreme draws would decide is NaN: read the median.")
    for name, outcome in (found := outcomes(idata)).items():
        of, table = f" of {name}" * (len(found) > 1), cr.ppc(outcome.fit, seed=seed)
        spans = table["upper"] - table["lower"]
        _show(f"Predictive check{of} (p near 0 or 1 is a miss)", table, spans)
        covered = cr.coverage(outcome.fit, [0.5, 0.8, 0.95], seed=seed).set_index("prob")
        _show(f"Coverage of the predictive intervals{of}, in-sample", covered)
    print("\nDiagnosis", *display.lines(cr.diagnose(idata, data), _as_arguments), sep="\n")
    if options.report:
        cr.report(idata, options.report, data)
    for path in filter(None, [options.save, options.report]):
        print(f"\nWrote {path}")


def _check_outputs(options: argparse.Namespace) -> None:
    """Refuse, before any fitting, a file that cannot be written or that must not be."""
    from credibly.posterior.storage import destination

    taken = {Path(options.data).expanduser().resolve(): "--data"}
    for option in ("save", "report"):
        if (path := getattr(options, option)) is not None:
            if (target := destination(path)) in taken:
                raise cr.ModelError(f"--{option} names the same file as {taken[target]}: {path!r}.")
            taken[target] = f"--{option}"


def _priors(pairs: list[str]) -> dict[str, str]:
    priors: dict[str, str] = {}
    for pair in pairs:
        # Both sides may hold `=`, as in `bs(x, df=4)=normal(mu=0, sigma=1)`.
        found = re.fullmatch(r"\s*(.+?)\s*=\s*(\w+(?:\s*\([^()]*\))?)\s*", pair)
        if not found:
            raise cr.ModelError(
                f"--prior takes NAME=PRIOR, such as 'x=normal(0, 5)', not {pair!r}."
            )
        if found[1] in priors:
            raise cr.ModelError(f"--prior is given twice for {found[1]!r}.")
        priors[found[1]] = found[2]
    return priors


def _show(title: str, table: "pd.DataFrame", errors: "pd.Series | None" = None) -> None:
    """Print a table, with enough digits to tell apart numbers that differ by their `errors`."""
    from credibly.plots.labels import number

    plain = str.maketrans({",": "", "−": "-", "–": "NaN", "∞": "inf"})
    fixed = {"ess_bulk": "{:.0f}", "ess_tail": "{:.0f}", "r_hat": "{:.2f}", "p": "{:.3f}"}
    shown = table.rename_axis(index=None, columns=table.index.name)
    for name, column in table.select_dtypes(float).items():
        pairs = zip(column, column if errors is None else errors, strict=True)
        shown[name] = [
            fixed[name].format(value) if name in fixed else number(value, error, 4).translate(plain)
            for value, error in pairs
        ]
    print(f"\n{title}\n{shown.to_string()}", flush=True)


def _as_arguments(formula: str | list[str], family: "str | cr.Family | list") -> str:
    """What fits a mended model, as a shell takes it."""
    families = family if isinstance(family, list) else [family]
    options = [word for own in families for word in _family_options(own)]
    return shlex.join([*([formula] if isinstance(formula, str) else formula), *options])


def _family_options(family: "str | cr.Family") -> list[str]:
    if isinstance(family, str):
        return ["--family", family]
    return ["--family", family.name, "--link", family.link]


def _tell(kind: str, message: object) -> None:
    """Print a message, with the library's keywords spelt as the command's options."""
    text = str(message).replace("dayfirst=True", "--dayfirst")
    text = text.replace("dayfirst=False", "--no-dayfirst")
    keywords = "|".join([*_READING, "family", "link", "method"])
    text = re.sub(rf"(?<![(\w])({keywords})=", lambda m: f"--{m[1].replace('_', '-')} ", text)
    text = re.sub(r"(--[\w-]+) (?=[ ,.]\s|[ .]|$)", r"\1", text)  # named with no value
    print(f"credibly: {kind}: {text}", file=sys.stderr)


def _copy_recipes(folder: Path) -> None:
    package = Path(__file__).parent
    homes = (package / "recipes", package.parents[1] / "recipes")  # a wheel's, a checkout's
    recipes = next(filter(None, (sorted(home.glob("*.ipynb")) for home in homes)), None)
    if not recipes:
        raise cr.ModelError("This installation has no recipes. Install Credibly again.")
    folder.mkdir(parents=True, exist_ok=True)
    for recipe in recipes:
        try:
            with (folder / recipe.name).open("xb") as copy:
                copy.write(recipe.read_bytes())
            print(f"Wrote {folder / recipe.name}")
        except FileExistsError:
            print(f"Kept your {folder / recipe.name}")


if __name__ == "__main__":
    sys.exit(main())
