"""Runs the same jobs of a component in wasmtime and in gpuwasm."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import wasmtime
import wasmtime.component

ROOT = Path(__file__).parents[2]
CONFIGS = ["--device sim", "--device opencl --layout paged --tier interpret", "--device cpu"]
TRAPPED = 134


def in_wasmtime(path, jobs, folder):
    engine = wasmtime.Engine()
    linker = wasmtime.component.Linker(engine)
    linker.add_wasip2()
    component = wasmtime.component.Component.from_file(engine, str(path))
    command = next(name for name in component.type.exports(engine) if name.startswith("wasi:cli/run"))
    run = component.get_export_index("run", component.get_export_index(command))
    shutil.rmtree(folder / "theirs", ignore_errors=True)
    for index, (args, stdin) in enumerate(jobs):
        (own := folder / f"theirs/{index}").mkdir(parents=True)
        (folder / "stdin").write_text(stdin)
        store, wasi = wasmtime.Store(engine), wasmtime.WasiConfig()
        wasi.argv, wasi.env = [path.name, *args], [("K", "a=b"), ("GPUWASM_INDEX", str(index))]
        wasi.stdin_file, wasi.stdout_file = folder / "stdin", folder / "stdout"
        wasi.preopen_dir(str(folder / "ro"), "/ro", False)
        wasi.preopen_dir(str(own), "/out")
        store.set_wasi(wasi)
        try:
            code = int(linker.instantiate(store, component).get_func(store, run)(store).tag == "err")
        except wasmtime.ExitTrap as exit:
            code = exit.code
        except wasmtime.WasmtimeError:
            code = TRAPPED
        store.close()
        yield code, (folder / "stdout").read_text().splitlines(), files(own)


def in_gpuwasm(path, jobs, folder, config):
    shutil.rmtree(folder / "ours", ignore_errors=True)
    (folder / "rows").unlink(missing_ok=True)
    options = "--env K=a=b --dir-ro ro::/ro --output-dir ours --jobs-file - --results rows"
    lines = "".join(json.dumps({"args": args, "stdin": stdin}) + "\n" for args, stdin in jobs)
    words = [ROOT / "target/debug/gpuwasm", "batch", path, *config.split(), *options.split()]
    cache = {"GPUWASM_CACHE_DIR": str(ROOT / "target/tmp/cache")}
    subprocess.run(
        words, input=lines, text=True, cwd=folder, env=os.environ | cache, capture_output=True, timeout=900
    )
    for row in sorted(
        map(json.loads, (folder / "rows").read_text().splitlines()), key=lambda row: row["index"]
    ):
        code = TRAPPED if row["status"] == "trap" else row["exit_code"]
        yield code, row["stdout"].splitlines(), files(folder / f"ours/{row['index']}")


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def compare(tmp_path):
    """Gives wasmtime's outcomes, once ours are known to be the same. It takes a file or text."""
    (tmp_path / "ro").mkdir()
    (tmp_path / "ro/given").write_text("given")

    def compare(path, jobs, configs=CONFIGS):
        if isinstance(path, str):
            (tmp_path / "component.wasm").write_bytes(wasmtime.wat2wasm(path))
            path = tmp_path / "component.wasm"
        expected = list(in_wasmtime(path, jobs, tmp_path))
        for config in configs:
            for ours, theirs in zip(in_gpuwasm(path, jobs, tmp_path, config), expected, strict=True):
                assert [pair for pair in zip(ours[1], theirs[1], strict=False) if pair[0] != pair[1]] == []
                assert ours == theirs, config
        return expected

    return compare
