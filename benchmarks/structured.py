"""Series, maps, curves and several outcomes, timed beside brms, nlme and mgcv."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import credibly as cr
from benchmarks.structured_rows import CASES, ROWS

ROOT = Path(__file__).parents[1]
PATIENCE = 25  # seconds that brms gets even when the target is settled
HEADS = ["Row", "Engine", "Credibly, with its ESS", "Peer", "Ratio", "Target", "Met?"]
HEADS += ["First fit", "Beside brms with its compiling; the target is 5×"]


def fitted(row, data, matrices, seed):
    return cr.Model(data=data, matrices=matrices, **row.model).fit(seed=seed)


def ours(row, data, matrices):
    """A second fit, with the least effective size among the summary's rows."""
    for seed in (0, 1):
        start = time.perf_counter()
        fit = fitted(row, data, matrices, seed)
        seconds = time.perf_counter() - start
    (term, *_) = [*cr.Model.from_fit(fit).spec.parameters.terms, None] if row.sized else [None]
    found = {"seconds": seconds, "method": fit.attrs["method"], "k": term and term.shape[1]}
    return found | {"ess": cr.summary(fit)["ess_bulk"].min()}


def first_fit(row):
    """Seconds for a new process to import, read and fit, with the disk caches that `ours` left."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "benchmarks.structured", "--fit", row.name]
    subprocess.run(command, cwd=ROOT, check=True)
    return time.perf_counter() - start


def theirs(call, data, matrices, limit):
    brms = call.startswith("bayes")
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder, "data.csv"), index=False)
        for name, matrix in matrices.items():
            matrix.to_csv(Path(folder, f"{name}.csv"))
        program = os.environ.get("BRMS_RSCRIPT", "Rscript") if brms else "Rscript"
        script = ROOT / "benchmarks" / "contestants" / "structured.R"
        command = [*program.split(), script, folder, call, str(limit)]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return json.loads(done.stdout.splitlines()[-1])


def line(row):
    data, matrices = row.tables()
    own = ours(row, data, matrices)
    # A peer that is stopped is credited with 4,000 effective draws.
    settled = 1.1 * row.target * own["seconds"] * 4000 / own["ess"]
    peer = theirs(row.peer.replace("<k>", str(own["k"])), data, matrices, max(settled, PATIENCE))
    ratio = peer["seconds"] / own["seconds"]
    if "compiling" in peer:
        ratio *= own["ess"] / peer.get("ess", 4000)
    bound = ">" * ("stopped" in peer)
    cells = [
        row.name,
        own["method"],
        f"{own['seconds']:.3g} s, {own['ess']:,.0f}",
        f"{bound}{peer['seconds']:.3g} s" + (f", {peer['ess']:,.0f}" if "ess" in peer else ""),
        f"{bound}{ratio:,.3g}×" if ratio < 1000 else f"{bound}{ratio:,.0f}×",
        f"{row.target}×",
        "yes" if ratio >= row.target else "no",
        "",
        "",
    ]
    if row.name in CASES:
        first, whole = first_fit(row), peer["compiling"] + peer["seconds"]
        cells[-2:] = f"{first:.2g} s", f"{bound}{whole / first:.2g}×"
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.structured", description=__doc__)
    parser.add_argument("names", nargs="*", choices=[row.name for row in ROWS], metavar="ROW")
    parser.add_argument("--compile", action="store_true", help="only compile brms's models")
    parser.add_argument("--fit", action="store_true", help="only fit Credibly's, once")
    args = parser.parse_args()
    rows = [row for row in ROWS if row.name in args.names or not args.names]
    (ROOT / "build" / "stan").mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", cr.ModelWarning)
    if not (args.fit or args.compile):
        print(f"| {' | '.join(HEADS)} |\n{'|---' * len(HEADS)}|")
    for row in rows:
        if args.fit:
            fitted(row, *row.tables(), seed=1)
        elif not args.compile:
            print(line(row), flush=True)
        elif row.peer.startswith("bayes"):
            print(row.name, theirs(row.peer, *row.tables(), 0), flush=True)


if __name__ == "__main__":
    main()
