"""Forks, and the two worked examples, on the real programs that they are for."""

import csv
import io

import pytest
from conftest import OPENCL, ROOT, SAMPLES, python

import gpuwasm
from gpuwasm import Job, Module

PACKAGED = ROOT / "target/packaged"
EXAMPLES = ROOT / "python/examples"
SOLUTIONS = {
    "right": "print(sum(map(int, input().split())))",
    "wrong": "a, b = map(int, input().split())\nprint(a + abs(b))",
    "endless": "while True: pass",
    "greedy": "rows = bytearray(100 << 20)",
    "noisy": "while True: print('y' * 9999)",
    "broken": "print('é' +",
    "a vandal": "import builtins\nbuiltins.print = builtins.sum = None",
}


def test_forked_jobs_have_the_batch_s_arguments_and_no_index(engine):
    module, jobs = Module(SAMPLES / "steps.wasm", engine), [Job(stdin="index env GPUWASM_INDEX")] * 2
    with pytest.warns(RuntimeWarning, match=r"\(fork_at=\) drew random bytes"):
        outcomes = module.map(jobs, args=["spin", 9000, "random", "script"], fork_at="stdin")
        first, second = (outcome.stdout.split() for outcome in outcomes)
    assert first[0] == second[0] and first[1:3] == [b"0", b"(null)"] and second[1] == b"1"
    assert outcomes.stats["shared_fuel"] > 9000
    for share_start in [True, False]:
        outcomes = module.map(jobs, args=["script"], share_start=share_start)
        assert [outcome.stdout for outcome in outcomes] == [b"0 0 .\n", b"1 1 .\n"]
        assert (outcomes.stats["shared_fuel"] > 0) == share_start


def test_wrong_options_are_named():
    module = Module(SAMPLES / "steps.wasm")
    with pytest.raises(ValueError, match="fork_at='main': expected 'stdin'"):
        module.map([], fork_at="main")
    with pytest.raises(TypeError, match="list of arguments"):
        module.map([], args="script")
    with pytest.raises(gpuwasm.ModuleError, match='no function "setup"'):
        module.map([], init="setup")
    assert (
        "has read the arguments" in next(module.map([Job(["own"])], args=["script"], fork_at="stdin")).message
    )


def test_cpython_gives_the_same_forked_as_alone():
    module = Module(PACKAGED / "python.wasm", gpuwasm.Engine(OPENCL, tier="interpret"))
    jobs = [Job(stdin=f"import json\nprint(json.dumps({{'n': 2 ** {n}}}))\nexit({n})") for n in range(2)]
    with pytest.warns(RuntimeWarning):
        forked = list(module.map(jobs, args=["-"], fork_at="stdin"))
    endings = [
        [(o.stdout, o.stderr, o.exit_code) for o in run] for run in (forked, module.map(jobs, args=["-"]))
    ]
    assert endings[0] == endings[1] == [(b'{"n": 1}\n', b"", 0), (b'{"n": 2}\n', b"", 1)]


def test_the_grader(tmp_path):
    for name, source in SOLUTIONS.items():
        (tmp_path / f"{name}.py").write_text(source)
    for name, (given, expected) in {"small": ("1 2\n", "3\n"), "negative": ("5 -7\r\n", "-2")}.items():
        (tmp_path / f"{name}.in").write_text(given)
        (tmp_path / f"{name}.out").write_text(expected)
    finished = python(EXAMPLES / "grade.py", PACKAGED / "python.wasm", tmp_path, tmp_path)
    assert finished.stderr == ""
    assert finished.stdout.splitlines() == [
        "solution,negative,small,score",
        "a vandal,wrong answer,wrong answer,0",
        "broken,crashed,crashed,0",
        "endless,time limit,time limit,0",
        "greedy,memory limit,memory limit,0",
        "noisy,output limit,output limit,0",
        "right,passed,passed,2",
        "wrong,wrong answer,passed,1",
    ]


def test_the_library_on_a_column():
    finished = python(EXAMPLES / "redact.py", PACKAGED / "pii-shield-wasi.wasm")
    *rows, empty, harmless = csv.DictReader(io.StringIO(finished.stdout))
    assert len(rows) == 300, finished.stderr
    for number, row in enumerate(rows):
        assert row["redacted"].startswith(f"user {number} signed in with password=[HIDDEN:"), row
    assert all(row["redacted"] == row["line"] for row in (empty, harmless))
