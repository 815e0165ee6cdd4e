"""The Python side of the protocol. Imports wait for the clock, so that a cold start counts them."""

import importlib
import json
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

MODULES = {"credibly": "with_credibly", "bambi": "with_bambi"}


def main(folder):
    job = SimpleNamespace(**json.loads((folder / "job.json").read_text()))
    module = f"benchmarks.contestants.{MODULES[job.contestant.split('-')[0]]}"

    def read(name):
        import pandas as pd

        frame = pd.read_csv(folder.parent / f"{name}.csv")
        if job.family in ("cumulative", "categorical"):
            response = job.formula.split()[0]
            frame[response] = pd.Categorical(frame[response], ordered=job.family == "cumulative")
        return frame

    @contextmanager
    def step(name):
        start = time.perf_counter()
        yield
        seconds = time.perf_counter() - start
        if not job.warming:
            with (folder / "steps").open("a") as steps:
                steps.write(f"{name}\t{seconds}\n")

    def pause(marker):
        (folder / marker).touch()
        sys.stdin.readline()

    job.step, job.warming = step, False
    if job.task == "cold":
        pause("ready")
        with step("imports"):
            task, frame = importlib.import_module(module).fit, read("timed")
    else:
        task = getattr(importlib.import_module(module), job.task)
        job.warming = True
        task(job, read("warm"))
        job.warming, frame = False, read("timed")
        pause("ready")
    result = task(job, frame)
    pause("done")
    notes = result() if callable(result) else {}
    if hasattr(result, "posterior"):
        notes = {"draws": result.posterior.sizes["draw"], "note": result.attrs.get("method", "")}
    if job.task == "fit":
        write_draws(result.posterior, folder / "draws")
    (folder / "notes.json").write_text(json.dumps(notes))


def write_draws(posterior, path):
    with path.open("wb") as file:
        for variable in posterior.data_vars.values():
            file.write(variable.transpose(..., "chain", "draw").values.astype(float).tobytes())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
