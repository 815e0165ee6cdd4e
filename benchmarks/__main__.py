"""Measure Credibly beside its peers, and print a Markdown table. Needs Linux."""

import argparse
import compileall
import json
import signal
import sys
import time
from pathlib import Path

from benchmarks.race import race
from benchmarks.rows import SUITES
from benchmarks.tables import cell, report

ROOT = Path(__file__).parents[1]


def arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help=f"rows, or suites of {', '.join(SUITES)} (default: all)")
    add("--limit", type=float, metavar="S", help="give everyone S seconds, and stop no peer early")
    add("--only", nargs="*", metavar="NAME", help="these contestants, or `peers`; none just prints")
    add(
        "--results",
        type=Path,
        default=ROOT / "build" / "benchmarks.json",
        help="where figures gather; a contestant that is not run keeps its last figure",
    )
    args = parser.parse_args()
    args.names = args.names or list(SUITES)
    known = {*SUITES, *(row.name for rows in SUITES.values() for row in rows)}
    if unknown := set(args.names) - known:
        parser.error(
            f"no suite or row {', '.join(unknown)}; choose from {', '.join(sorted(known))}"
        )
    return args


def load(path):
    return json.loads(path.read_text()) if path.exists() else {}


def record(path, row, name, result):
    results = load(path)
    results.setdefault(row.name, {})[name] = result
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results, indent=1))


def main():
    args, start = arguments(), time.monotonic()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the contestants end too
    compileall.compile_dir(ROOT / "src", quiet=2)
    chosen = {
        suite: [row for row in rows if {suite, row.name} & set(args.names)]
        for suite, rows in SUITES.items()
    }
    for row in (row for rows in chosen.values() for row in rows):
        names = ["credibly", *row.peers]
        if args.only is not None:
            wanted = {*args.only, *(row.peers if "peers" in args.only else ())}
            names = [name for name in names if name in wanted]
        for name, result in race(row, names, args.limit) if names else ():
            record(args.results, row, name, result)
            detail = result.get("error") or f"in {result['seconds']:.3g} s {result.get('note', '')}"
            clock = time.monotonic() - start
            print(f"[{clock:4.0f} s] {row.name}, {name}: {cell(result)} {detail}", file=sys.stderr)
    print(report(chosen, load(args.results)))


if __name__ == "__main__":
    main()
