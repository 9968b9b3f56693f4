"""Installs a snapshot of the working tree in each way that the manual gives, and uses it elsewhere.

All builds share one folder and are not optimised, so that the dependencies are built once, quickly.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from urllib.parse import quote

import pytest

ROOT = Path(__file__).parents[2]
WORK = ROOT / "target/install"
PBKDF2 = ROOT / "target/samples/pbkdf2.wasm"
CRATES = ["gpuwasm-cl", "gpuwasm-compiler", "gpuwasm"]
PASSWORDS = ["tea", "for", "two"]
KEYS = "".join(hashlib.pbkdf2_hmac("sha256", word.encode(), b"salt", 10).hex() + "\n" for word in PASSWORDS)
ENV = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "GPUWASM_DEVICE")} | {
    "CARGO_TARGET_DIR": str(WORK / "target"),
    "CARGO_PROFILE_RELEASE_OPT_LEVEL": "0",
    "GPUWASM_CACHE_DIR": str(ROOT / "target/tmp/cache"),
}
# A build that needed Python would fail on this.
NO_PYTHON = {"PYO3_PYTHON": "/nonexistent"}

SCRIPT = f"""
import gpuwasm
module = gpuwasm.Module({str(PBKDF2)!r}, gpuwasm.Engine("opencl", tier="interpret"))
for outcome in module.map(gpuwasm.Job([10, "-"], stdin=word) for word in {PASSWORDS!r}):
    print(outcome.stdout.decode(), end="")
"""
ON_DASK = f"""
import distributed, gpuwasm
jobs = [gpuwasm.Job([10, "-"], stdin=word) for word in {PASSWORDS!r}]
with distributed.Client(n_workers=1, host="127.0.0.1", dashboard_address=None) as client:
    for outcome in gpuwasm.dask.map(client, {str(PBKDF2)!r}, jobs, device="sim"):
        print(outcome.stdout.decode(), end="")
"""


def run(*words, cwd, env=None, stdin=""):
    finished = subprocess.run(
        list(map(str, words)), cwd=cwd, env=ENV | (env or {}), input=stdin, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr[-4000:]
    return finished


@pytest.fixture(scope="module")
def repository():
    """At a fixed path, since Cargo keeps a clone for each URL."""
    snapshot = WORK / "repository"
    shutil.rmtree(snapshot, ignore_errors=True)
    for name in run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT).stdout.split("\0")[:-1]:
        if os.path.lexists(ROOT / name):
            (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, snapshot / name, follow_symlinks=False)
    git = [
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    ]
    for step in (["init"], ["add", "--all"], ["commit", "--message", "Snapshot"]):
        run(*git, *step, cwd=snapshot)
    return snapshot


@pytest.fixture(scope="module")
def crates(repository, tmp_path_factory):
    """The packaged crates, unpacked, and the options with which they stand in for the registry's."""
    folder = tmp_path_factory.mktemp("crates")
    shutil.rmtree(WORK / "target/package", ignore_errors=True)
    run(
        "cargo",
        "package",
        "--locked",
        "--no-verify",
        *(f"--package={name}" for name in CRATES),
        cwd=repository,
    )
    for path in (WORK / "target/package").glob("*.crate"):
        with tarfile.open(path) as archive:
            archive.extractall(folder, filter="data")
        (folder / path.stem).rename(folder / path.stem.rsplit("-", 1)[0])
    # Every packaged file has the same old date, which Cargo would take for no change.
    for path in folder.rglob("*"):
        path.touch()
    return folder, [f"--config=patch.crates-io.{name}.path='{folder / name}'" for name in CRATES]


def check_command(program, folder):
    batch, stdin = [program, "batch", PBKDF2, "10", "-", "--stdin-lines", "-"], "\n".join(PASSWORDS)
    assert run(*batch, "--device=opencl", "--tier=interpret", cwd=folder, stdin=stdin).stdout == KEYS

    (folder / "none.icd").write_text("libmissing.so\n")
    no_driver = {"OCL_ICD_VENDORS": str(folder), "CUDA_VISIBLE_DEVICES": ""}
    for device, env in {"cpu": no_driver, "sim": no_driver | {"GPUWASM_CC": "/nonexistent"}}.items():
        bare = run(*batch, "--stats", cwd=folder, stdin=stdin, env=env)
        assert bare.stdout == KEYS and f"gpuwasm: {device}" in bare.stderr

    # A module that no cache has seen, so that the program must start itself to build it.
    (folder / "new.wat").write_text(
        f'(module (func (export "f") (result i64) i64.const 0x{os.urandom(7).hex()}))'
    )
    assert "compiled 1 function" in run(program, "compile", "new.wat", "--device=opencl", cwd=folder).stderr


def check_package(requirement, folder):
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    run(folder / "venv/bin/pip", "install", requirement, cwd=folder)
    assert run(folder / "venv/bin/python", "-c", SCRIPT, cwd=folder).stdout == KEYS
    check_command(folder / "venv/bin/gpuwasm", folder)
    [package] = folder.glob("venv/lib/*/site-packages/gpuwasm")
    assert (package / "py.typed").exists() and (package / "_native.pyi").exists()


def test_cargo_installs_from_a_git_url(repository, tmp_path):
    run(
        "cargo",
        "install",
        "--locked",
        "--git",
        repository.as_uri(),
        "gpuwasm",
        "--root",
        ".",
        cwd=tmp_path,
        env=NO_PYTHON,
    )
    check_command(tmp_path / "bin/gpuwasm", tmp_path)


def test_cargo_installs_the_packaged_crates(crates, tmp_path):
    folder, patches = crates
    for name in CRATES:
        assert all(
            (folder / name / file).stat().st_size > 500
            for file in ("README.md", "LICENSE-MIT", "LICENSE-APACHE")
        )
    run(
        "cargo",
        "install",
        "--locked",
        "--path",
        folder / "gpuwasm",
        *patches[:-1],
        "--root",
        ".",
        cwd=tmp_path,
        env=NO_PYTHON,
    )
    check_command(tmp_path / "bin/gpuwasm", tmp_path)


def test_a_crate_uses_the_library_without_the_command_s_dependencies(crates, tmp_path):
    folder, patches = crates
    run("cargo", "init", "--name", "user", "--vcs", "none", cwd=tmp_path)
    with open(tmp_path / "Cargo.toml", "a") as manifest:
        manifest.write('gpuwasm = { version = "*", default-features = false }\n')
    shutil.copy(ROOT / "Cargo.lock", tmp_path)
    shutil.copy(folder / "gpuwasm/examples/batch.rs", tmp_path / "src/main.rs")
    assert "job 0: desserts" in run("cargo", "run", "--release", *patches, cwd=tmp_path).stdout
    used = set(run("cargo", "tree", "--prefix=none", *patches, cwd=tmp_path).stdout.split())
    assert "opencl3" in used and not used & {"clap", "indicatif", "csv", "signal-hook", "pyo3"}


def test_pip_installs_from_a_git_url(repository, tmp_path):
    # Older versions of pip take only a URL that has a host.
    check_package(f"gpuwasm[dask] @ git+file://localhost{quote(str(repository))}", tmp_path)
    assert run(tmp_path / "venv/bin/python", "-c", ON_DASK, cwd=tmp_path).stdout == KEYS


def test_pip_installs_the_wheel(repository, tmp_path):
    run(sys.executable, "-m", "maturin", "build", "--release", "--out", tmp_path, cwd=repository)
    [wheel] = tmp_path.glob("gpuwasm-*-abi3-*.whl")
    check_package(f"{wheel}[cuda]", tmp_path)

    # The emulator alone stands in for NVIDIA's driver, so NVRTC is the one that the extra has brought.
    (tmp_path / "libcuda.so.1").symlink_to((ROOT / "target/emulator/libcuda.so.1").resolve(strict=True))
    hello = [tmp_path / "venv/bin/gpuwasm", "run", ROOT / "wasm-samples/hello.wat", "--stats"]
    finished = run(*hello, cwd=tmp_path, env={"LD_LIBRARY_PATH": str(tmp_path)})
    assert finished.stdout == "Hello from job 0\n" and "cuda:0" in finished.stderr
