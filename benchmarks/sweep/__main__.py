"""Fit real tables under other seeds, engines and priors, and beside R. List what disagrees."""

import argparse
import json
import signal
import subprocess
import sys
import traceback
from collections import Counter
from itertools import islice
from pathlib import Path

from benchmarks.sweep.cases import case_of, cases
from benchmarks.sweep.comparisons import compare, disagreements, unsound

PATIENCE = 25  # CPU seconds for one table
FOLDER = Path(__file__).parents[2] / "build" / "sweep"


def maxima(chosen, folder):
    """R's answer for each case. They are kept, since they do not depend on Credibly."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = {case.name: folder / case.name.replace("/", "-") for case in chosen}
    missing = [case for case in chosen if not Path(f"{paths[case.name]}.maximum").exists()]
    for case in missing:
        described = vars(case) | {"table": case.table.to_dict("list")}
        Path(f"{paths[case.name]}.case").write_text(json.dumps(described))
    if missing:
        script = Path(__file__).with_name("maxima.R")
        subprocess.run(["Rscript", script, *(f"{paths[c.name]}.case" for c in missing)], check=True)
    return {name: json.loads(Path(f"{path}.maximum").read_text()) for name, path in paths.items()}


def verdict(result):
    for kind in ("crashed", "refused", "slow"):
        if kind in result:
            return kind, result[kind]
    if unsound(result["warnings"]):
        return "warned", result["warnings"]
    found = disagreements(result).items()
    words = "; ".join(f"{name}: {where} by {size:.2f} sd" for name, (size, where) in found)
    return "disagreed" if found else "agreed", words


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("names", nargs="*", help="tables such as AER/Guns (default: a sample)")
    parser.add_argument("--count", type=int, default=220, help="how many tables to sample")
    parser.add_argument("--seed", type=int, default=1, help="another gives other tables and models")
    args = parser.parse_args()
    chosen = [case_of(name, args.seed) for name in args.names]
    chosen = (
        list(filter(None, chosen)) if args.names else list(islice(cases(args.seed), args.count))
    )
    folder, results, counts = FOLDER / str(args.seed), {}, Counter()
    answers = maxima(chosen, folder)
    signal.signal(signal.SIGPROF, signal.default_int_handler)  # a fit stops cleanly on Ctrl-C
    for case in chosen:
        try:
            signal.setitimer(signal.ITIMER_PROF, PATIENCE)
            result = compare(case, answers[case.name])
        except KeyboardInterrupt:
            if signal.getitimer(signal.ITIMER_PROF)[0]:
                raise
            result = {"slow": f"its first fit took over {PATIENCE} s"}
        except Exception:
            result = {"crashed": traceback.format_exc(limit=-3)}
        signal.setitimer(signal.ITIMER_PROF, 0)
        kind, words = verdict(result)
        results[case.name] = {"formula": case.formula, "family": case.family} | result
        counts.update(
            [kind, case.family, *(f"compared by {name}" for name in result.get("gaps", ()))]
        )
        if kind != "agreed":
            print(f"{kind}: {case.name}, {case.family}, {case.formula}: {words}", flush=True)
        (folder / "results.json").write_text(json.dumps(results, indent=1))
    print(f"{len(chosen)} tables:", ", ".join(f"{n} {kind}" for kind, n in sorted(counts.items())))
    return bool(counts["disagreed"] or counts["crashed"])


if __name__ == "__main__":
    sys.exit(main())
