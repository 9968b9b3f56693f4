"""Laziness, cancelling and Ctrl-C."""

import glob
import itertools
import os
import signal
import subprocess
import sys
import threading
import time

import pytest
from conftest import GUEST, OPENCL, python

from gpuwasm import Job, Module

SLEEPER = b"""(module
  (import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1)
  (func (export "_start")
    (i64.store (i32.const 24) (i64.const 3600000000000))
    (drop (call $poll (i32.const 0) (i32.const 64) (i32.const 1) (i32.const 128)))))"""
ENDLESS = [pytest.param(GUEST.read_bytes(), id="spins"), pytest.param(SLEEPER, id="sleeps")]


def batch_threads():
    names = subprocess.run(["cat", *glob.glob(f"/proc/{os.getpid()}/task/*/comm")], capture_output=True)
    return names.stdout.count(b"gpuwasm-batch")


def test_an_endless_source_is_read_only_a_little_ahead():
    numbers = itertools.count()
    outcomes = Module(GUEST).map((Job(stdin=str(n)) for n in numbers), lanes=1)
    assert next(numbers) == 0
    assert [outcome.stdout for outcome in itertools.islice(outcomes, 3)] == [b"1", b"2", b"3"]
    assert next(numbers) < 5000


def test_a_slow_source_does_not_hold_outcomes_back():
    def jobs():
        for _ in range(200):
            time.sleep(0.05)
            yield Job()
        pytest.fail("no outcome was given while the source was slow")

    assert next(Module(GUEST).map(jobs())).ok


@pytest.mark.parametrize("ending", ["close", "drop"])
def test_closing_or_dropping_cancels(engine, ending):
    before = batch_threads()
    outcomes = Module(GUEST, engine).map([Job(), Job(stdin="~")])
    assert next(outcomes).ok and batch_threads() > before
    if ending == "close":
        outcomes.close()
        assert list(outcomes) == []
    else:
        del outcomes
    assert any(batch_threads() <= before or time.sleep(0.1) for _ in range(100))


@pytest.mark.parametrize("source", ENDLESS)
def test_ctrl_c_stops_a_wait_and_other_threads_run_meanwhile(engine, source):
    outcomes = Module(source, engine).map([Job(stdin="~")] * 3)
    # The timer's thread needs the GIL to send the signal.
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        next(outcomes)
    assert list(outcomes) == []
    assert next(Module(GUEST, engine).map([Job()])).ok


@pytest.mark.parametrize("device", ["sim", OPENCL])
def test_the_interpreter_exits_cleanly_in_mid_batch(device):
    script = f"""
import gpuwasm
module = gpuwasm.Module({str(GUEST)!r}, gpuwasm.Engine({device!r}, tier="interpret"))
outcomes = module.map([gpuwasm.Job(), gpuwasm.Job(stdin="~")])
print(next(outcomes).ok)"""
    finished = python("-c", script)
    assert (finished.returncode, finished.stdout, finished.stderr) == (0, "True\n", "")


def test_ctrl_c_ends_the_command_with_130():
    words = [sys.executable, "-m", "gpuwasm", "run", GUEST]
    with subprocess.Popen(
        words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        child.stdin.write(b"~\n")
        child.stdin.flush()
        assert child.stdout.readline() == b"~\n"
        child.send_signal(signal.SIGINT)
        assert (child.wait(60), child.stderr.read()) == (130, b"")
