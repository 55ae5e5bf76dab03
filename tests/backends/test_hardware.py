"""Other processors, and the edges of memory."""

import platform
import re
import sys
from pathlib import Path

import pytest
from llvmlite import binding, ir

from fastlinreg.backends.cpu import jit
from fastlinreg.backends.cpu.reduce import REDUCE
from fastlinreg.backends.cpu.scan import SCAN
from fastlinreg.backends.cpu.scatter import SCATTER
from fastlinreg.backends.cpu.scores import SCORES
from fastlinreg.backends.cpu.sink import SOLVER
from fastlinreg.backends.cpu.window_solver import WINDOW_SOLVER
from fastlinreg.codegen.values import Target
from tests import all_kernels

x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86-64")
CORE = (
    "(test_whole_in_chunks and 3001 and offset) or test_near_perfect_fit"
    " or (test_missing_values_and_weights and True-weights and plain)"
    " or (test_each_series and shape4) or test_a_cubic_in_dates or (test_long_series and 8999)"
    " or (test_several_predictors_are_exact and weights-300)"
)
FILES = [
    "formulas/test_line_accuracy",
    "api/test_small_cases",
    "api/test_linear",
    "execution/test_rolling",
    "execution/test_axis",
]


def create_test_script(assertion):
    paths = [str(Path(__file__).parents[1] / f"{name}.py") for name in FILES]
    return f"""
        import pytest
        from fastlinreg.backends.cpu.target import get_cpu_identity, get_target

        assert {assertion}
        raise SystemExit(pytest.main(["-q", "-p", "no:cacheprovider", "-k", "{CORE}", *{paths}]))
    """


@x86
@pytest.mark.parametrize(
    ("cpu", "lane_count"), [("haswell", 4), ("nehalem", 2)], ids=["AVX2", "no FMA"]
)
def test_accuracy_on_older_processors(run_python_script, cpu, lane_count):
    code = create_test_script(
        f"get_cpu_identity()[1:] == ('{cpu}', '') and get_target().lane_count == {lane_count}"
    )
    assert " passed" in run_python_script(code, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES="")


def test_accuracy_with_eight_lanes(run_python_script):
    code = create_test_script("get_target().lane_count == 8")
    assert " passed" in run_python_script(code, FASTLINREG_LANE_COUNT="8")


@pytest.mark.parametrize(
    ("triple", "cpu", "target", "pattern"),
    [
        ("aarch64-linux-gnu", "", Target(2, 32), r"fmla\s+v"),
        ("x86_64-linux-gnu", "skylake-avx512", Target(8, 32, True), r"vfmadd.*zmm"),
    ],
    ids=["NEON", "AVX-512"],
)
def test_kernels_compile_for_other_processors(triple, cpu, target, pattern, monkeypatch):
    all_kernels.run_all_kernels(1100)
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(triple).create_target_machine(cpu, opt=0)
    monkeypatch.setattr(jit, "get_target", lambda: target)
    for function in (REDUCE, SCATTER, SCAN, SOLVER, WINDOW_SOLVER, SCORES):
        function.define(module := ir.Module(), next(iter(function)), "kernel")
        assert "llvm.x86" not in str(module)
        assert re.search(pattern, machine.emit_assembly(binding.parse_assembly(str(module))))


@pytest.mark.skipif(sys.platform != "linux", reason="needs mprotect")
@pytest.mark.parametrize("edge", ["start", "end"])
def test_kernels_stay_in_bounds(run_python_script, edge):
    """Inputs, outputs, states and scratch all lie against a page that faults on any access."""
    code = f"""
        import ctypes, mmap, sys, types
        import pyarrow as pa
        from tests import all_kernels

        def allocate(values):
            size = -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
            pages = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), "u1")
            for guard in (pages, pages[-mmap.PAGESIZE :]):
                address = ctypes.c_void_p(guard.ctypes.data)
                assert not ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, 0)
            start = mmap.PAGESIZE + (size - values.nbytes if "{edge}" == "end" else 0)
            copy = pages[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
            copy[...] = values
            return copy

        guarded = types.SimpleNamespace(**vars(np) | dict(ma=np.ma, exceptions=np.exceptions))
        for name in ("empty", "zeros", "full"):
            setattr(guarded, name, lambda *a, create=getattr(np, name): allocate(create(*a)))
        for name, module in sys.modules.items():
            if name.startswith("fastlinreg.") and hasattr(module, "get_address"):
                module.np = guarded

        for n in (*range(6, 18), 127, 129, 1023, 1025, 1031, 32_769, 140_001):
            for dtype in ("f8", "f4", "u1", "i8"):
                all_kernels.run_all_kernels(n, allocate, dtype)
        for length in range(1, 19):
            buffers = np.array([0, length, 2 * length], "i4"), np.full(2 * length, 97, "u1")
            keys = pa.StringArray.from_buffers(2, *(pa.py_buffer(allocate(b)) for b in buffers))
            assert flr.fit_groups([0, 1], [1, 3], keys).slope == 2
        print("intact")
    """
    assert run_python_script(code) == "intact"
