;; The canonical ABI: checks what the guest passes, and gives it lists. The exports here are for `call.rs`.

;; Traps unless the range is aligned and lies in the guest's memory.
(func $check (export "check") (param $at i32) (param $bytes i64) (param $align i32)
  (local $size i32)
  (if (i32.and (local.get $at) (i32.sub (local.get $align) (i32.const 1))) (then (call $trap_unaligned)))
  (local.set $size (i32.mul (memory.size $guest) (global.get $PAGE_BYTES)))
  (if (i64.gt_u (i64.add (i64.extend_i32_u (local.get $at)) (local.get $bytes)) (i64.extend_i32_u (local.get $size)))
    (then
      (drop (i32.load8_u $guest (select (local.get $at) (local.get $size) (i32.gt_u (local.get $at) (local.get $size)))))
      (unreachable))))

;; Traps unless the value of an enum or a variant is one of its `cases`.
(func $case (export "case") (param $value i32) (param $cases i32) (result i32)
  (if (i32.ge_u (local.get $value) (local.get $cases)) (then (call $trap_invalid_value)))
  (local.get $value))

(func (export "character") (param $point i32) (result i32)
  (if (i32.eqz (call $is_character (local.get $point))) (then (call $trap_invalid_char)))
  (local.get $point))

(func $check_length (param $length i64) (param $most i64)
  (if (i64.gt_u (local.get $length) (local.get $most)) (then (call $trap_length))))

;; Where an address of the guest's is in $heap, until a memory grows.
(func $address (export "address") (param $at i32) (result i32) (i32.add (call $base) (local.get $at)))

;; Where preview 1 finds a list of the guest's bytes.
(func $bytes (param $at i32) (param $length i32) (result i32)
  (call $check (local.get $at) (i64.extend_i32_u (local.get $length)) (i32.const 1))
  (i32.add (call $base) (local.get $at)))

(func $allocate (export "allocate") (param $bytes i64) (param $align i32) (result i32)
  (local $at i32)
  (global.set $is_confined (i32.const 1))
  (local.set $at (call $realloc (i32.const 0) (i32.const 0) (local.get $align) (i32.wrap_i64 (local.get $bytes))))
  (global.set $is_confined (i32.const 0))
  (call $check (local.get $at) (local.get $bytes) (local.get $align))
  (local.get $at))

;; Has the guest allocate a list, writes its address and length at `to`, and gives its address.
(func $new_list (param $to i32) (param $count i32) (param $item_bytes i32) (param $align i32) (result i32)
  (local $list i32)
  (local.set $list (call $allocate (i64.extend_i32_u (i32.mul (local.get $count) (local.get $item_bytes))) (local.get $align)))
  (i32.store $guest (local.get $to) (local.get $list))
  (i32.store $guest offset=4 (local.get $to) (local.get $count))
  (local.get $list))

;; The same for a copy of bytes in $own.
(func $give_bytes (param $to i32) (param $from i32) (param $length i32)
  (memory.copy $guest $own
    (call $new_list (local.get $to) (local.get $length) (i32.const 1) (i32.const 1)) (local.get $from) (local.get $length)))

;; Checks the room for a call's result, and writes which case of a variant it is. The case's value follows at `align`.
(func $give_case (param $to i32) (param $bytes i32) (param $align i32) (param $case i32)
  (call $check (local.get $to) (i64.extend_i32_u (local.get $bytes)) (local.get $align))
  (i32.store8 $guest (local.get $to) (local.get $case)))

(func $give_pair (param $to i32) (param $first i64) (param $second i64)
  (call $check (local.get $to) (i64.const 16) (i32.const 8))
  (i64.store $guest (local.get $to) (local.get $first))
  (i64.store $guest offset=8 (local.get $to) (local.get $second)))

(func $give_datetime (param $to i32) (param $nanoseconds i64)
  (call $check (local.get $to) (i64.const 16) (i32.const 8))
  (i64.store $guest (local.get $to) (i64.div_u (local.get $nanoseconds) (i64.const 1_000_000_000)))
  (i64.store32 $guest offset=8 (local.get $to) (i64.rem_u (local.get $nanoseconds) (i64.const 1_000_000_000))))

;; Sets the iovec, and gives its address.
(func $iovec (param $at i32) (param $length i32) (result i32)
  (i32.store (global.get $IOVEC) (local.get $at))
  (i32.store offset=4 (global.get $IOVEC) (local.get $length))
  (global.get $IOVEC))

(func $within_buffer (param $length i64) (result i32)
  (select (i32.wrap_i64 (local.get $length)) (global.get $BUFFER_BYTES)
    (i64.lt_u (local.get $length) (i64.extend_i32_u (global.get $BUFFER_BYTES)))))
