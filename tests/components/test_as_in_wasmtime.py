"""Real components give wasmtime's bytes, files and exit codes, on several lanes. `make test-components` builds them."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import wasmtime
import wasmtime.component

ROOT = Path(__file__).parents[2]
BUILT = ROOT / "target/components"
CONFIGS = ["--device sim", "--device opencl --layout paged --tier interpret", "--device cpu"]
TRAPPED = 134


def in_wasmtime(path, jobs, folder):
    engine = wasmtime.Engine()
    linker = wasmtime.component.Linker(engine)
    linker.add_wasip2()
    component = wasmtime.component.Component.from_file(engine, str(path))
    command = next(name for name in component.type.exports(engine) if name.startswith("wasi:cli/run"))
    run = component.get_export_index("run", component.get_export_index(command))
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
    """Gives wasmtime's outcomes, once ours are known to be the same."""
    (tmp_path / "ro").mkdir()
    (tmp_path / "ro/given").write_text("given")

    def compare(path, jobs):
        expected = list(in_wasmtime(path, jobs, tmp_path))
        for config in CONFIGS:
            for ours, theirs in zip(in_gpuwasm(path, jobs, tmp_path, config), expected, strict=True):
                assert [pair for pair in zip(ours[1], theirs[1], strict=False) if pair[0] != pair[1]] == []
                assert ours == theirs, config
        return expected

    return compare


def test_bad_values_and_handles(compare, tmp_path):
    (path := tmp_path / "component.wasm").write_bytes(
        wasmtime.wat2wasm((ROOT / "tests/guests/component.wat").read_text())
    )
    outcomes = compare(path, [([], letter + ".") for letter in ".abcdefghijklmno"])
    assert {code for code, *_ in outcomes} == {0, 1, TRAPPED}


def test_every_call_from_rust(compare):
    jobs = [([], "abcdefgh"), (["é", ""], ""), (["x" * 40_000, "y" * 40_000, "last"], "abc")]
    assert all(len(lines) > 100 for _, lines, _ in compare(BUILT / "calls.wasm", jobs))


def test_resvg(compare, tmp_path):
    for size in (10, 30, 50):
        shapes = f'<circle cx="40" cy="30" r="{size}" fill="red" stroke="blue" filter="blur(2px)"/>'
        (tmp_path / f"ro/{size}.svg").write_text(
            f'<svg xmlns="http://www.w3.org/2000/svg" width="90" height="70">{shapes}</svg>'
        )
    jobs = [([f"/ro/{size}.svg", "/out/image.png"], "") for size in (10, 30, 50, 70)]
    outcomes = compare(BUILT / "resvg.wasm", [*jobs, (["--help"], "")])
    assert [code for code, *_ in outcomes] == [0, 0, 0, 1, 0]
    assert len({written["image.png"] for *_, written in outcomes[:3]}) == 3


def test_componentize_py(compare):
    outcomes = compare(BUILT / "app.wasm", [(["one"], "a b a"), ([], ""), (["é", "2"], "fig " * 5000)])
    assert [code for code, *_ in outcomes] == [0, 1, 0]
    assert outcomes[0][2] == {"counts.json": b'{"a": 2, "b": 1}'}
