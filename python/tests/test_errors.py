import os

import numpy
import pytest
from conftest import GUEST, MATH, ROOT, python

import gpuwasm
from gpuwasm import DeviceError, Engine, Job, Module, ModuleError

IMPORTER = b'(module (import "env" "f" (func)) (func (export "_start") (call 0)))'


def start(**options):
    return Module(GUEST).map([], **options)


@pytest.mark.parametrize(
    ("attempt", "kind", "cause"),
    [
        (lambda: Module("missing.wasm"), FileNotFoundError, "missing.wasm"),
        (lambda: Module(GUEST.parent), IsADirectoryError, "batch"),
        (lambda: Module(b"\0asm\1\0\0\0\1"), ModuleError, "end-of-file"),
        (lambda: Module(b"hello"), ModuleError, "not a WebAssembly module"),
        (lambda: Module(IMPORTER).map([]), ModuleError, 'unknown import "env" "f"'),
        (lambda: Module(MATH).map([]), ModuleError, "exports no `_start`"),
        (lambda: Engine("opencl:99"), DeviceError, "no device opencl:99"),
        (lambda: Engine("tpu"), ValueError, "expected auto, opencl"),
        (lambda: Engine(tier="fast"), ValueError, "tier"),
        (lambda: Engine(threads=-1), ValueError, "threads is -1"),
        (lambda: Module(GUEST, "sim"), TypeError, "must be a gpuwasm.Engine"),
        (lambda: start(invoke="nope"), ModuleError, '"nope"'),
        (lambda: start(dir={"/d": "missing"}), ModuleError, "missing"),
        (lambda: start(dir=["data"]), TypeError, "dir="),
        (lambda: start(sede=1), TypeError, "sede"),
        (lambda: start(seed=-1), ValueError, "seed=-1"),
        (lambda: start(timeout=float("nan")), ValueError, "timeout=nan"),
        (lambda: start(max_memory="1GiB"), TypeError, "max_memory"),
        (lambda: start(start=-1), ValueError, "start"),
        (lambda: list(Module(GUEST).map(["text"])), TypeError, "job 0 is str"),
        (lambda: Job("abc"), TypeError, "list of arguments"),
        (lambda: Job([None]), TypeError, "NoneType"),
        (lambda: Job(stdin=3), TypeError, "stdin"),
        (lambda: Job(stdin=numpy.array([{}, []], dtype=object)), TypeError, "Python objects"),
        (lambda: Job(stdin="", stdin_file="f"), ValueError, "not both"),
        (lambda: Job(repeat=-1), ValueError, "repeat"),
    ],
)
def test_an_error_names_its_cause(attempt, kind, cause):
    with pytest.raises(kind, match=cause):
        attempt()


def test_unknown_imports_can_trap():
    assert next(Module(IMPORTER).map([Job()], trap_unknown_imports=True)).status == "trap"


def test_every_documented_option_is_known():
    assert list(start(**dict.fromkeys(gpuwasm.Options.__annotations__))) == []


def test_the_jobs_before_a_source_s_exception_are_not_lost():
    outcomes = Module(GUEST).map(Job(stdin=str(1 / (700 - n))) for n in range(1000))
    assert [next(outcomes).index for _ in range(700)] == list(range(700))
    with pytest.raises(ZeroDivisionError):
        next(outcomes)


def test_a_forked_child_is_refused_and_does_not_hang():
    script = f"""
import gpuwasm, os
module = gpuwasm.Module({str(GUEST)!r})
if os.fork():
    os.wait()
else:
    module.map([])"""
    assert "DeviceError: this process was forked" in python("-c", script).stderr


def test_the_simulator_is_not_picked_silently(tmp_path):
    (tmp_path / "none.icd").write_text("libmissing.so\n")
    bare = dict(os.environ, GPUWASM_DEVICE="", OCL_ICD_VENDORS=str(tmp_path), CUDA_VISIBLE_DEVICES="")
    script = "import gpuwasm; print(gpuwasm.Engine().device.id)"
    with_compiler = python("-c", script, env=bare)
    assert (with_compiler.stdout, with_compiler.stderr) == ("cpu\n", "")
    finished = python("-c", script, env=bare | {"GPUWASM_CC": str(tmp_path / "missing")})
    assert finished.stdout == "sim\n" and "RuntimeWarning: hot code stays interpreted" in finished.stderr


def test_nvrtc_is_found_among_this_pythons_packages_or_a_warning_says_so(tmp_path):
    emulator = ROOT / "target/emulator"
    (tmp_path / "libcuda.so.1").symlink_to((emulator / "libcuda.so.1").resolve(strict=True))
    (packages,) = emulator.glob("venv/lib/*/site-packages")
    driver_only = {"LD_LIBRARY_PATH": str(tmp_path), "PATH": "/usr/bin", "GPUWASM_DEVICE": ""}
    driver_only["GPUWASM_TEST_NO_SYSTEM_NVRTC"] = "1"
    unset = dict.fromkeys(["VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"], "")
    script = "import sys; sys.path += sys.argv[1:]; import gpuwasm; print(gpuwasm.Engine().device.id)"
    found = python("-c", script, str(packages), env=os.environ | driver_only | unset)
    assert (found.stdout, found.stderr) == ("cuda:0\n", "")
    missing = python("-c", script, env=os.environ | driver_only | unset)
    assert missing.stdout == "cpu\n"
    assert "RuntimeWarning: jobs run on the CPU" in missing.stderr and "pip install" in missing.stderr


def test_a_module_that_only_initialises_says_so():
    with pytest.warns(RuntimeWarning, match="only `_initialize` runs.*invoke="):
        assert next(Module(b'(module (func (export "_initialize")))').map([Job()])).ok
