"""Components of WASI 0.2. `tests/components` holds real ones to wasmtime."""

from conftest import SAMPLES

from gpuwasm import Job, Module


def test_a_component_runs_as_a_module_does(engine):
    outcomes = Module(SAMPLES / "factor-component.wasm", engine).map([Job(stdin=b"91\n"), Job(stdin=b"")])
    assert [(outcome.exit_code, outcome.stdout) for outcome in outcomes] == [(0, b"91: 7\n"), (1, b"")]
