import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import loky
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, strategies as st

import credibly as cr
from credibly.checks import refits
from credibly.checks.refits import Failure, map_refits


@pytest.fixture(scope="module", autouse=True)
def no_workers_left():
    yield
    loky.get_reusable_executor(kill_workers=True).shutdown()


@pytest.fixture
def eager(monkeypatch):
    """Worker processes take over after two jobs, on any machine."""
    monkeypatch.setattr(refits, "START", -np.inf)
    monkeypatch.setattr(refits, "BATCH", 1e-9)
    monkeypatch.setattr(refits, "cores", lambda: 2)


@pytest.fixture(scope="module")
def custom():
    family = cr.Family(
        "logistic", lambda mu, s: pm.Logistic.dist(mu, s), priors={"s": "gamma(4, 4)"}
    )
    rng = np.random.default_rng(0)
    return cr.Model("y ~ x", {"y": rng.normal(size=30), "x": rng.normal(size=30)}, family)


@given(count=st.integers(0, 300), seed=st.integers(0, 2**40))
def test_jobs_keep_their_order_and_seeds_on_threads(count, seed):
    def job(shared, number, seed):
        return shared + number, seed

    here = map_refits(job, 10, range(count), seed=seed)
    with ThreadPoolExecutor(3) as pool:
        assert map_refits(job, 10, range(count), seed=seed, executor=pool) == here
    assert [number for number, _ in here] == list(range(10, 10 + count))
    assert len({seed for _, seed in here}) == count


def test_an_error_loses_only_its_own_job():
    results = map_refits(lambda shared, job, seed: shared / job, 6, [1, 0, 3])
    assert results == [6, Failure("ZeroDivisionError: division by zero"), 2]


def test_quick_work_stays_in_this_process():
    assert set(map_refits(lambda *_: os.getpid(), None, range(500))) == {os.getpid()}


def test_what_is_shared_is_pickled_once():
    class Counted:
        def __reduce__(self):
            pickled.append(1)
            return int, ()

    pickled = []
    with ThreadPoolExecutor(2) as pool:
        map_refits(lambda *_: 0, Counted(), range(300), executor=pool)
    assert len(pickled) == 1


def test_own_workers_give_the_same_table(custom, request):
    here = cr.calibrate(custom, 8, seed=1)
    request.getfixturevalue("eager")
    pd.testing.assert_frame_equal(cr.calibrate(custom, 8, seed=1), here, check_exact=True)


def test_a_job_that_kills_its_worker_loses_nothing_else(eager):
    def job(parent, number, seed):
        if number == 5 and os.getpid() != parent:
            os._exit(1)
        return number, os.getpid(), os.environ.get("OPENBLAS_NUM_THREADS")

    results = map_refits(job, os.getpid(), range(10))
    assert "worker died" in results.pop(5).message
    assert [number for number, _, _ in results] == [0, 1, 2, 3, 4, 6, 7, 8, 9]
    assert results[-1][1] != os.getpid()
    assert results[-1][2] == "1"


def test_work_that_cannot_travel_stays_here(eager):
    assert map_refits(lambda lock, job, seed: job, threading.Lock(), range(6)) == list(range(6))


def test_what_a_broken_executor_lost_is_run_again(tmp_path):
    def job(mark, number, seed):
        if number == 2 and not mark.exists():
            mark.touch()
            os._exit(1)
        return number

    with loky.ProcessPoolExecutor(1) as pool, pytest.warns(cr.ModelWarning, match="lost 3 of 5"):
        assert map_refits(job, tmp_path / "died", range(5), executor=pool) == [0, 1, 2, 3, 4]


def test_what_an_executor_cancelled_is_run_again():
    class Closing(ThreadPoolExecutor):
        """Empties its queue after the last job comes in, while it is busy with other work."""

        def submit(self, *work):
            futures.append(super().submit(*work))
            if len(futures) == 4:
                self.shutdown(wait=False, cancel_futures=True)
                free.set()
            return futures[-1]

    futures, free = [], threading.Event()
    pool = Closing(1)
    pool.submit(free.wait)
    with pytest.warns(cr.ModelWarning, match="lost 3 of 3"):
        assert map_refits(lambda _, job, seed: job, 0, range(3), executor=pool) == [0, 1, 2]


def test_ctrl_c_cancels_what_has_not_begun(monkeypatch, tmp_path):
    def job(folder, number, seed):
        (folder / str(number)).touch()
        time.sleep(0.05)

    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(refits, "wait", interrupted)
    with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
        map_refits(job, tmp_path, range(100), executor=pool)
    assert len(list(tmp_path.iterdir())) < 100


def test_bad_executors_are_named():
    with pytest.raises(cr.ModelError, match="must be a concurrent"):
        map_refits(print, 0, [1], executor=4)
    with ThreadPoolExecutor(1) as closed:
        pass
    with pytest.raises(cr.ModelError, match="cannot take this work"):
        map_refits(print, 0, [1], executor=closed)


@pytest.mark.long
def test_dask_with_a_custom_family_and_a_worker_killed_on_the_way(custom, tmp_path):
    distributed = pytest.importorskip("distributed")
    mark = tmp_path / "killed"

    class Fatal(distributed.WorkerPlugin):
        """Ends the first worker that comes to its fourth task, while it holds others."""

        begun = 0

        def transition(self, key, start, finish, **_):
            self.begun += finish == "executing"
            if self.begun == 4 and not mark.exists():
                mark.touch()
                os._exit(1)

    loopback = {
        "host": "127.0.0.1",
        "protocol": "tcp://",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},  # any free port, for its status
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.register_plugin(Fatal())
        there = cr.calibrate(custom, 24, executor=client.get_executor(), seed=1)
        fits = cr.vary_priors(custom, {"own": {}}, executor=client, seed=1)
    assert mark.exists()
    pd.testing.assert_frame_equal(there, cr.calibrate(custom, 24, seed=1), check_exact=True)
    assert fits["own"].identical(cr.vary_priors(custom, {"own": {}}, seed=1)["own"])
