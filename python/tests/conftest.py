import functools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Set here, so that workers and other child processes have them too.
os.environ["GPUWASM_CACHE_DIR"] = str(ROOT / "target/tmp/cache")
os.environ["PYTHONPATH"] = str(ROOT / "python")
os.environ["GPUWASM_DEVICE"] = "sim"
sys.path.insert(0, os.environ["PYTHONPATH"])
# A shell starts background jobs with SIGINT ignored, and Python and its children would leave it so.
signal.signal(signal.SIGINT, signal.default_int_handler)

import gpuwasm  # noqa: E402

ECHO = ROOT / "tests/guests/echo.wat"
TROUBLES = ROOT / "tests/guests/troubles.wat"
GUEST = ROOT / "tests/suite/batch/guest.wat"
MATH = ROOT / "wasm-samples/math.wat"
SAMPLES = ROOT / "target/samples"
OPENCL = os.environ.get("GPUWASM_TEST_DEVICE", "opencl")


@functools.cache
def _engine(device):
    return gpuwasm.Engine(device, tier="interpret")


@pytest.fixture(params=["sim", OPENCL])
def engine(request):
    return _engine(request.param)


def python(*words, **options):
    return subprocess.run(
        [sys.executable, *map(str, words)], capture_output=True, text=True, timeout=600, **options
    )


def command(*words, **options):
    return python("-m", "gpuwasm", *words, **options)
