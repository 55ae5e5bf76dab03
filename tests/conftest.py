import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import fastlinreg
from fastlinreg.backends.cpu import scheduler

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _poison_scratch_buffer():
    """A kernel that reads uninitialised scratch memory then fails whatever ran before it."""
    if (storage := scheduler._scratch.buffer[2]) is not None:
        storage.fill(0x7F)


@pytest.fixture
def rng():
    return np.random.default_rng(2027)


@pytest.fixture(scope="session")
def reference_data():
    directory = os.environ.get("FASTLINREG_REFERENCE_DATA")
    if not directory:
        pytest.skip("set FASTLINREG_REFERENCE_DATA to the directory that holds nist/ and real/")
    return Path(directory)


@pytest.fixture(scope="session")
def nist(reference_data):
    return json.loads((reference_data / "nist" / "certified.json").read_text())


@pytest.fixture
def start_python_script(tmp_path):
    """Start a script in a process of its own, with `np` and `flr` imported."""
    roots = [str(Path(fastlinreg.__file__).parents[1]), str(Path(__file__).parents[1])]

    def start(code, **variables):
        script = tmp_path / f"script{len(list(tmp_path.glob('script*')))}.py"
        script.write_text("import numpy as np\nimport fastlinreg as flr\n" + textwrap.dedent(code))
        env = os.environ | {"PYTHONPATH": os.pathsep.join(roots)} | variables
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, script], env=env, cwd=tmp_path, **pipes)

    return start


@pytest.fixture
def run_python_script(start_python_script):
    """Run a script to its end and return what it printed."""

    def run(code, **variables):
        with start_python_script(code, **variables) as process:
            try:
                out, errors = process.communicate(timeout=240)
            finally:
                process.kill()
        assert process.returncode == 0, out + errors
        return out.strip()

    return run
