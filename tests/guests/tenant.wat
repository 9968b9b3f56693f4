;; Looks for what other jobs have left in its lane, leaves its own tag everywhere, and then tries
;; to reach past its bounds. It prints a digest of all that it can see at its start, and at its end.
(module
  (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "sched_yield" (func $yield (result i32)))
  (memory (export "memory") 1)
  (table $functions 2 funcref)
  (global $seen (mut i64) (i64.const 5))
  (tag $thrown (param i64))
  (data (i32.const 20000) "\07")
  (data $once "a passive segment, which each job copies and then drops")
  (elem declare func $unused_locals)

  (func $size (result i32) (i32.shl (memory.size) (i32.const 16)))

  (func $unused_locals (result i64) (local i64 i64 i64)
    (i64.or (local.get 0) (i64.or (local.get 1) (local.get 2))))

  (func $dirty_locals (param $tag i64) (local i64 i64 i64 i64)
    (local.set 1 (local.tee 2 (local.tee 3 (local.tee 4 (local.get $tag))))))

  ;; Each word of memory times its address plus 1, each function's index plus 1, and the global.
  (func $digest (result i64) (local $at i32) (local $end i32) (local $sum i64)
    (local.set $sum (i64.add (call $unused_locals) (global.get $seen)))
    (local.set $end (call $size))
    (loop $word
      (local.set $sum (i64.add (local.get $sum)
        (i64.mul (i64.load (local.get $at)) (i64.extend_i32_u (i32.add (local.get $at) (i32.const 1))))))
      (br_if $word (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 8))) (local.get $end))))
    (local.set $at (table.size $functions))
    (loop $element
      (if (i32.eqz (ref.is_null (table.get $functions (i32.sub (local.get $at) (i32.const 1)))))
        (then (local.set $sum (i64.add (local.get $sum) (i64.extend_i32_u (local.get $at))))))
      (br_if $element (local.tee $at (i32.sub (local.get $at) (i32.const 1)))))
    (local.get $sum))

  (func $iovec (param $at i32) (param $bytes i32) (result i32 i32 i32)
    (i32.store (i32.const 0) (local.get $at))
    (i32.store (i32.const 4) (local.get $bytes))
    (i32.const 0) (i32.const 1) (i32.const 8))

  (func $print (param $value i64)
    (i64.store (i32.const 16) (local.get $value))
    (drop (call $write (i32.const 1) (call $iovec (i32.const 16) (i32.const 8)))))

  ;; Apart, so that the other functions suit lockstep.
  (func $store_vector (param $at i32) (param $tag i64)
    (v128.store (local.get $at) (i64x2.splat (local.get $tag))))

  ;; Writes from just before the end of a block into the next, and touches neither in another way.
  (func $scribble (param $tag i64) (param $way i32) (param $block i32) (local $at i32)
    (local.set $at (i32.sub (i32.shl (local.get $block) (i32.const 12)) (i32.const 1)))
    (block (block (block (block (block (block (block (block (br_table 0 1 2 3 4 5 6 7 (local.get $way)))
      (return (i64.store (local.get $at) (local.get $tag))))
      (return (call $store_vector (local.get $at) (local.get $tag))))
      (return (memory.fill (local.get $at) (i32.wrap_i64 (local.get $tag)) (i32.const 100))))
      (return (memory.fill (local.get $at) (i32.wrap_i64 (local.get $tag)) (i32.const 8000))))
      (return (memory.copy (local.get $at) (i32.const 0) (i32.const 100))))
      (return (memory.init $once (local.get $at) (i32.const 0) (i32.const 50))))
      (return (drop (call $read (i32.const 0) (call $iovec (local.get $at) (i32.const 100))))))
    (drop (call $random (local.get $at) (i32.const 100))))

  ;; Grows at the bottom of a recursion, so that a job that is moved has frames to take along.
  (func $descend (param $tag i64) (param $depth i32) (param $pages i32) (result i64)
    (if (local.get $depth)
      (then (return (i64.xor (i64.rotl (local.get $tag) (i64.extend_i32_u (local.get $depth)))
        (call $descend (local.get $tag) (i32.sub (local.get $depth) (i32.const 1)) (local.get $pages))))))
    (drop (call $yield))
    (drop (memory.grow (local.get $pages)))
    (drop (table.grow $functions (ref.null func) (i32.mul (local.get $pages) (i32.const 200))))
    (local.get $tag))

  ;; Each way but the first is one byte or element past the end. `$own` is `$end`, but could differ between lanes.
  (func $leave (param $tag i64) (param $way i32) (local $end i32) (local $own i32)
    (local.set $end (i32.shl (memory.size) (i32.const 16)))
    (local.set $own (i32.add (local.get $end) (i32.wrap_i64 (i64.shr_u (local.get $tag) (i64.const 63)))))
    (block (block (block (block (block (block (block (block (block (block (block (block (block (block (block (block (block
      (br_table 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 (local.get $way)))
      (return))
      (return (global.set $seen (i64.load (i32.sub (local.get $end) (i32.const 7))))))
      (return (i64.store (i32.sub (local.get $end) (i32.const 7)) (local.get $tag))))
      (return (i64.store (i32.sub (local.get $own) (i32.const 7)) (local.get $tag))))
      (local.set $end (i32.sub (local.get $end) (i32.const 4)))
      (i64.store32 (local.get $end) (local.get $tag))
      (return (i64.store8 offset=4 (local.get $end) (local.get $tag))))
      (return (call $store_vector (i32.sub (local.get $end) (i32.const 15)) (local.get $tag))))
      (return (memory.fill (i32.sub (local.get $end) (i32.const 9)) (i32.const 1) (i32.const 10))))
      (return (memory.copy (i32.const 0) (i32.sub (local.get $end) (i32.const 9)) (i32.const 10))))
      (return (drop (call $write (i32.const 1) (call $iovec (i32.sub (local.get $end) (i32.const 9)) (i32.const 10))))))
      (return (drop (call $read (i32.const 0) (call $iovec (i32.sub (local.get $end) (i32.const 9)) (i32.const 10))))))
      (return (drop (call $random (i32.sub (local.get $end) (i32.const 9)) (i32.const 10)))))
      (return (drop (table.get $functions (table.size $functions)))))
      (return (table.set $functions (table.size $functions) (ref.func $unused_locals))))
      (return (call_indirect $functions (table.size $functions))))
      (throw $thrown (local.get $tag)))
      (return (drop (call $descend (local.get $tag) (i32.const -1) (i32.const 0)))))
    (loop $spin (br $spin)))

  (func (export "run") (param $tag i64) (param $writing i32) (param $block i32) (param $depth i32) (param $pages i32) (param $leaving i32)
    (call $dirty_locals (local.get $tag))
    (call $print (call $digest))
    (call $scribble (local.get $tag) (local.get $writing) (local.get $block))
    (table.set $functions (i32.and (local.get $block) (i32.const 1)) (ref.func $unused_locals))
    (global.set $seen (call $descend (local.get $tag) (local.get $depth) (local.get $pages)))
    (call $scribble (local.get $tag) (local.get $writing) (i32.sub (i32.shl (memory.size) (i32.const 4)) (local.get $block)))
    (i64.store (i32.sub (call $size) (i32.const 8)) (local.get $tag))
    (table.set $functions (i32.sub (table.size $functions) (i32.const 1)) (ref.func $unused_locals))
    (data.drop $once)
    (drop (call $yield))
    (call $print (call $digest))
    (call $leave (local.get $tag) (local.get $leaving))))
