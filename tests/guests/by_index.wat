;; Prints its index, which must be one digit and the last environment variable but one. Then job 2
;; and job 3 exit with their index, 5 and 8 trap, and 7 spins.
(module
  (import "wasi_snapshot_preview1" "environ_sizes_get" (func $environ_sizes (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "environ_get" (func $environ (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (memory (export "memory") 1)
  (data (i32.const 32) "abcde")

  (func $print (param $fd i32) (param $at i32)
    (i32.store (i32.const 0) (local.get $at))
    (i32.store (i32.const 4) (i32.const 1))
    (drop (call $write (local.get $fd) (i32.const 0) (i32.const 1) (i32.const 8))))

  (func $trap (@name "\1b[31m\n") unreachable)

  (func (export "_start") (local $at i32) (local $index i32)
    (drop (call $environ_sizes (i32.const 16) (i32.const 20)))
    (drop (call $environ (i32.const 64) (i32.const 256)))
    (local.set $at (i32.add (i32.load offset=56 (i32.shl (i32.load (i32.const 16)) (i32.const 2))) (i32.const 14)))
    (call $print (i32.const 1) (local.get $at))
    (local.set $index (i32.sub (i32.load8_u (local.get $at)) (i32.const 48)))
    (block $ok (block $exits (block $traps (block $spins
      (br_table $ok $ok $exits $exits $ok $traps $ok $spins $traps $ok (local.get $index)))
      (loop $again (br $again)))
      (call $trap))
      (call $exit (local.get $index))))

  ;; Spells "abcde" over stdout and stderr.
  (func (export "both")
    (call $print (i32.const 1) (i32.const 32))
    (call $print (i32.const 2) (i32.const 33))
    (call $print (i32.const 2) (i32.const 34))
    (call $print (i32.const 1) (i32.const 35))
    (call $print (i32.const 2) (i32.const 36))))
