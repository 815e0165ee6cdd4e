"""Run one row: every contestant in its own process, warmed up together and timed one at a time.

A contestant is given a folder that holds `job.json`. It does its warm-up, creates `ready` and waits
for a line on its input. It then appends `name<TAB>seconds` to `steps` for each timed step and
creates `done`. Only then does it write `draws` (float64; parameter, chain, draw) or `notes.json`.
"""

import io
import json
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
from arviz_stats.base import array_stats

from benchmarks.data import warm_up_rows

HERE = Path(__file__).parent
R_PEERS = {"rstanarm", "lmer", "glmmTMB", "clmm", "BMS", "glm"}
CHAINS = 4
WARM_UP_LIMIT = 300
PATIENCE = 12  # seconds that a peer gets even when the target is settled, to give a real figure
LATER_PEER_LIMIT = 90


class Contestant:
    """A process that is warming up or waiting for its turn."""

    def __init__(self, name, row, tables):
        self.row, self.folder = row, tables / name
        self.folder.mkdir()
        job = {key: getattr(row, key) for key in ("task", "formula", "family", "options")}
        (self.folder / "job.json").write_text(json.dumps(job | {"contestant": name}))
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [*command(name), self.folder],
                cwd=HERE.parent,
                env=environment(self.folder if row.task == "cold" else None) | checkout(name),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.peak = 0.0

    def stop(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def wait_for(self, marker, limit):
        end = time.monotonic() + limit
        while self.process.poll() is None and time.monotonic() < end:
            self.peak = max(self.peak, megabytes(self.process.pid, "VmHWM"))
            if (self.folder / marker).exists():
                break
            time.sleep(0.01)
        return (self.folder / marker).exists()

    def measure(self, limit):
        if self.process.poll() is not None or not (self.folder / "ready").exists():
            return self.failure()
        before = megabytes(self.process.pid, "VmRSS")
        os.write(self.process.stdin.fileno(), b"go\n")
        finished = self.wait_for("done", limit)
        result = {"peak_mb": self.peak, "growth_mb": self.peak - before, "steps": self.steps()}
        if not finished:
            if self.process.poll() is not None:
                return self.failure()
            self.stop()
            return result | {"seconds": limit, "score": limit / thousands(self.row), "bound": True}
        self.process.communicate(b"go\n")
        if self.process.returncode:
            return self.failure()
        seconds = sum(result["steps"].values())
        result |= {"seconds": seconds, "score": seconds, "bound": False}
        if (notes := self.folder / "notes.json").exists():
            result |= json.loads(notes.read_text())
        if self.row.task == "fit":
            result["ess"] = worst_ess(np.fromfile(self.folder / "draws"), result["draws"])
            result["score"] = 1000 * seconds / result["ess"]
        return result

    def steps(self):
        path = self.folder / "steps"
        lines = path.read_text().splitlines() if path.exists() else []
        return {name: float(seconds) for name, seconds in (line.split("\t") for line in lines)}

    def failure(self):
        self.stop()
        return {"error": (self.folder / "log").read_text()[-1500:] or "its warm-up did not end"}


def megabytes(process, key):
    """Read a process's memory from Linux. Processes that it forks are not counted."""
    with suppress(OSError, IndexError):
        return (
            int(Path(f"/proc/{process}/status").read_text().split(f"{key}:")[1].split()[0]) / 1000
        )
    return 0.0


def command(name):
    if name in R_PEERS:
        return ["Rscript", HERE / "contestants" / "peers.R"]
    return [sys.executable, "-m", "benchmarks.contestants.worker"]


def environment(empty_cache):
    """No thread cap for anyone; for a cold start, every compiler's cache is a new folder."""
    env = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
    if empty_cache:
        env["PYTENSOR_FLAGS"] = f"base_compiledir={empty_cache / 'pytensor'}"
        env["NUMBA_CACHE_DIR"] = str(empty_cache / "numba")
    return env | {"MPLBACKEND": "Agg"}


def checkout(name):
    """A contestant called `credibly-<commit>` imports the package as it stood at that commit."""
    if not name.startswith("credibly-"):
        return {}
    folder = HERE.parent / "build" / name
    if not (folder / "src").exists():
        archive = ["git", "archive", name.removeprefix("credibly-"), "src"]
        files = subprocess.run(archive, cwd=HERE.parent, capture_output=True, check=True).stdout
        with tarfile.open(fileobj=io.BytesIO(files)) as tar:
            tar.extractall(folder, filter="data")
    return {"PYTHONPATH": str(folder / "src")}


def worst_ess(values, draws):
    """The smallest bulk effective sample size of any parameter that is not a constant."""
    values = values.reshape(-1, CHAINS, draws)
    return float(array_stats.ess(values[np.ptp(values, axis=(1, 2)) > 0], method="bulk").min())


def thousands(row):
    """Seconds per unit of score for a peer whose 4,000 draws are all effective."""
    return CHAINS if row.task == "fit" else 1


def time_limit(name, row, results):
    """Stop a peer once it cannot be the fastest, or once the target is met with room to spare."""
    if name == "credibly":
        return max(row.limit, 300)
    if row.bambi_target or row.task in ("average", "whole") or name.startswith("credibly"):
        return row.limit
    limits = [row.limit]
    peers = [r for peer, r in results.items() if peer != "credibly" and "score" in r]
    if peers:
        limits.append(max(LATER_PEER_LIMIT, row.limit * (row.task == "cold")))
        limits += [thousands(row) * r["score"] for r in peers]
    if "score" in results.get("credibly", {}):
        settled = 1.2 * thousands(row) * row.target * results["credibly"]["score"]
        limits.append(max(settled, PATIENCE * (3 if row.task == "workflow" else 1)))
    return min(limits)


def race(row, names, limit=None):
    """Yield each contestant's name and result as it arrives."""
    with ExitStack() as stack:
        tables = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        frame = row.table()
        frame.to_csv(tables / "timed.csv", index=False)
        warm_up_rows(frame).to_csv(tables / "warm.csv", index=False)
        contestants, results = {}, {}
        for name in names:
            contestants[name] = Contestant(name, row, tables)
            stack.callback(contestants[name].stop)
        for contestant in contestants.values():
            if not contestant.wait_for("ready", WARM_UP_LIMIT):
                contestant.stop()
        for name, contestant in contestants.items():
            results[name] = contestant.measure(limit or time_limit(name, row, results))
            yield name, results[name]
