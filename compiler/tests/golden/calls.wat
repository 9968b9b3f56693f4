;; Each route of a call: direct, to itself, round a cycle, indirect, and to an import.
(module
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (table funcref (elem $leaf))
  (func $leaf (param i32) (result i32) (i32.div_u (i32.const 100) (local.get 0)))
  (func $itself (param i32) (result i32)
    (if (i32.eqz (local.get 0)) (then (return (i32.const 0))))
    (i32.add (call $leaf (local.get 0)) (call $itself (i32.sub (local.get 0) (i32.const 1)))))
  (func $ping (param i32) (result i32 i64)
    (call $pong (call_indirect (param i32) (result i32) (local.get 0) (i32.const 0)))
    (i64.const 1))
  (func $pong (param i32) (result i32)
    (drop (call $ping (call $write (i32.const 1) (local.get 0) (i32.const 1) (i32.const 0))))))
