;; Prints its arguments and its environment, a line each, then copies stdin to stdout.
(module
  (import "wasi_snapshot_preview1" "args_sizes_get" (func $args_sizes (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "args_get" (func $args (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "environ_sizes_get" (func $environ_sizes (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "environ_get" (func $environ (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 4)

  (func $print (param $at i32) (param $length i32)
    (i32.store (i32.const 0) (local.get $at))
    (i32.store (i32.const 4) (local.get $length))
    (if (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)) (then unreachable)))

  ;; The strings whose pointers are at 64, and whose count is at 16.
  (func $print_strings (local $index i32) (local $start i32) (local $end i32)
    (loop $strings
      (if (i32.lt_u (local.get $index) (i32.load (i32.const 16)))
        (then
          (local.set $end (local.tee $start (i32.load offset=64 (i32.shl (local.get $index) (i32.const 2)))))
          (loop $bytes
            (local.set $end (i32.add (local.get $end) (i32.const 1)))
            (br_if $bytes (i32.load8_u (i32.sub (local.get $end) (i32.const 1)))))
          (i32.store8 (i32.sub (local.get $end) (i32.const 1)) (i32.const 10))
          (call $print (local.get $start) (i32.sub (local.get $end) (local.get $start)))
          (local.set $index (i32.add (local.get $index) (i32.const 1)))
          (br $strings)))))

  (func (export "_start")
    (drop (call $args_sizes (i32.const 16) (i32.const 20)))
    (drop (call $args (i32.const 64) (i32.const 1025)))
    (call $print_strings)
    (drop (call $environ_sizes (i32.const 16) (i32.const 20)))
    (drop (call $environ (i32.const 64) (i32.const 1027)))
    (call $print_strings)
    ;; Two buffers that meet, at odd addresses.
    (i64.store (i32.const 24) (i64.const 0x0000000300000401))
    (i64.store (i32.const 32) (i64.const 0x0003000000000404))
    (loop $copy
      (if (call $read (i32.const 0) (i32.const 24) (i32.const 2) (i32.const 12)) (then unreachable))
      (call $print (i32.const 1025) (i32.load (i32.const 12)))
      (br_if $copy (i32.load (i32.const 12))))))
