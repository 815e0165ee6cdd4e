"""Time every public function, plot and command beside Bambi's, and print a Markdown table."""

import argparse
import gc
import importlib
import json
import resource
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

from benchmarks import data
from benchmarks.race import megabytes
from benchmarks.tables import figure, machine, markdown

LIMIT = 60  # seconds for one step
MEMORY = 20 * 10**9  # bytes for a contestant's process
# rows, columns, groups
SHAPES = {
    "500x5": (500, 5, 10),
    "5kx500": (5_000, 500, 10),
    "100kx5": (100_000, 5, 5_000),
    "1Mx5": (1_000_000, 5, 50_000),
}
RESULTS = Path(__file__).parents[1] / "build" / "scaling.json"


def measured(function, limit):
    """Seconds and the megabytes needed beyond what the process held, or why there are none."""
    gc.collect()  # what a stopped step left behind
    Path("/proc/self/clear_refs").write_text("5")
    before, start = megabytes("self", "VmRSS"), time.perf_counter()
    signal.alarm(limit)
    try:
        function()
    except KeyboardInterrupt:
        pass
    except MemoryError:
        return "memory"
    finally:
        signal.alarm(0)
    seconds = time.perf_counter() - start
    return f">{limit}" if seconds > limit else [seconds, megabytes("self", "VmHWM") - before]


def contest(name, shape, limits):
    """Run in a process of its own, and print a line as each step ends."""
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    warnings.simplefilter("ignore")
    steps = importlib.import_module(f"benchmarks.contestants.with_{name}").every_step
    with tempfile.TemporaryDirectory() as folder:
        for _, function in steps(data.mixed(200, 5, 5), Path(folder)):  # off the clock
            function()
        for step, function in steps(data.mixed(*SHAPES[shape]), Path(folder)):
            print(
                "step", json.dumps([step, measured(function, limits.get(step, LIMIT))]), flush=True
            )


def run(name, shape, limits):
    code = f"from benchmarks.scaling import contest; contest({name!r}, {shape!r}, {limits!r})"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as child:
        for line in child.stdout:
            if line.startswith("step "):
                print(name, shape, line[5:], end="", file=sys.stderr)
                yield json.loads(line[5:])
    if child.returncode:
        print(f"{name} failed on {shape}, so its later steps are missing.", file=sys.stderr)


def patience(own):
    """A peer is stopped once it has taken ten times as long, but gets at least ten seconds."""
    times = {step: result[0] for step, result in own.items() if isinstance(result, list)}
    return {step: min(int(10 * max(seconds, 1)), LIMIT) for step, seconds in times.items()}


def cell(own, peer):
    def seconds(result):
        return result if isinstance(result, str) else figure(result[0])

    memory = f" ({own[1]:,.0f} MB)" if isinstance(own, list) and own[1] >= 100 else ""
    return seconds(own) + memory + (f" / {seconds(peer)}" if peer else "")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("shapes", nargs="*", help=f"some of {', '.join(SHAPES)} (default: all)")
    parser.add_argument("--only", nargs="*", default=["credibly", "bambi"], help="none just prints")
    args, results = parser.parse_args(), json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    RESULTS.parent.mkdir(exist_ok=True)
    for shape in args.shapes or SHAPES:
        for name in args.only:
            found = results.setdefault(shape, {})
            limits = {} if name == "credibly" else patience(found.get("credibly", {}))
            found[name] = dict(run(name, shape, limits))
            RESULTS.write_text(json.dumps(results))
    shapes = {shape: results[shape] for shape in SHAPES if "credibly" in results.get(shape, {})}
    lines = [
        [step]
        + [cell(r["credibly"].get(step, ""), r.get("bambi", {}).get(step)) for r in shapes.values()]
        for step in next(iter(shapes.values()))["credibly"]
    ]
    print(machine(), markdown(["Step (s)", *shapes], lines), sep="\n\n")


if __name__ == "__main__":
    main()
