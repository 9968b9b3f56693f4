"""peer.py DIR: makes the calls that record.rs wrote down in DIR again, in PyPI's wasmtime.

Python cannot pass vectors or exceptions, so each call is made by a small module that gives its
results as words. Of a reference, that shows only whether it is null."""

import hashlib
import json
import sys
from pathlib import Path
from typing import Any

import wasmtime

TRAPS = {
    "UNREACHABLE": "unreachable",
    "MEMORY_OUT_OF_BOUNDS": "out of bounds memory access",
    "TABLE_OUT_OF_BOUNDS": "out of bounds table access",
    "INDIRECT_CALL_TO_NULL": "uninitialized element",
    "BAD_SIGNATURE": "indirect call type mismatch",
    "INTEGER_DIVISION_BY_ZERO": "integer divide by zero",
    "INTEGER_OVERFLOW": "integer overflow",
    "BAD_CONVERSION_TO_INTEGER": "invalid conversion to integer",
    "NULL_REFERENCE": "null exception reference",
}
WORDS = {
    "i32": ["i64.extend_i32_u"],
    "i64": [""],
    "f32": ["i32.reinterpret_f32 i64.extend_i32_u"],
    "f64": ["i64.reinterpret_f64"],
    "v128": ["i64x2.extract_lane 0", "i64x2.extract_lane 1"],
}
Call = dict[str, Any]


def constant(ty: str, bits: int) -> str:
    return {
        "i32": f"i32.const {bits}",
        "i64": f"i64.const {bits}",
        "f32": f"i32.const {bits} f32.reinterpret_i32",
        "f64": f"i64.const {bits} f64.reinterpret_i64",
        "v128": f"v128.const i64x2 {bits % 2**64} {bits >> 64}",
        "externref": "local.get 0",
    }.get(ty, f"ref.null {ty.removesuffix('ref')}")


def caller(calls: list[Call]) -> str:
    """A module that imports each call's function, and exports one that makes the call."""
    imports, functions = "", ""
    for number, call in enumerate(calls):
        params, results = call["params"], call["results"]
        imports += f'(import "" "" (func (param {" ".join(params)}) (result {" ".join(results)})))'
        code = [constant(ty, int(bits)) for ty, bits in zip(params, call["args"], strict=True)]
        code += [f"call {number}", *(f"local.set {local}" for local in range(len(results), 0, -1))]
        words = [
            f"local.get {local} {word}"
            for local, ty in enumerate(results, 1)
            for word in WORDS.get(ty, ["ref.is_null i64.extend_i32_u"])
        ]
        functions += f"""(func (export "{number}") (param externref) (result i64 {"i64 " * len(words)})
            (local {" ".join(results)}) {" ".join(code)} i64.const 0 {" ".join(words)})"""
    return f"(module {imports} {functions})"


def ours(call: Call) -> str | list[int]:
    if isinstance(call["gave"], str):
        return call["gave"]
    words = []
    for ty, bits in zip(call["results"], map(int, call["gave"]), strict=True):
        words += [bits % 2**64, bits >> 64][: len(WORDS[ty])] if ty in WORDS else [int(bits == 0)]
    return words


def theirs(store: wasmtime.Store, function: wasmtime.Func) -> str | list[int]:
    try:
        words = function(store, "any object")
    except (wasmtime.Trap, wasmtime.WasmtimeError) as error:
        code = getattr(error, "trap_code", None)
        uncaught = "thrown Wasm exception" in str(error) or code and code.name == "UNCAUGHT_EXCEPTION"
        return "uncaught exception" if uncaught else TRAPS.get(code.name if code else "", str(error))
    return [word % 2**64 for word in words[1:]] if isinstance(words, list) else []


def difference(engine: wasmtime.Engine, path: Path) -> str | None:
    steps = json.loads(path.read_text())
    calls = [call for step in steps for call in step["calls"] or []]
    module = wasmtime.Module.from_file(engine, str(path.with_suffix(".wasm")))
    driver, numbers, store = wasmtime.Module(engine, caller(calls)), iter(range(len(calls))), None
    for step in steps:
        if store is None:
            store = wasmtime.Store(engine)
            exports = wasmtime.Instance(store, module, []).exports(store)
            callers = wasmtime.Instance(store, driver, [exports[call["name"]] for call in calls]).exports(
                store
            )
        for call in step["calls"] or []:
            actual, expected = ours(call), theirs(store, callers[str(next(numbers))])
            if actual != expected:
                return f"{call['name']} gave {actual}, and in wasmtime {expected}"
        if step["memory"] not in (None, hashlib.sha256(exports["memory"].read(store)).hexdigest()):
            return f"memory differs after {step['calls'][0]['name']}"
        if step["restarts"]:
            store = None
    return None


config = wasmtime.Config()
config.cranelift_nan_canonicalization = config.wasm_relaxed_simd_deterministic = config.wasm_exceptions = True
config.parallel_compilation = False
engine, paths = wasmtime.Engine(config), sorted(Path(sys.argv[1]).glob("*.json"))
differences = [found for path in paths if (found := difference(engine, path))]
print(*differences, f"{len(paths)} modules beside wasmtime, {len(differences)} with a difference", sep="\n")
sys.exit(bool(differences) or not paths)
