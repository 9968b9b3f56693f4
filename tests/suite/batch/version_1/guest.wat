;; The module of the rows in this folder. Their keys hold its hash, so it must not change.
(module
  (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "path_open" (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "clock_time_get" (func $clock (param i32 i64 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (memory (export "memory") 1)
  (data (i32.const 32) "note")

  (func $must (param $errno i32) (if (local.get $errno) (then (call $exit (local.get $errno)))))

  (func $copy (param $from i32) (param $to i32)
    (i64.store (i32.const 0) (i64.const 0x0000100000000100))
    (call $must (call $read (local.get $from) (i32.const 0) (i32.const 1) (i32.const 4)))
    (if (i32.load (i32.const 4))
      (then (call $must (call $write (local.get $to) (i32.const 0) (i32.const 1) (i32.const 8))))))

  ;; "note" in the first mount.
  (func $note (param $flags i32) (param $rights i64) (result i32)
    (call $must (call $open (i32.const 3) (i32.const 0) (i32.const 32) (i32.const 4)
      (local.get $flags) (local.get $rights) (i64.const 0) (i32.const 0) (i32.const 16)))
    (i32.load (i32.const 16)))

  ;; Copies stdin to stdout. Then a first byte of "!" traps, "?" exits with 3, and "~" spins.
  (func (export "_start") (local $first i32)
    (call $copy (i32.const 0) (i32.const 1))
    (local.set $first (i32.load8_u (i32.const 256)))
    (if (i32.eq (local.get $first) (i32.const 33)) (then unreachable))
    (if (i32.eq (local.get $first) (i32.const 63)) (then (call $exit (i32.const 3))))
    (loop $spin (br_if $spin (i32.eq (local.get $first) (i32.const 126)))))

  (func (export "load") (call $copy (call $note (i32.const 0) (i64.const 2)) (i32.const 1)))
  (func (export "save") (call $copy (i32.const 0) (call $note (i32.const 1) (i64.const 64))))

  (func (export "random") (result i64)
    (call $must (call $random (i32.const 0) (i32.const 8)))
    (i64.load (i32.const 0)))

  (func (export "clock") (result i64)
    (call $must (call $clock (i32.const 1) (i64.const 1) (i32.const 0)))
    (i64.load (i32.const 0))))
