"""Many refits: in this process, on the machine's cores, or on any executor."""

import multiprocessing
import pickle
import signal
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import xarray as xr

from credibly.design import Rows
from credibly.errors import ModelError, ModelWarning, warn
from credibly.model.inference_data import is_average, is_pooled
from credibly.regression import Model
from credibly.resources import Seed, cores, generator, one_blas_thread, progress, slices

START = 2.5  # seconds before a new worker process is of use
IDLE = 60  # seconds that a worker process waits for more work
BATCH = 0.25  # seconds of work that make sending a batch cheap beside it
MOST_BATCHES = 128  # for an executor whose size and speed are unknown

_ONE_THREAD = dict.fromkeys(
    ["CREDIBLY_CORES", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"
) | {"TQDM_DISABLE": "1"}

type Batch = list[tuple[int, Any, int]]  # each job's place, the job, and its seed
type WithWarnings[R] = tuple[R, Sequence[str]]  # a result, and the warnings that came with it


@dataclass(frozen=True)
class Failure:
    """What stands in the place of a job's result if it raised an error or killed its worker."""

    message: str


def model_to_refit(given: object, caller: str) -> Model:
    """A model as it is, or the one that a fit was made from."""
    if isinstance(given, Model):
        return given
    if not isinstance(given, xr.DataTree):
        raise ModelError(f"{caller} takes a cr.Model or a fit, not a {type(given).__name__}.")
    if is_average(given):
        raise ModelError(
            f"{caller} refits one model, and this is an average of many. Pass one cr.Model, such "
            "as cr.best_model(idata)."
        )
    if is_pooled(given):
        raise ModelError(
            f"{caller} refits one table, and this fit pools several. Pass one of the fits that "
            "were pooled."
        )
    return Model.from_fit(given)


def reweighted(rows: Rows, weights: np.ndarray) -> Rows:
    return replace(rows, data=rows.data | {"weights": weights})


def map_refits[S, J, R](
    function: Callable[[S, J, int], R],
    shared: S,
    jobs: Sequence[J],
    *,
    seed: Seed = None,
    executor: Executor | None = None,
    label: str = "Refitting",
) -> list[R | Failure]:
    """`function(shared, job, seed)` for each job, in order, each with a seed of its own.

    `shared` is pickled once and travels once with each batch of jobs. Without an `executor` the
    jobs run here, and move to worker processes if their pace says that this would save time.
    Results do not depend on where they ran. A `ModelWarning` from a job is not shown, since it
    could not be from another machine: return what the user should hear.
    """
    usable = callable(getattr(executor, "submit", None)) and not isinstance(executor, type)
    if executor is not None and not usable:
        raise ModelError(
            f"executor must be a concurrent.futures.Executor, such as ProcessPoolExecutor() or "
            f"Dask's client.get_executor(), not {executor!r}."
        )
    if hasattr(executor, "get_executor"):  # a Dask client, whose own futures are of another kind
        executor = executor.get_executor()  # type: ignore[union-attr]
    seeds = generator(seed).integers(2**63, size=len(jobs)).tolist()
    todo: Batch = list(zip(range(len(jobs)), jobs, seeds, strict=True))
    with progress(None, label, len(jobs)) as bar, _as_in_a_worker():
        run = _Run(function, shared, {}, bar)
        if executor is None:
            run.here_until_slow(deque(todo))
            lost = []
        else:
            lost = run.on(executor, todo)
        run.on_own_workers(lost, size=1)
    if lost:
        warn(f"The executor lost {len(lost)} of {len(jobs)} refits, so they were run again here.")
    return [run.results[place] for place in range(len(jobs))]


@dataclass
class _Run:
    function: Callable
    shared: Any
    results: dict[int, Any]
    bar: Any

    @cached_property
    def pickled(self) -> bytes:
        import cloudpickle  # unlike pickle, it takes functions from a notebook cell

        return cloudpickle.dumps((self.function, self.shared))

    def keep(self, results: dict[int, Any]) -> None:
        self.results |= results
        self.bar.update(len(results))

    def here_until_slow(self, todo: deque) -> None:
        """Work here, and hand the rest to worker processes once that would finish sooner."""
        times: list[tuple[float, float]] = []
        wall = cpu = 0.0
        may_move = cores() > 1 and not multiprocessing.current_process().daemon
        while todo:
            began = time.perf_counter(), time.process_time()
            self.keep(_attempt(self.function, self.shared, [todo.popleft()]))
            times.append((time.perf_counter() - began[0], time.process_time() - began[1]))
            # The first job prepares graphs, as each worker would have to: a cost, not the pace.
            if len(times) > 1:
                wall, cpu = wall + times[-1][0], cpu + times[-1][1]
            if may_move and wall > BATCH and len(todo) > 1:
                pace, load = wall / (len(times) - 1), min(cpu / wall, cores())
                # A fit that already keeps `load` cores busy gains only from the others.
                saved = len(todo) * pace * (1 - max(load, 1) / min(cores(), len(todo)))
                if saved > START + max(times[0][0] - pace, 0):
                    return self.on_own_workers(list(todo), size=int(BATCH / pace) + 1)
        return None

    def on(self, executor: Executor, todo: Batch) -> Batch:
        """Run everything on the user's executor. Returns the jobs that it lost."""
        size = -(-len(todo) // MOST_BATCHES)
        batches = deque(todo[part] for part in slices(len(todo), 1, size))
        try:
            lost = self._run_batches(executor, batches, window=len(batches))
        except (RuntimeError, TypeError, pickle.PicklingError) as error:
            raise ModelError(f"The executor cannot take this work: {error}.") from error
        return lost + [job for batch in batches for job in batch]

    def on_own_workers(self, todo: Batch, size: int) -> None:
        """A death breaks the whole pool, so each job that was under way is then tried alone."""
        batches = deque(todo[part] for part in slices(len(todo), 1, size))
        if batches and not self._runs_in_workers():
            for job in todo:
                self.keep(_attempt(self.function, self.shared, [job]))
            return
        while batches:
            with _own_workers() as pool:
                suspects = self._run_batches(pool, batches, window=2 * cores())
            for job in suspects:
                with _own_workers() as pool:
                    if self._run_batches(pool, deque([[job]]), window=1):
                        self.keep({job[0]: Failure("Its worker died, perhaps out of memory.")})

    def _runs_in_workers(self) -> bool:
        """Whether workers start and can unpickle the work. Users' functions may hold anything."""
        try:
            with _own_workers() as pool:
                pool.submit(_work, self.pickled, []).result()
        except Exception:
            return False
        return True

    def _run_batches(self, executor: Executor, batches: deque[Batch], window: int) -> Batch:
        """Keep `window` batches under way until none is left or one is lost. Returns those lost."""
        running: dict[Future, Batch] = {}
        lost: Batch = []
        try:
            while running or (batches and not lost):
                while batches and not lost and len(running) < window:
                    batch = batches.popleft()
                    try:
                        running[executor.submit(_work, self.pickled, batch)] = batch
                    except BrokenExecutor:
                        lost += batch
                # On Windows, only a wait with a time limit lets Ctrl-C through.
                wait(running, 1, FIRST_COMPLETED)
                # `wait` never reports a future that was cancelled while it lay in a queue.
                for future in [future for future in running if future.done()]:
                    batch = running.pop(future)
                    if future.cancelled() or future.exception():
                        lost += batch
                    else:
                        self.keep(future.result())
        finally:
            for future in running:
                future.cancel()
        return lost


@contextmanager
def _own_workers() -> Iterator[Executor]:
    """A process for each core, with one thread each. Ctrl-C ends them at once, and quietly."""
    from loky import get_reusable_executor

    deaf = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
    pool = get_reusable_executor(cores(), timeout=IDLE, env=_ONE_THREAD, **deaf)
    try:
        yield pool
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise


@contextmanager
def _as_in_a_worker() -> Iterator[None]:
    """BLAS rounds differently on several threads, and would oversubscribe the workers' cores."""
    with one_blas_thread(), warnings.catch_warnings():
        warnings.simplefilter("ignore", ModelWarning)
        yield


def _work(pickled: bytes, batch: Batch) -> dict[int, Any]:
    with _as_in_a_worker():
        function, shared = _unpickled(pickled)
        return _attempt(function, shared, batch)


_unpickled = lru_cache(maxsize=1)(pickle.loads)


def _attempt(function: Callable, shared: Any, batch: Batch) -> dict[int, Any]:
    results = {}
    for place, job, seed in batch:
        try:
            results[place] = function(shared, job, seed)
        except Exception as error:
            plain = isinstance(error, ModelError)
            results[place] = Failure(
                str(error) if plain else f"{type(error).__name__}: {error!s:.300}"
            )
    return results
