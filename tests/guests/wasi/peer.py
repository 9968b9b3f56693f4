"""peer.py MODULE DIR: runs a transcript's module in PyPI's wasmtime, with DIR's rw and ro mounted.

Its stdio is the guest's. A trap goes to stderr in gpuwasm's words, with exit code 134."""

import sys

import wasmtime

TRAPS = {
    "out of bounds": "out of bounds memory access",
    "pointer overflow": "out of bounds memory access",
    "not aligned": "unaligned pointer",
    "invalid enum": "invalid enum or flags value",
    "invalid flag": "invalid enum or flags value",
    "int conversion": "invalid enum or flags value",
}

module, folder = sys.argv[1:]
store = wasmtime.Store()
wasi = wasmtime.WasiConfig()
wasi.argv = ["main.wasm"]
wasi.inherit_stdin()
wasi.inherit_stdout()
wasi.preopen_dir(f"{folder}/rw", "/rw")
wasi.preopen_dir(f"{folder}/ro", "/ro", fs_mutable=False)
store.set_wasi(wasi)
linker = wasmtime.Linker(store.engine)
linker.define_wasi()
instance = linker.instantiate(store, wasmtime.Module.from_file(store.engine, module))
try:
    instance.exports(store)["_start"](store)
except (wasmtime.Trap, wasmtime.WasmtimeError) as error:
    kinds = [kind for words, kind in TRAPS.items() if words in str(error).lower()]
    sys.stderr.write(kinds[0] if kinds else repr(error))
    sys.exit(134)
