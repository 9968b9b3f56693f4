;; Changes every kind of state as it starts, and reads a number from stdin 20 calls deep. It prints a digest of all
;; that state, changes it again as the number says, and prints another. With an argument it skips most of its start.
(module
  (import "wasi_snapshot_preview1" "args_sizes_get" (func $args (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1)
  (table $t 1 funcref)
  (global $g (export "g") (mut i64) (i64.const 1))
  (data (i32.const 512) "ready\nnote\n")
  (data (i32.const 8192) "initial")
  (elem declare func $mix)

  (func $transfer (param $fd i32) (param $at i32) (param $bytes i32)
    (i32.store (i32.const 8) (local.get $at))
    (i32.store (i32.const 12) (local.get $bytes))
    (drop (if (result i32) (local.get $fd)
      (then (call $write (local.get $fd) (i32.const 8) (i32.const 1) (i32.const 16)))
      (else (call $read (i32.const 0) (i32.const 8) (i32.const 1) (i32.const 16))))))

  (func $mix (param $a i64) (param $b i64) (result i64)
    (i64.add (i64.mul (local.get $a) (i64.const 1000003)) (local.get $b)))

  (func $digest (export "digest") (result i64) (local $at i32) (local $sum i64)
    (local.set $sum (call $mix (global.get $g) (i64.extend_i32_u (table.size $t))))
    (loop $elements
      (local.set $sum (call $mix (local.get $sum) (i64.extend_i32_u (ref.is_null (table.get $t (local.get $at))))))
      (br_if $elements (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 1))) (table.size $t))))
    (local.set $at (i32.const 1024))
    (loop $words
      (local.set $sum (call $mix (local.get $sum) (i64.load (local.get $at))))
      (local.set $at (i32.add (local.get $at) (i32.const 1024)))
      (br_if $words (i32.lt_u (local.get $at) (i32.shl (memory.size) (i32.const 16)))))
    (local.get $sum))

  ;; Its stores lie across the starts of blocks.
  (func $change (export "change") (param $n i32) (result i64) (local $at i32)
    (drop (memory.grow (i32.rem_u (local.get $n) (i32.const 5))))
    (drop (table.grow $t (ref.func $mix) (i32.rem_u (local.get $n) (i32.const 50))))
    (table.set $t (i32.rem_u (local.get $n) (table.size $t)) (ref.null func))
    (global.set $g (call $mix (global.get $g) (i64.extend_i32_u (local.get $n))))
    (local.set $at (i32.shl (i32.add (i32.rem_u (local.get $n) (i32.const 7)) (i32.const 1)) (i32.const 12)))
    (loop $stores
      (i64.store (i32.sub (local.get $at) (i32.const 3)) (i64.mul (global.get $g) (i64.const 0x123456789abcdef)))
      (local.set $at (i32.add (local.get $at) (i32.const 0x7000)))
      (br_if $stores (i32.lt_u (local.get $at) (i32.shl (memory.size) (i32.const 16)))))
    (if (i32.eq (i32.rem_u (local.get $n) (i32.const 11)) (i32.const 10)) (then unreachable))
    (call $digest))

  (func $start (global.set $g (i64.const 7)))
  (start $start)

  (func (export "_initialize")
    (call $transfer (i32.const 1) (i32.const 512) (i32.const 6))
    (drop (call $args (i32.const 32) (i32.const 36)))
    (call $transfer (i32.const 2) (i32.const 518) (i32.const 5))
    (if (i32.eq (i32.load (i32.const 32)) (i32.const 1))
      (then
        (drop (call $change (i32.const 42)))
        (i64.store (i32.const 8192) (i64.const 0)))))

  (func (export "prepare") (drop (call $change (i32.const 1))))

  (func $descend (param $depth i32) (result i64) (local $kept i64)
    (local.set $kept (i64.mul (i64.extend_i32_u (local.get $depth)) (global.get $g)))
    (if (result i64) (local.get $depth)
      (then (call $mix (local.get $kept) (call $descend (i32.sub (local.get $depth) (i32.const 1)))))
      (else
        (call $transfer (i32.const 0) (i32.const 40) (i32.const 4))
        (i64.store (i32.const 48) (call $digest))
        (call $transfer (i32.const 1) (i32.const 48) (i32.const 8))
        (call $change (i32.load (i32.const 40))))))

  (func (export "_start")
    (i64.store (i32.const 48) (call $descend (i32.const 20)))
    (call $transfer (i32.const 1) (i32.const 48) (i32.const 8))))
