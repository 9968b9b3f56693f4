"""Grades a folder of Python solutions against test cases, and prints a table of verdicts.

    python grade.py python.wasm SOLUTIONS CASES

`python.wasm` is CPython for WASI. Each `NAME.in` of CASES is a stdin, and `NAME.out` what must be printed.
CPython starts once. Every test is a copy of it, which sees nothing of any other.
"""

import argparse
import itertools
import warnings
from pathlib import Path

import pandas

import gpuwasm

# CPython's start counts too, and takes 250 million. Fuel is the same on every machine, and time is not.
FUEL = 400_000_000
# It ends a solution that sleeps.
SECONDS = 60
MEMORY_BYTES = 64 << 20
OUTPUT_BYTES = 1 << 20

# CPython reads its script from stdin, so a test's input travels inside the script.
SCRIPT = """\
import io, sys
sys.stdin = io.TextIOWrapper(io.BytesIO({input!r}), "utf-8")
exec(compile({source!r}, {name!r}, "exec"), {{"__name__": "__main__"}})
"""
LIMITS = {"out_of_fuel": "time limit", "timeout": "time limit", "output_limit": "output limit"}


def verdict(outcome: gpuwasm.Outcome, expected: bytes) -> str:
    if outcome.ok:
        return "passed" if outcome.stdout.split() == expected.split() else "wrong answer"
    if outcome.status == "error":
        raise RuntimeError(outcome.message)
    return LIMITS.get(outcome.status, "memory limit" if outcome.memory_limit_hit else "crashed")


def grade(python: Path, solutions: list[Path], cases: list[Path]) -> pandas.DataFrame:
    """A row for each solution, and a column for each case."""
    tests = list(itertools.product(solutions, cases))
    jobs = [
        gpuwasm.Job(
            stdin=SCRIPT.format(input=case.read_bytes(), source=solution.read_bytes(), name=solution.name)
        )
        for solution, case in tests
    ]
    # CPython seeds its string hashes as it starts. That all tests share those does no harm here.
    warnings.filterwarnings("ignore", "the shared start .* drew random bytes")
    outcomes = gpuwasm.Module(python).map(
        jobs,
        args=["-"],
        fork_at="stdin",
        fuel=FUEL,
        timeout=SECONDS,
        max_memory=MEMORY_BYTES,
        max_output=OUTPUT_BYTES,
    )
    rows = [
        (solution.stem, case.stem, verdict(outcome, case.with_suffix(".out").read_bytes()))
        for (solution, case), outcome in zip(tests, outcomes, strict=True)
    ]
    table = pandas.DataFrame(rows, columns=["solution", "case", "verdict"])
    table = table.pivot(index="solution", columns="case", values="verdict")
    return table.assign(score=table.eq("passed").sum(axis="columns"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ["python", "solutions", "cases"]:
        parser.add_argument(name, type=Path)
    paths = parser.parse_args()
    solutions, cases = sorted(paths.solutions.glob("*.py")), sorted(paths.cases.glob("*.in"))
    if not solutions or not cases:
        parser.error(
            f"found {len(solutions)} *.py in {paths.solutions}, and {len(cases)} *.in in {paths.cases}"
        )
    print(grade(paths.python, solutions, cases).to_csv(), end="")
