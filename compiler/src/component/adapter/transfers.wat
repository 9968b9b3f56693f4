;; Handles that pass from one component to another. Each component numbers its types apart, so a type also says who
;; holds the handle. A *borrow* is a record whose type has the flag $BORROWED, and whose value is the record that was lent.

(func (export "move_handle") (param $handle i32) (param $type i32) (param $new_type i32) (result i32)
  (if (i32.ne (call $record (local.get $handle) (local.get $type)) (call $place (local.get $handle))) (then (call $trap_wrong_handle)))
  (i32.store16 (call $place (local.get $handle)) (local.get $new_type))
  (local.get $handle))

(func (export "lend_handle") (param $handle i32) (param $type i32) (param $new_type i32) (result i32)
  (global.set $borrows (i32.add (global.get $borrows) (i32.const 1)))
  (call $new_handle (i32.or (local.get $new_type) (global.get $BORROWED)) (call $record (local.get $handle) (local.get $type)) (i64.const 0)))

;; Drops the handle if it is a borrow, and says whether it was.
(func (export "end_borrow") (param $handle i32) (param $type i32) (result i32)
  (if (i32.ne (i32.load16_u (call $place (local.get $handle))) (i32.or (local.get $type) (global.get $BORROWED)))
    (then (return (i32.const 0))))
  (drop (call $free (call $place (local.get $handle))))
  (global.set $borrows (i32.sub (global.get $borrows) (i32.const 1)))
  (i32.const 1))

;; No call may both lend a handle and give it away. While its arguments are copied, the buffer has a byte for each handle.
(func (export "clear_lent") (memory.fill $own (global.get $BUFFER) (i32.const 0) (i32.add (global.get $MAX_HANDLES) (i32.const 1))))
(func $lent_mark (param $handle i32) (result i32)
  (drop (call $place (local.get $handle)))
  (i32.add (global.get $BUFFER) (local.get $handle)))
(func (export "mark_lent") (param $handle i32) (i32.store8 (call $lent_mark (local.get $handle)) (i32.const 1)))
(func (export "check_not_lent") (param $handle i32)
  (if (i32.load8_u (call $lent_mark (local.get $handle))) (then (call $trap_has_children))))
