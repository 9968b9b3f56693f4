"""peer.py MODULE INDEX STDIN: runs one job of a WASI program under wasmtime."""

import sys

import wasmtime

module, index, stdin = sys.argv[1:]
wasi = wasmtime.WasiConfig()
wasi.argv, wasi.env, wasi.stdin_file = [module], [("GPUWASM_INDEX", index)], stdin
wasi.inherit_stdout()
store = wasmtime.Store()
store.set_wasi(wasi)
linker = wasmtime.Linker(store.engine)
linker.define_wasi()
linker.instantiate(store, wasmtime.Module.from_file(store.engine, module)).exports(store)["_start"](store)
