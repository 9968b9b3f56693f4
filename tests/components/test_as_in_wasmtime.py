"""Components give wasmtime's bytes, files and exit codes. `make test-components` builds them."""

from conftest import ROOT, TRAPPED

BUILT = ROOT / "target/components"


def test_bad_values_and_handles(compare):
    jobs = [([], letter + ".") for letter in ".abcdefghijklmno"]
    outcomes = compare((ROOT / "tests/guests/component.wat").read_text(), jobs)
    assert {code for code, *_ in outcomes} == {0, 1, TRAPPED}


def test_calls_between_components(compare):
    jobs = [([], letter) for letter in "abcdefghijklmn"]
    outcomes = compare((ROOT / "tests/guests/composed.wat").read_text(), jobs)
    assert {code for code, *_ in outcomes} == {0, TRAPPED}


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
