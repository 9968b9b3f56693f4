;; The table of handles. Handle n has a record of 16 bytes at $RECORDS - 16 n:
;;
;;   0  u16  its type plus $TYPE_OFFSET, or 0 if the guest does not hold it. `handles.rs` numbers the types.
;;   2  u16  how many children depend on it
;;   4  u32  a value, which each type explains. In a free record, the next free one.
;;   8  u64  a position, which each type explains

(global $MAX_HANDLES i32 (i32.const 4000))
(global $ERROR i32 (i32.const 1))
(global $POLLABLE i32 (i32.const 2))
(global $INPUT_STREAM i32 (i32.const 3))
(global $OUTPUT_STREAM i32 (i32.const 4))
(global $DESCRIPTOR i32 (i32.const 5))
(global $LISTING i32 (i32.const 6))
(global $TERMINAL_INPUT i32 (i32.const 7))
(global $TERMINAL_OUTPUT i32 (i32.const 8))
(global $NETWORK i32 (i32.const 9))
(global $BORROWED i32 (i32.const 0x8000))

;; As in wasmtime, handles start at 1, and the one that was freed last is used first.
(func $new_handle (param $type i32) (param $value i32) (param $position i64) (result i32)
  (local $record i32) (local $used i32)
  (if (local.tee $record (i32.load (global.get $FIRST_FREE)))
    (then (i32.store (global.get $FIRST_FREE) (i32.load offset=4 (local.get $record))))
    (else
      (local.set $used (i32.add (i32.load (global.get $RECORDS_USED)) (i32.const 1)))
      (if (i32.gt_u (local.get $used) (global.get $MAX_HANDLES)) (then (call $trap_too_many_handles)))
      (i32.store (global.get $RECORDS_USED) (local.get $used))
      (local.set $record (i32.sub (global.get $RECORDS) (i32.shl (local.get $used) (i32.const 4))))))
  (i32.store (local.get $record) (i32.add (local.get $type) (global.get $TYPE_OFFSET)))
  (i32.store offset=4 (local.get $record) (local.get $value))
  (i64.store offset=8 (local.get $record) (local.get $position))
  (i32.shr_u (i32.sub (global.get $RECORDS) (local.get $record)) (i32.const 4)))

;; Where a handle's record lies, whatever it holds.
(func $place (param $handle i32) (result i32)
  (if (i32.gt_u (local.get $handle) (global.get $MAX_HANDLES)) (then (call $trap_unknown_handle)))
  (i32.sub (global.get $RECORDS) (i32.shl (local.get $handle) (i32.const 4))))

;; Traps unless the guest holds the handle, and it has this type. For a borrow it gives the record that was lent.
(func $record (param $handle i32) (param $type i32) (result i32)
  (local $record i32) (local $found i32)
  (local.set $found (i32.load16_u (local.tee $record (call $place (local.get $handle)))))
  (if (i32.eq (local.get $found) (local.tee $type (i32.add (local.get $type) (global.get $TYPE_OFFSET))))
    (then (return (local.get $record))))
  (if (i32.eqz (local.get $found)) (then (call $trap_unknown_handle)))
  (if (i32.ne (local.get $found) (i32.or (local.get $type) (global.get $BORROWED))) (then (call $trap_wrong_handle)))
  (i32.load offset=4 (local.get $record)))

(func $add_children (param $record i32) (param $count i32)
  (i32.store16 offset=2 (local.get $record) (i32.add (i32.load16_u offset=2 (local.get $record)) (local.get $count))))

;; Gives its value.
(func $free (param $record i32) (result i32)
  (if (i32.load16_u offset=2 (local.get $record)) (then (call $trap_has_children)))
  (i32.load offset=4 (local.get $record))
  (i32.store (local.get $record) (i32.const 0))
  (i32.store offset=4 (local.get $record) (i32.load (global.get $FIRST_FREE)))
  (i32.store (global.get $FIRST_FREE) (local.get $record)))

(func $drop (param $handle i32) (param $type i32) (result i32)
  (call $free (call $record (local.get $handle) (local.get $type))))

;; For the types that a component defines. The value is the resource's representation.
(func (export "resource.new") (param $value i32) (param $type i32) (result i32)
  (call $new_handle (local.get $type) (local.get $value) (i64.const 0)))
(func (export "resource.rep") (param $handle i32) (param $type i32) (result i32)
  (i32.load offset=4 (call $record (local.get $handle) (local.get $type))))
(func (export "resource.drop") (param $handle i32) (param $type i32) (result i32)
  (call $drop (local.get $handle) (local.get $type)))
