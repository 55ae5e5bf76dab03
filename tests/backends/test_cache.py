"""The compile cache never gives a wrong answer and never stops an import."""

import shutil
from pathlib import Path

import pytest

import fastlinreg

FIT = "print(flr.fit(np.arange(4.0), np.array([1.0, 3, 4, 8])).slope)"


@pytest.fixture
def package_copy(tmp_path):
    """A copy of the package with no cache. Scripts in `tmp_path` import it."""
    source = Path(fastlinreg.__file__).parent
    return shutil.copytree(
        source, tmp_path / "fastlinreg", ignore=shutil.ignore_patterns("__pycache__")
    )


def test_no_writable_directory(run_python_script, package_copy, tmp_path):
    blocked = package_copy / "backends" / "__pycache__"
    blocked.touch()  # A file in the way stops even root.
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(blocked))
    assert run_python_script(FIT, NUMBA_CACHE_DIR="", **homes) == "2.2"
    assert not list(tmp_path.rglob("*.kernel"))


def test_damaged_files_are_replaced(run_python_script, tmp_path):
    cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    run_python_script(FIT, **cache)
    files = sorted(tmp_path.rglob("*.kernel"))
    written = [file.stat().st_mtime_ns for file in files]
    assert run_python_script(FIT, **cache) == "2.2"
    assert [file.stat().st_mtime_ns for file in files] == written

    first, second, _ = (file.read_bytes() for file in files)
    flipped = second[:999] + bytes([second[999] ^ 1]) + second[1000:]
    damaged = [first[: len(first) // 2], flipped, first]
    for file, content in zip(files, damaged):
        file.write_bytes(content)
    assert run_python_script(FIT, **cache) == "2.2"
    assert all(file.read_bytes() != content for file, content in zip(files, damaged))


def test_eight_cold_starts_together(run_python_script, start_python_script, tmp_path):
    cache, dtypes = (
        {"NUMBA_CACHE_DIR": str(tmp_path / "cache")},
        ["f8", "f4", "i8", "i4", "i2", "u1", "u4", "u8"],
    )
    code = "for t in {}: print(flr.fit(np.arange(4, dtype=t), np.array([1, 3, 4, 8], t)).slope)"
    processes = [start_python_script(code.format([dtype]), **cache) for dtype in dtypes]
    assert [process.communicate()[0] for process in processes] == ["2.2\n"] * 8
    assert run_python_script(code.format(dtypes), **cache).split() == ["2.2"] * 8


def test_an_upgrade_that_changes_only_a_callee(run_python_script, package_copy):
    assert run_python_script(FIT, NUMBA_CACHE_DIR="") == "2.2"
    source = package_copy / "codegen" / "expansion.py"
    rounding = "def round(self) -> Value:\n        return "
    source.write_text(source.read_text().replace(rounding, f"{rounding}self.high + "))
    assert run_python_script(FIT, NUMBA_CACHE_DIR="") == "4.4"
