"""Instances, their memory, and host functions."""

import gc
import os
import signal
import threading
import weakref

import numpy
import pytest
from conftest import ROOT, python

import gpuwasm
from gpuwasm import Job, Module

LIBRARY = b"""(module
  (import "env" "log" (func $log (param i32 i32 f64) (result i64)))
  (memory (export "memory") 1)
  (global $end (export "end") (mut i32) (i32.const 1024))
  (func (export "allocate") (param $bytes i32) (result i32)
    (global.get $end) (global.set $end (i32.add (global.get $end) (local.get $bytes))))
  (func (export "increment") (param $at i32) (param $bytes i32) (result i32) (local $i i32)
    (block $done (loop $next
      (br_if $done (i32.eq (local.get $i) (local.get $bytes)))
      (i32.store8 (i32.add (local.get $at) (local.get $i))
        (i32.add (i32.load8_u (i32.add (local.get $at) (local.get $i))) (i32.const 1)))
      (local.set $i (i32.add (local.get $i) (i32.const 1)))
      (br $next)))
    (local.get $at))
  (func (export "divide") (param i64 i64) (result i64) (i64.div_u (local.get 0) (local.get 1)))
  (func (export "swap") (param f32 f32) (result f32 f32) (local.get 1) (local.get 0))
  (func (export "mixed") (param i32 f64) (result f64 i32) (local.get 1) (local.get 0))
  (func (export "vector") (result v128) (v128.const i64x2 0 0))
  (func (export "log") (param i32 i32) (result i64) (call $log (local.get 0) (local.get 1) (f64.const 0.5)))
  (func (export "setup") (drop (call $log (i32.const 0) (i32.const 0) (f64.const 0))))
  (func (export "spin") (loop $l (br $l))))"""


def instantiate(count, engine=None, **options):
    return Module(LIBRARY, engine).instantiate(count, trap_unknown_imports=True, **options)


def test_arrays_go_in_and_come_out(engine):
    instances, rows = instantiate(300, engine), numpy.arange(300 * 8, dtype=numpy.uint8).reshape(300, 8)
    instances.call("allocate", numpy.arange(300))
    at = instances.call("allocate", 8).values
    assert at.dtype == numpy.int32 and (at == 1024 + numpy.arange(300)).all()
    instances.write(at, rows.view(numpy.float32))
    result = instances.call("increment", at, 8)
    assert result.ok.all() and not result.traps and len(set(result.fuel)) == 1
    read = instances.read(result.values, 8)
    assert read.dtype == numpy.uint8 and (read == rows + 1).all() and read.flags.writeable
    assert (instances.global_("end") == at + 8).all() and (instances.memory_size() == 65536).all()


def test_rows_may_differ_in_length_or_be_the_same_for_all():
    instances = instantiate(3)
    for texts in [[b"one", b"", b"three"], [b"", b"only", b""], numpy.array([b"a", b"bc", b"def"], object)]:
        instances.write(16, texts)
        assert instances.read(16, [len(text) for text in texts]) == list(texts)
    instances.write([0, 1, 2], b"ab")
    instances.write(3, [b"!"], indices=[1])
    assert instances.read(0, 4, indices=[1, 0]).tobytes() == b"\0ab!ab\0\0"
    assert instances.read(0, 0).shape == (3, 0) and len(instantiate(0).call("allocate", 1).values) == 0


def test_every_type_of_number():
    instances = instantiate(2)
    assert list(instances.call("divide", 2**64 - 2, [1, 2]).values) == [-2, 2**63 - 1]
    assert instances.call("swap", [1, 2], 0.5).values.tolist() == [[0.5, 1], [0.5, 2]]
    assert instances.call("mixed", [2**32 - 1, -2], 0.1).values.tolist() == [(0.1, -1), (0.1, -2)]


def test_a_trap_spares_the_others_and_a_reset_mends_it(engine):
    instances = instantiate(40, engine)
    instances.write(0, b"kept")
    instances.snapshot()
    result = instances.call("increment", 0, numpy.where(numpy.arange(40) % 9 == 8, 70_000, 1))
    assert list(result.traps) == [8, 17, 26, 35] and result.traps[8].address == 65536
    assert isinstance(result.traps[8], gpuwasm.Trap) and result.outcomes[8].status == "trap"
    instances.reset_on(~result.ok)
    assert instances.read(0, [4] * 40)[7:10] == [b"lept", b"kept", b"lept"]
    assert list(instances.call_on([9, 2], "allocate", [5, 6]).values) == [1024, 1024]
    assert list(instances.global_("end")[[2, 3, 9]]) == [1030, 1024, 1029]
    instances.reset()
    assert set(instances.read(0, [4] * 40)) == {b"kept"} and set(instances.global_("end")) == {1024}


WRONG = [
    (lambda i: i.call("nope"), gpuwasm.ModuleError, "exports no function"),
    (lambda i: i.global_("nope"), gpuwasm.ModuleError, "exports no global"),
    (lambda i: i.call("allocate"), TypeError, r"takes 1 argument\(s\) \(i32\), not 0"),
    (lambda i: i.call("allocate", 1.5), TypeError, "argument 1 of 'allocate' must be integers, not float64"),
    (lambda i: i.call("allocate", "1"), TypeError, "must be integers"),
    (lambda i: i.call("swap", 1j, 0), TypeError, "must be real numbers"),
    (lambda i: i.call("allocate", 2**32), ValueError, "must lie from -2147483648 to 4294967295"),
    (lambda i: i.call("divide", 2**64, 1), ValueError, "must lie from"),
    (
        lambda i: i.call("allocate", [1, 2]),
        ValueError,
        r"or 3 with one for each instance, not of shape \(2,\)",
    ),
    (lambda i: i.call("allocate", [[1, 2, 3]]), ValueError, "not of shape"),
    (lambda i: i.call("vector"), TypeError, "is a v128"),
    (lambda i: i.call_on([3], "allocate", 1), IndexError, "no instance 3 among 3"),
    (lambda i: i.call_on([1, 1], "allocate", 1), ValueError, "twice"),
    (lambda i: i.reset_on([True]), ValueError, "a mask must have 3"),
    (lambda i: i.reset_on([0.5]), TypeError, "list of integers"),
    (lambda i: i.write(0, numpy.zeros(3)), ValueError, "2-D array"),
    (lambda i: i.write(0, numpy.zeros((2, 3))), ValueError, r"not of shape \(2, 3\)"),
    (lambda i: i.write(0, ["a", "b", "c"]), TypeError, "list of bytes"),
    (lambda i: i.write(0, numpy.array([["a"]] * 3)), TypeError, "encode text"),
    (lambda i: i.write(0, [numpy.zeros(1)] * 3), TypeError, "stack them"),
    (lambda i: i.write(0, numpy.array([b"a\0", b"b", b""])), TypeError, "zeros may or may not end"),
    (lambda i: i.write(0, [b"a"]), ValueError, "each of 3 instances, not 1"),
    (lambda i: i.write([0, 0, 65535], b"ab"), ValueError, "instance 2: 2 bytes at address 65535 are out of"),
    (lambda i: i.read(-1, 1), ValueError, "address 4294967295"),
    (lambda i: i.read(0, -1), ValueError, "the sizes must lie from 0"),
]


@pytest.mark.parametrize(("action", "kind", "cause"), WRONG)
def test_wrong_arguments_are_named_and_change_nothing(action, kind, cause):
    instances = instantiate(3)
    with pytest.raises(kind, match=cause):
        action(instances)
    assert not instances.read(0, 8).any() and set(instances.global_("end")) == {1024}


def test_wrong_options_are_named():
    with pytest.raises(gpuwasm.ModuleError, match='unknown import "env" "log"'):
        Module(LIBRARY).instantiate(1)
    with pytest.raises(gpuwasm.ModuleError, match="instance 0 trapped"):
        instantiate(2, init="setup")
    for options in [dict(fork_at="stdin"), dict(imports={"log": print}), dict(imports={("env", "log"): 1})]:
        with pytest.raises(TypeError, match=next(iter(options))):
            instantiate(1, **options)
    with pytest.raises(ValueError, match="-1 instances"):
        instantiate(-1)


def test_a_host_function_reads_writes_and_returns(engine):
    callers = []

    def log(caller, at, length, half):
        callers.append(caller)
        caller.write(at + 8, numpy.frombuffer(caller.read(at, length), numpy.uint8)[::-1])
        return 2**64 - 1 if caller.index is None else numpy.int64(caller.index + 2 * half)

    instances = instantiate(50, engine, imports={("env", "log"): log, ("un", "used"): print}, init="setup")
    assert [caller.index for caller in callers] == [None]
    texts = [b"%d!" % number for number in range(50)]
    instances.write(32, texts)
    assert list(instances.call("log", 32, lengths := list(map(len, texts))).values) == list(range(1, 51))
    assert instances.read(40, lengths) == [text[::-1] for text in texts]
    with pytest.raises(RuntimeError, match="only during its call"):
        callers[-1].read(0, 1)
    jobs = [Job([0, 0])] * 3
    outcomes = Module(LIBRARY, engine).map(jobs, invoke="log", imports={("env", "log"): log})
    assert [outcome.values for outcome in outcomes] == [(1,), (2,), (3,)]


def test_a_host_function_that_fails_ends_only_its_call():
    def log(caller, choice, *_):
        return [lambda: 7, lambda: 1 / 0, lambda: "7", lambda: caller.read(65536, 1), instances.reset][
            choice
        ]()

    instances = instantiate(5, imports={("env", "log"): log})
    result = instances.call("log", range(5), 0)
    assert list(result.values) == [7, 0, 0, 0, 0] and list(result.ok) == [True] + [False] * 4
    causes = ["ZeroDivisionError", "where the guest expects i64", "out of bounds", "cannot use instances"]
    assert all(
        cause in outcome.message for cause, outcome in zip(causes, result.outcomes.values(), strict=True)
    )


def test_ctrl_c_cancels_a_call_and_leaves_the_instances(engine):
    instances = instantiate(3, engine)
    for wait in [lambda: instances.call("spin"), lambda: instantiate(2, engine, init="spin")]:
        # The timer's thread needs the GIL to send the signal.
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            wait()
        assert instances.call("allocate", 1).ok.all()
    with instances:
        pass
    with pytest.raises(ValueError, match="closed"):
        instances.reset()


def test_the_interpreter_exits_cleanly_in_mid_call():
    script = f"""
import threading, time, gpuwasm
instances = gpuwasm.Module({LIBRARY!r}).instantiate(9, imports={{("env", "log"): lambda *_: 0}})
def work():
    try:
        while True:
            instances.call("log", 0, 0)
    except ValueError:
        pass
threading.Thread(target=work, daemon=True).start()
time.sleep(0.2)"""
    finished = python("-c", script)
    assert (finished.returncode, finished.stderr) == (0, "")


def test_the_manual_s_harness():
    section = (ROOT / "docs/python.md").read_text().split("## Instances")[1]
    finished = python("-c", section.split("```python\n")[1].split("```")[0], cwd=ROOT)
    assert finished.returncode == 0, finished.stderr


def test_instances_that_their_own_host_function_refers_to_are_freed():
    module = Module(b'(module (import "host" "note" (func $note)) (func (export "run") (call $note)))')

    class Harness:
        def __init__(self):
            self.instances, self.notes = module.instantiate(2, imports={("host", "note"): self.note}), 0

        def note(self, _caller):
            self.notes += 1

    harness = Harness()
    gc.collect()
    assert harness.instances.call("run").ok.all() and harness.notes == 2
    instances = weakref.ref(harness.instances)
    del harness
    gc.collect()
    assert instances() is None
