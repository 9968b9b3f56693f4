;; A template. It makes one WASI call, prints the 64 bytes from address 64, and exits with the errno.
(module
  (import "wasi_snapshot_preview1" "NAME" (func $call (param TYPES) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (memory (export "memory") 1)
  ;; Iovecs. 0: three bytes at 72. 8: past the end. 16: empty, at a bad address. 24: as the first.
  (data (i32.const 0) "\48\00\00\00\03\00\00\00" "\ff\ff\00\00\02\00\00\00")
  (data (i32.const 16) "\ff\ff\ff\ff\00\00\00\00" "\48\00\00\00\03\00\00\00")
  (data (i32.const 32) "\40\00\00\00\40\00\00\00")
  (func (export "_start") (local $errno i32)
    (memory.fill (i32.const 64) (i32.const 0xa5) (i32.const 64))
    (local.set $errno (call $call ARGUMENTS))
    (drop (call $write (i32.const 1) (i32.const 32) (i32.const 1) (i32.const 40)))
    (call $exit (local.get $errno))))
