"""Threads, forks, shutdown and Ctrl-C, each in a real process."""

import os
import signal
import time

import pytest

from fastlinreg.backends.cpu.threads import MAX_THREADS, map_tasks, read_cpu_quota

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
LINE = """
        x = np.arange(1e6)

        def slope(k):
            return flr.fit(x, k * x + 1, threads=2).slope
"""


def test_eight_threads_at_once(run_python_script):
    code = """
        from concurrent.futures import ThreadPoolExecutor

        def everything(k):
            y = k * x + 1
            groups, windows = flr.fit_groups(x, y, x.astype(int) % 5), flr.fit_rolling(x, y, 9)
            curve = flr.fit_polynomial(x, y, 2)
            return {slope(k), *groups.slope, *windows.slope[8::999], curve.coefficients[1]} == {k}

        print(all(ThreadPoolExecutor(8).map(everything, range(1, 17))))
    """
    assert run_python_script(LINE + code) == "True"


def test_concurrent_updates_lose_nothing(run_python_script):
    code = """
        import sys
        from concurrent.futures import ThreadPoolExecutor

        sys.setswitchinterval(1e-5)
        total, x = flr.Accumulator(), np.arange(80_000.0)

        def feed(part):
            for rows in np.split(part, 10):
                total.update(rows[:100], rows[:100] ** 2)
                total.merge(flr.Accumulator().update(rows[100:200], rows[100:200] ** 2))
                for value in rows[200:].tolist():
                    total.update(value, value**2)

        list(ThreadPoolExecutor(8).map(feed, np.split(x, 8)))
        print(total.result().n, total.result().slope)
    """
    assert run_python_script(code) == "80000 79999.0"


@pytest.mark.parametrize("method", [pytest.param("fork", marks=posix), "spawn"])
def test_children_after_a_threaded_fit(run_python_script, method):
    code = f"""
        if __name__ == "__main__":
            import multiprocessing

            slope(9)
            with multiprocessing.get_context("{method}").Pool(2) as pool:
                print(pool.map(slope, [1, 2, 3]))
    """
    assert run_python_script(LINE + code) == "[1.0, 2.0, 3.0]"


@posix
def test_a_fork_during_a_compile(run_python_script, tmp_path):
    code = """
        import os, threading, time

        total = flr.Accumulator()
        threading.Thread(target=total.update, args=(None, x)).start()
        time.sleep(0.7)
        if not (child := os.fork()):
            os._exit(0 if slope(2) == 2 and total.update(x, x).result().slope == 1 else 1)
        print(os.waitpid(child, 0)[1], slope(3))
    """
    assert run_python_script(LINE + code, NUMBA_CACHE_DIR=str(tmp_path / "cold")) == "0 3.0"


@pytest.mark.parametrize("before", ["", "slope(1)"])
def test_in_an_atexit_handler(run_python_script, before):
    code = f"""
        import atexit
        {before}
        atexit.register(lambda: print(slope(2)))
    """
    assert run_python_script(LINE + code) == "2.0"


@posix
@pytest.mark.parametrize(
    "call",
    [
        "flr.fit(None, y)",
        "flr.fit_polynomial(None, y[: 10**10], 3)",
        "flr.fit(None, y.reshape(-1, 100), axis=0)",
    ],
)
def test_ctrl_c(start_python_script, call):
    code = f"""
        import signal

        signal.signal(signal.SIGINT, signal.default_int_handler)
        y = np.broadcast_to(1.0, 10**6)
        {call}
        y = np.broadcast_to(1.0, 10**12)
        print("started", flush=True)
        try:
            {call}
        except KeyboardInterrupt:
            print("stopped", flush=True)
        print(slope(2))
    """
    with start_python_script(LINE + code) as process:
        try:
            assert process.stdout.readline() == "started\n"
            time.sleep(0.5)
            process.send_signal(signal.SIGINT)
            sent = time.monotonic()
            assert process.stdout.readline() == "stopped\n"
            assert time.monotonic() - sent < 0.9
            assert process.stdout.read() == "2.0\n"
        finally:
            process.kill()


def test_a_plain_fit_imports_no_optional_package(run_python_script):
    code = """
        import sys

        slope(1)
        print(*sorted(sys.modules))
    """
    optional = {
        "pandas",
        "polars",
        "pyarrow",
        "xarray",
        "dask",
        "matplotlib",
        "tqdm",
        "scipy.stats",
    }
    assert optional.isdisjoint(run_python_script(LINE + code).split())


@pytest.mark.parametrize("variable", ["NUMBA_NUM_THREADS", "OMP_NUM_THREADS"])
def test_the_environment_caps_the_threads(run_python_script, variable):
    code = """
        import threading

        flr.fit(None, np.arange(1e6))
        print(threading.active_count())
    """
    assert run_python_script(code, **{variable: "1"}) == "1"


def test_dask_tasks_start_no_threads_of_their_own(run_python_script):
    code = """
        import threading, dask.array as da

        flr.fit(None, da.arange(2e6, chunks=1e6))
        print(any(thread.name.startswith("fastlinreg") for thread in threading.enumerate()))
    """
    assert run_python_script(code) == "False"


def test_python_cpu_count_caps_the_threads(run_python_script):
    code = """
        import threading

        flr.fit(None, np.sin(np.arange(1e6)))
        print(threading.active_count())
    """
    assert run_python_script(code, PYTHON_CPU_COUNT="1") == "1"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "max 100000"}, MAX_THREADS),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_cgroup_quota(files, expected, tmp_path):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert read_cpu_quota(tmp_path) == expected


def test_each_python_task_runs_once():
    calls = []
    assert map_tasks(lambda task: calls.append(task) or -task, range(5000), 4) == [
        -task for task in range(5000)
    ]
    assert sorted(calls) == list(range(5000))


def test_disabled_jit_is_named(run_python_script, tmp_path):
    code = """
        try:
            flr.fit([0, 1], [1, 3])
        except RuntimeError as error:
            print(error)
    """
    variables = {"NUMBA_DISABLE_JIT": "1", "NUMBA_CACHE_DIR": str(tmp_path / "empty")}
    assert "NUMBA_DISABLE_JIT" in run_python_script(code, **variables)
