"""Time every implementation of every case, and check its result."""

import time
from contextlib import nullcontext

import pytest
from numpy.testing import assert_allclose

from . import batched, cuda, inference, integrations, large, lines, models, multiple, threads
from .cases import get_case_data

MODULES = lines, batched, multiple, models, inference, integrations, threads, large, cuda
BENCHMARK_CASES = [case for module in MODULES for case in module.BENCHMARK_CASES]
ENTRIES = [
    pytest.param(case, name, id=f"{case.section}-{case.name}-{name}")
    for case in BENCHMARK_CASES
    for name in case.implementations
]


@pytest.mark.benchmark(max_time=0.5, min_rounds=3, min_time=1e-4)
@pytest.mark.parametrize(("case", "implementation"), ENTRIES)
def test_case(benchmark, request, case, implementation):
    if case.largest and not request.config.getoption("--largest"):
        pytest.skip("needs --largest")
    try:
        data = get_case_data(case)
        call = case.implementations[implementation](data)
    except ImportError as error:
        pytest.skip(f"{error.name} is not installed")
    expected = data.expected_by_name.get(implementation, data.expected)
    assert_allclose(call(), expected, 1e-6, 1e-9 * (case.section in ("batched", "models")))
    time.sleep(0.1)  # The idle BLAS threads of the last implementation spin for a while.
    benchmark.group, benchmark.extra_info["implementation"] = case.name, implementation
    with data.context(implementation) if hasattr(data, "context") else nullcontext():
        benchmark(call)
