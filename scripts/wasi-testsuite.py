#!/usr/bin/env python3
"""WASI_TESTSUITE=DIR wasi-testsuite.py GPUWASM [OPTION...]

Runs the prebuilt preview 1 tests of WebAssembly/wasi-testsuite that lie under DIR."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def failure(test: Path) -> str | None:
    """What is wrong, or None."""
    spec_file = test.with_suffix(".json")
    spec = json.loads(spec_file.read_text()) if spec_file.exists() else {}
    unknown = set(spec) - {"args", "env", "root", "exit_code", "stdout"}
    if unknown:
        return f"its description has unknown keys: {sorted(unknown)}"
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.argv[1], "run", *sys.argv[2:], str(test)]
        command += [f"--env={name}={value}" for name, value in spec.get("env", {}).items()]
        if "root" in spec:
            root = shutil.copytree(test.parent / spec["root"], f"{scratch}/root", symlinks=True)
            command += ["--dir", f"{root}::/"]
        command += ["--", *spec.get("args", [])]
        ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300)
    if ran.returncode != spec.get("exit_code", 0) or ran.stdout != spec.get("stdout", ran.stdout):
        return f"exit code {ran.returncode}, stdout {ran.stdout!r}, stderr {ran.stderr!r}"
    return None


folder = os.environ.get("WASI_TESTSUITE")
if not folder or len(sys.argv) < 2:
    sys.exit(__doc__)
tests = sorted(Path(folder).glob("**/wasm32-wasip1/*.wasm"))
if not tests:
    sys.exit(f"{folder} holds no wasm32-wasip1/*.wasm")
failures = [f"{test}: {why}" for test in tests if (why := failure(test))]
print(*failures, f"{len(tests) - len(failures)} of {len(tests)} passed", sep="\n")
sys.exit(bool(failures))
