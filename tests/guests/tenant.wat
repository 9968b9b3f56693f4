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

  ;; Ways to write from just before the end of a block into the next, touching neither in another way.
  ;; Each is a function, since compiled code is always entered at a function's top. Addresses come
  ;; as `i64`, which lockstep never guesses to be the same in all lanes.
  (type $way (func (param i64 i64)))
  (table $writers funcref (elem $store $store_vector $fill $fill_long $copy $init $read_input $read_random))
  (func $store (param $at i64) (param $tag i64) (i64.store (i32.wrap_i64 (local.get $at)) (local.get $tag)))
  (func $store_vector (param $at i64) (param $tag i64)
    (v128.store (i32.wrap_i64 (local.get $at)) (i64x2.splat (local.get $tag))))
  (func $fill (param $at i64) (param $tag i64)
    (memory.fill (i32.wrap_i64 (local.get $at)) (i32.wrap_i64 (local.get $tag)) (i32.const 100)))
  (func $fill_long (param $at i64) (param $tag i64)
    (memory.fill (i32.wrap_i64 (local.get $at)) (i32.wrap_i64 (local.get $tag)) (i32.const 8000)))
  (func $copy (type $way) (memory.copy (i32.wrap_i64 (local.get 0)) (i32.const 0) (i32.const 100)))
  (func $init (type $way) (memory.init $once (i32.wrap_i64 (local.get 0)) (i32.const 0) (i32.const 50)))
  (func $read_input (type $way)
    (drop (call $read (i32.const 0) (call $iovec (i32.wrap_i64 (local.get 0)) (i32.const 100)))))
  (func $read_random (type $way) (drop (call $random (i32.wrap_i64 (local.get 0)) (i32.const 100))))

  (func $scribble (param $tag i64) (param $way i32) (param $block i32)
    (call_indirect $writers (type $way)
      (i64.extend_i32_u (i32.sub (i32.shl (local.get $block) (i32.const 12)) (i32.const 1))) (local.get $tag)
      (local.get $way)))

  (func $store_last (param $tag i64) (i64.store (i32.sub (call $size) (i32.const 8)) (local.get $tag)))

  ;; Grows at the bottom of a recursion, so that a job that is moved has frames to take along.
  (func $descend (param $tag i64) (param $depth i32) (param $pages i32) (result i64)
    (if (local.get $depth)
      (then (return (i64.xor (i64.rotl (local.get $tag) (i64.extend_i32_u (local.get $depth)))
        (call $descend (local.get $tag) (i32.sub (local.get $depth) (i32.const 1)) (local.get $pages))))))
    (drop (call $yield))
    (drop (memory.grow (local.get $pages)))
    (drop (table.grow $functions (ref.null func) (i32.mul (local.get $pages) (i32.const 200))))
    (local.get $tag))

  ;; Ways to end, given the size of memory and the tag. Most go one byte or element too far.
  (table $leavers funcref (elem $return $load_past $store_past $own_store_past $stores_past $vector_past $fill_past
    $copy_past $write_past $read_past $random_past $get_past $set_past $call_past $throw $recurse $spin))
  (func $return (type $way))
  (func $load_past (type $way) (global.set $seen (i64.load (i32.sub (call $size) (i32.const 7)))))
  (func $store_past (type $way) (i64.store (i32.sub (call $size) (i32.const 7)) (local.get 1)))
  (func $own_store_past (type $way) (call $store (i64.sub (local.get 0) (i64.const 7)) (local.get 1)))
  (func $stores_past (type $way) (local $at i32)
    (i64.store32 (local.tee $at (i32.sub (call $size) (i32.const 4))) (local.get 1))
    (i64.store8 offset=4 (local.get $at) (local.get 1)))
  (func $vector_past (type $way) (call $store_vector (i64.sub (local.get 0) (i64.const 15)) (local.get 1)))
  (func $fill_past (type $way) (call $fill (i64.sub (local.get 0) (i64.const 99)) (local.get 1)))
  (func $copy_past (type $way) (memory.copy (i32.const 0) (i32.sub (call $size) (i32.const 9)) (i32.const 10)))
  (func $write_past (type $way)
    (drop (call $write (i32.const 1) (call $iovec (i32.sub (call $size) (i32.const 9)) (i32.const 10)))))
  (func $read_past (type $way) (call $read_input (i64.sub (local.get 0) (i64.const 99)) (local.get 1)))
  (func $random_past (type $way) (call $read_random (i64.sub (local.get 0) (i64.const 99)) (local.get 1)))
  (func $get_past (type $way) (drop (table.get $functions (table.size $functions))))
  (func $set_past (type $way) (table.set $functions (table.size $functions) (ref.func $unused_locals)))
  (func $call_past (type $way) (call_indirect $functions (table.size $functions)))
  (func $throw (type $way) (throw $thrown (local.get 1)))
  (func $recurse (type $way) (drop (call $descend (local.get 1) (i32.const -1) (i32.const 0))))
  (func $spin (type $way) (loop $again (br $again)))

  (func (export "run") (param $tag i64) (param $writing i32) (param $block i32)
                       (param $depth i32) (param $pages i32) (param $leaving i32)
    (call $dirty_locals (local.get $tag))
    (call $print (call $digest))
    (call $scribble (local.get $tag) (local.get $writing) (local.get $block))
    (table.set $functions (i32.and (local.get $block) (i32.const 1)) (ref.func $unused_locals))
    (global.set $seen (call $descend (local.get $tag) (local.get $depth) (local.get $pages)))
    (call $scribble (local.get $tag) (local.get $writing)
      (i32.sub (i32.shl (memory.size) (i32.const 4)) (local.get $block)))
    (call $store_last (local.get $tag))
    (table.set $functions (i32.sub (table.size $functions) (i32.const 1)) (ref.func $unused_locals))
    (data.drop $once)
    (drop (call $yield))
    (call $print (call $digest))
    (call_indirect $leavers (type $way) (i64.extend_i32_u (call $size)) (local.get $tag) (local.get $leaving))))
