"""Long work: its seed, its memory, blocks and threads for it, and a progress bar."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from credibly.errors import ModelError

type Seed = int | np.random.Generator | np.random.SeedSequence | None

CACHE_SIZED = 2**16  # numbers in a block whose temporaries stay in a core's cache
PATIENCE = 2.0  # seconds of work before a progress bar shows
MOST_NUMBERS = 2**30  # in one array that a user asks for: 8 GiB


def generator(seed: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ModelError(f"A seed is a whole number from zero up, not {seed!r}.") from None


def whole_seed(seed: Seed) -> int:
    """A seed that can be written down, and that repeats the work when passed back."""
    fits = isinstance(seed, int | np.integer) and 0 <= seed < 2**63
    return int(seed if fits else generator(seed).integers(2**32))  # type: ignore[arg-type]


def check_memory(numbers: int, what: str, advice: str) -> None:
    """Refuse, before any work, an array that a notebook's machine is unlikely to hold."""
    if numbers > MOST_NUMBERS:
        size, limit = (f"{8 * count / 2**30:,.0f} GiB" for count in (numbers, MOST_NUMBERS))
        raise ModelError(f"{what} would take {size} of memory; the limit is {limit}. {advice}")


def cores() -> int:
    """The cores to use: those that this process is allowed, or the variable `CREDIBLY_CORES`."""
    if (given := os.environ.get("CREDIBLY_CORES", "")).isdecimal():
        return max(int(given), 1)
    return _allowed_cores()


@cache
def _allowed_cores() -> int:
    """By the process's affinity and any container's CPU quota."""
    from loky import cpu_count

    return cpu_count()


def slices(length: int, width: int, numbers: int = CACHE_SIZED) -> list[slice]:
    """Cut `length` items of `width` numbers each into slices of about `numbers` numbers."""
    step = max(1, numbers // max(width, 1))
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def progress(items: Iterable | None, label: str, total: int | None = None, **style: Any) -> Any:
    """A bar that shows only if the work takes long. `TQDM_DISABLE=1` turns it off."""
    from tqdm import tqdm

    return tqdm(items, desc=label, total=total, leave=False, **{"delay": PATIENCE, **style})


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


@cache
def keep_freed_memory() -> None:
    """Having freed one large block, glibc keeps smaller ones for reuse.

    Otherwise each temporary array gets fresh pages, which cost more than the arithmetic on them.
    """
    np.empty(2**21)


_limits: list[Any] = []  # the first holds BLAS's own setting
_changing = threading.Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For many small matrix operations, which BLAS's own threads only slow down.

    The setting is global, so the last context to end, in any thread, restores it.
    """
    keep_freed_memory()
    with _changing:
        _limits.append(None if _limits else _blas().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _changing:
            if limit := _limits.pop():
                limit.restore_original_limits()


def in_threads[T, R](
    function: Callable[[T], R], items: Sequence[T], label: str, long: bool = False
) -> list[R]:
    """Map NumPy work over the machine's cores, in order. Ctrl-C cancels what has not begun.

    `long` says that each item takes some milliseconds at least.
    """
    if len(items) < (2 if long else 4):
        return [function(item) for item in items]
    # A task of several items keeps the cost of waking a thread small beside its work.
    tasks = [items[part] for part in slices(len(items), 1, 1 if long else min(16, len(items) // 4))]
    pool = ThreadPoolExecutor(cores())
    try:
        with one_blas_thread():
            done = pool.map(lambda task: [function(item) for item in task], tasks)
            return [result for task in progress(done, label, len(tasks)) for result in task]
    finally:
        pool.shutdown(cancel_futures=True)


_speaking = threading.Lock()


@contextmanager
def waiting(label: str) -> Iterator[None]:
    """Say what is going on, if work with no steps to count takes long. Only the outermost does."""
    if not _speaking.acquire(blocking=False):
        yield
        return
    done = threading.Event()

    def show() -> None:
        if not done.wait(PATIENCE):
            with progress(None, label, bar_format="{desc}...", delay=0):
                done.wait()

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        _speaking.release()
        thread.join()
