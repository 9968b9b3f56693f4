"""The command, the stubs and the manual."""

import os
import re
import shutil
import subprocess

import pytest
from conftest import GUEST, MATH, ROOT, SAMPLES, command, python

import gpuwasm


def test_the_command_runs_and_gives_its_exit_codes():
    assert command("run", MATH, "--invoke", "fib", 20).stdout == "6765\n"
    assert command("--version").stdout == f"gpuwasm {gpuwasm.__version__}\n"
    assert command("run", GUEST, input="!").returncode == 134
    assert command("run", "--nope").returncode == 2
    failed = command("batch", GUEST, "--stdin-lines", "-", input="a\n?\n")
    assert failed.returncode == 1 and "  gpuwasm batch --only 1 " in failed.stderr


@pytest.mark.parametrize("name", ["", "run", "batch"])
def test_help_has_examples(name):
    assert f"Examples:\n  gpuwasm {name}" in command(*name.split(), "--help").stdout


def test_bash_completes_commands_and_options():
    script = command("completions", "bash").stdout

    def complete(*words):
        call = (
            f"COMP_WORDS=(gpuwasm {' '.join(words)}); COMP_CWORD={len(words)}; _gpuwasm gpuwasm {words[-1]}"
        )
        line = f'{script}\n{call}; echo "${{COMPREPLY[@]}}"'
        return subprocess.run(["bash"], input=line, capture_output=True, text=True).stdout.split()

    assert complete("b") == ["batch"]
    assert complete("batch", "--stdin-l") == ["--stdin-lines"]
    assert "stdin-lines" in command("completions", "zsh").stdout


def test_there_is_a_man_page_for_each_command(tmp_path):
    assert command("man", tmp_path / "man1").returncode == 0
    assert (tmp_path / "man1/gpuwasm.1").read_text().count(".TH gpuwasm 1") == 1
    assert ".TH gpuwasm 1" in command("man").stdout
    assert r"\-\-stdin\-lines" in (tmp_path / "man1/gpuwasm-batch.1").read_text()
    assert not list(tmp_path.glob("man1/*build-kernel*"))


def test_the_stubs_match_the_native_module(tmp_path):
    # Alone, since the package's other files would bring all of Dask's types in.
    (tmp_path / "stubs/gpuwasm").mkdir(parents=True)
    (tmp_path / "stubs/gpuwasm/__init__.pyi").touch()
    shutil.copy(ROOT / "python/gpuwasm/_native.pyi", tmp_path / "stubs/gpuwasm")
    env = dict(os.environ, MYPYPATH="stubs")
    finished = python("-m", "mypy.stubtest", "gpuwasm._native", cwd=tmp_path, env=env)
    assert finished.returncode == 0, finished.stdout


def test_the_manual_goes_from_a_grid_to_a_plot(tmp_path):
    section = (ROOT / "docs/python.md").read_text().split("## From a grid to a plot")[1].split("\n## ")[0]
    (tmp_path / "target/samples").mkdir(parents=True)
    shutil.copy(SAMPLES / "montecarlo.wasm", tmp_path / "target/samples")
    finished = python("-c", "\n".join(re.findall(r"```python\n(.*?)```", section, re.DOTALL)), cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    assert (tmp_path / "error.png").read_bytes().startswith(b"\x89PNG")
