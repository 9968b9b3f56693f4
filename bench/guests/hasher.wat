;; A small library. `hash` mixes some bytes into a state that it keeps, and gives that state's address.
(module
  (memory (export "memory") 1)
  (data (i32.const 16) "\25\23\22\84\e4\9c\f2\cb")
  (func (export "hash") (param $at i32) (param $bytes i32) (result i32) (local $state i64)
    (local.set $state (i64.load (i32.const 16)))
    (loop $next
      (local.set $state (i64.mul (i64.xor (local.get $state) (i64.load8_u (local.get $at))) (i64.const 0x100000001b3)))
      (local.set $at (i32.add (local.get $at) (i32.const 1)))
      (br_if $next (local.tee $bytes (i32.sub (local.get $bytes) (i32.const 1)))))
    (i64.store (i32.const 16) (local.get $state))
    (i32.const 16)))
