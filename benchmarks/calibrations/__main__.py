"""Calibrate each case, and print a Markdown table. It fails if an exact case is not calibrated."""

import argparse
import importlib
import json
import pkgutil
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import credibly as cr

HERE = Path(__file__).parent
# Some hundreds of parameters are tested, so each gets four standard errors and a like p.
ERRORS, LEAST_P = 4, 5e-5


def arguments():
    topics = [m.name for m in pkgutil.iter_modules([HERE]) if m.name != "__main__"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibrations", description=__doc__)
    add = parser.add_argument
    add("topic", nargs="?", choices=topics, help="a module of cases (default: all)")
    add("names", nargs="*", help="some of its cases")
    add("--simulations", type=int, default=1000, help="0 prints the last results")
    add("--seed", type=int, default=1)
    add("--one-core", action="store_true")
    add("--results", type=Path, default=HERE.parents[1] / "build" / "calibrations")
    args = parser.parse_args()
    args.topics = [args.topic] if args.topic else topics
    return args


def calibrated(case, args):
    executor = ThreadPoolExecutor(1) if args.one_core else None
    start = time.process_time()
    table = cr.calibrate(
        case.model(), args.simulations, seed=args.seed, executor=executor, **case.options
    )
    return {
        "simulations": args.simulations,
        "failed": int(table["failed"].iloc[0]),
        "methods": table.attrs["methods"],
        "covered": table["covered"].to_dict(),
        "p": table["rank_p"].to_dict() | {"log likelihood": table.attrs["likelihood_p"]},
        "failures": table.attrs["failures"],
        "own_cpu_seconds": time.process_time() - start,
    }


def is_right(found):
    error = (0.95 * 0.05 / (found["simulations"] - found["failed"])) ** 0.5
    gap = max(abs(covered - 0.95) for covered in found["covered"].values())
    return gap <= ERRORS * error and min(found["p"].values()) > LEAST_P


def line(case, found):
    covered, worst = found["covered"].values(), min(found["p"], key=found["p"].get)
    cells = [
        case.name,
        ", ".join(found["methods"]),
        f"{found['simulations']:,}",
        str(found["failed"]),
        f"{min(covered):.3f} to {max(covered):.3f}",
        f"{found['p'][worst]:.2g}, {worst}".replace("|", r"\|"),
        "yes" if is_right(found) else "no" if case.exact else "approximate",
    ]
    return f"| {' | '.join(cells)} |"


def main():
    args, right = arguments(), True
    args.results.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", cr.ModelWarning)
    print("| Case | Engines | Simulations | Failed | Covered | Least rank p | Calibrated? |")
    print("|---" * 7 + "|")
    for topic in args.topics:
        for case in importlib.import_module(f"{__package__}.{topic}").CASES:
            if args.names and case.name not in args.names:
                continue
            path = args.results / f"{topic}-{case.name}.json"
            if args.simulations:
                path.write_text(json.dumps(calibrated(case, args), indent=1))
            if path.exists():
                found = json.loads(path.read_text())
                right &= is_right(found) or not case.exact
                print(line(case, found), flush=True)
    return not right


if __name__ == "__main__":
    sys.exit(main())
