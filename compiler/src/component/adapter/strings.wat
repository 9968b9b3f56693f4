;; Strings in the canonical ABI's three encodings. Addresses of $heap span all memories, as those of preview 1 do.
;;
;; A length counts units. Under `latin1+utf16` each string is in one of those two, and its length's top bit means UTF-16.

(global $UTF8 i32 (i32.const 0))
(global $UTF16 i32 (i32.const 1))
(global $LATIN1_OR_UTF16 i32 (i32.const 2))
(global $MAX_STRING_BYTES i64 (i64.const 0xfff_ffff))
(global $INVALID i32 (i32.const -1))

;; The encoding of this one string, where $LATIN1_OR_UTF16 now means Latin-1.
(func $encoding_of (param $length i32) (param $encoding i32) (result i32)
  (select (global.get $UTF16) (local.get $encoding)
    (i32.and (i32.eq (local.get $encoding) (global.get $LATIN1_OR_UTF16)) (i32.lt_s (local.get $length) (i32.const 0)))))

(func $string_bytes (param $length i32) (param $encoding i32) (result i64)
  (i64.shl
    (i64.extend_i32_u (i32.and (local.get $length)
      (i32.shr_u (i32.const -1) (i32.eq (local.get $encoding) (global.get $LATIN1_OR_UTF16)))))
    (i64.extend_i32_u (i32.eq (call $encoding_of (local.get $length) (local.get $encoding)) (global.get $UTF16)))))

(func $string_end (param $at i32) (param $length i32) (param $encoding i32) (result i32)
  (i32.add (local.get $at) (i32.wrap_i64 (call $string_bytes (local.get $length) (local.get $encoding)))))

(func $string_align (result i32) (select (i32.const 2) (i32.const 1) (global.get $ENCODING)))

;; Whether a number is within Unicode, and no surrogate.
(func $is_character (param $point i32) (result i32)
  (i32.and (i32.le_u (local.get $point) (i32.const 0x10ffff)) (i32.ne (i32.shr_u (local.get $point) (i32.const 11)) (i32.const 0x1b))))

(func $utf8_bytes (param $point i32) (result i32)
  (i32.add (i32.add (i32.const 1) (i32.gt_u (local.get $point) (i32.const 0x7f)))
    (i32.add (i32.gt_u (local.get $point) (i32.const 0x7ff)) (i32.gt_u (local.get $point) (i32.const 0xffff)))))

;; Gives the number at `at`, which may be no character, and the address after it.
(func $decode (param $at i32) (param $end i32) (param $encoding i32) (result i32 i32)
  (local $point i32) (local $bytes i32) (local $next i32) (local $unit i32)
  (block $invalid
    (if (i32.eq (local.get $encoding) (global.get $UTF16))
      (then
        (local.set $point (i32.load16_u $heap (local.get $at)))
        (local.set $next (i32.add (local.get $at) (i32.const 2)))
        (if (i32.ne (i32.shr_u (local.get $point) (i32.const 10)) (i32.const 0x36)) (then (return (local.get $point) (local.get $next))))
        (br_if $invalid (i32.eq (local.get $next) (local.get $end)))
        (br_if $invalid (i32.gt_u (local.tee $unit (i32.xor (i32.load16_u $heap (local.get $next)) (i32.const 0xdc00))) (i32.const 0x3ff)))
        (return (i32.add (i32.shl (i32.sub (local.get $point) (i32.const 0xd7c0)) (i32.const 10)) (local.get $unit))
          (i32.add (local.get $next) (i32.const 2)))))
    (local.set $point (i32.load8_u $heap (local.get $at)))
    (if (i32.or (local.get $encoding) (i32.lt_u (local.get $point) (i32.const 0x80)))
      (then (return (local.get $point) (i32.add (local.get $at) (i32.const 1)))))
    ;; In UTF-8 a first byte has a leading 1 for each byte of its character.
    (local.set $bytes (i32.sub (i32.clz (i32.xor (local.get $point) (i32.const 0xff))) (i32.const 24)))
    (br_if $invalid (i32.or (i32.gt_u (i32.sub (local.get $bytes) (i32.const 2)) (i32.const 2))
      (i32.gt_u (local.get $bytes) (i32.sub (local.get $end) (local.get $at)))))
    (local.set $point (i32.and (local.get $point) (i32.shr_u (i32.const 0x7f) (local.get $bytes))))
    (local.set $next (i32.add (local.get $at) (local.get $bytes)))
    (loop $more
      (if (i32.ne (local.tee $at (i32.add (local.get $at) (i32.const 1))) (local.get $next))
        (then
          (br_if $invalid (i32.gt_u (local.tee $unit (i32.xor (i32.load8_u $heap (local.get $at)) (i32.const 0x80))) (i32.const 0x3f)))
          (local.set $point (i32.or (i32.shl (local.get $point) (i32.const 6)) (local.get $unit)))
          (br $more))))
    (br_if $invalid (i32.ne (local.get $bytes) (call $utf8_bytes (local.get $point))))
    (return (local.get $point) (local.get $next)))
  (global.get $INVALID) (local.get $end))

;; Writes a character, and gives the address after it.
(func $encode (param $at i32) (param $point i32) (param $encoding i32) (result i32)
  (local $bytes i32) (local $last i32)
  (if (i32.eq (local.get $encoding) (global.get $UTF16))
    (then
      (if (i32.gt_u (local.get $point) (i32.const 0xffff))
        (then
          (i32.store16 $heap (local.get $at) (i32.add (i32.shr_u (local.get $point) (i32.const 10)) (i32.const 0xd7c0)))
          (local.set $point (i32.or (i32.and (local.get $point) (i32.const 0x3ff)) (i32.const 0xdc00)))
          (local.set $at (i32.add (local.get $at) (i32.const 2)))))
      (i32.store16 $heap (local.get $at) (local.get $point))
      (return (i32.add (local.get $at) (i32.const 2)))))
  (local.set $bytes (select (i32.const 1) (call $utf8_bytes (local.get $point)) (local.get $encoding)))
  (local.set $last (i32.add (local.get $at) (local.get $bytes)))
  (loop $more
    (if (i32.ne (local.tee $last (i32.sub (local.get $last) (i32.const 1))) (local.get $at))
      (then
        (i32.store8 $heap (local.get $last) (i32.or (i32.and (local.get $point) (i32.const 0x3f)) (i32.const 0x80)))
        (local.set $point (i32.shr_u (local.get $point) (i32.const 6)))
        (br $more))))
  (i32.store8 $heap (local.get $at) (i32.or (local.get $point)
    (select (i32.shr_u (i32.const 0xf00) (local.get $bytes)) (i32.const 0) (i32.gt_u (local.get $bytes) (i32.const 1)))))
  (i32.add (local.get $at) (local.get $bytes)))

;; The length that a string in $heap would have in another encoding, or $INVALID.
(func $measure (param $at i32) (param $length i32) (param $from i32) (param $to i32) (result i32)
  (local $end i32) (local $point i32) (local $bytes i32) (local $units i32) (local $all_bits i32)
  (local.set $end (call $string_end (local.get $at) (local.get $length) (local.get $from)))
  (local.set $from (call $encoding_of (local.get $length) (local.get $from)))
  (loop $next
    (if (i32.ne (local.get $at) (local.get $end))
      (then
        (call $decode (local.get $at) (local.get $end) (local.get $from))
        (local.set $at)
        (if (i32.eqz (call $is_character (local.tee $point))) (then (return (global.get $INVALID))))
        (local.set $bytes (i32.add (local.get $bytes) (call $utf8_bytes (local.get $point))))
        (local.set $units (i32.add (local.get $units) (i32.add (i32.const 1) (i32.gt_u (local.get $point) (i32.const 0xffff)))))
        (local.set $all_bits (i32.or (local.get $all_bits) (local.get $point)))
        (br $next))))
  (select
    (i32.or (local.get $units) (i32.shl
      (i32.and (i32.eq (local.get $to) (global.get $LATIN1_OR_UTF16)) (i32.gt_u (local.get $all_bits) (i32.const 0xff))) (i32.const 31)))
    (local.get $bytes) (local.get $to)))

(func $valid (param $length i32) (result i32)
  (if (i32.eq (local.get $length) (global.get $INVALID)) (then (call $trap_invalid_string)))
  (local.get $length))

;; Copies a string that has been measured, within $heap.
(func $transcode (export "transcode")
  (param $at i32) (param $length i32) (param $from i32) (param $copy i32) (param $new_length i32) (param $to i32)
  (local $end i32)
  (local.set $end (call $string_end (local.get $at) (local.get $length) (local.get $from)))
  (local.set $from (call $encoding_of (local.get $length) (local.get $from)))
  (if (i32.eq (local.get $from) (local.tee $to (call $encoding_of (local.get $new_length) (local.get $to))))
    (then (return (memory.copy $heap $heap (local.get $copy) (local.get $at) (i32.sub (local.get $end) (local.get $at))))))
  (loop $next
    (if (i32.ne (local.get $at) (local.get $end))
      (then
        (local.get $copy)
        (call $decode (local.get $at) (local.get $end) (local.get $from))
        (local.set $at)
        (local.set $copy (call $encode (local.get $to)))
        (br $next)))))

;; Traps unless a string of the guest's is valid, and gives its length in another encoding.
(func $check_string (export "check_string") (param $at i32) (param $length i32) (param $to i32) (result i32)
  (local $bytes i64)
  (call $check (local.get $at) (local.tee $bytes (call $string_bytes (local.get $length) (global.get $ENCODING))) (call $string_align))
  (call $check_length (local.get $bytes) (global.get $MAX_STRING_BYTES))
  (call $valid (call $measure (call $address (local.get $at)) (local.get $length) (global.get $ENCODING) (local.get $to))))

(func $allocate_string (export "allocate_string") (param $length i32) (result i32)
  (call $allocate (call $string_bytes (local.get $length) (global.get $ENCODING)) (call $string_align)))

;; A path of the guest's, as preview 1 takes it. One in another encoding is copied to either of two places in the buffer.
(func $path_string (param $at i32) (param $length i32) (result i32 i32)
  (local $bytes i32) (local $copy i32)
  (local.set $bytes (call $check_string (local.get $at) (local.get $length) (global.get $UTF8)))
  (if (i32.eqz (global.get $ENCODING)) (then (return (call $address (local.get $at)) (local.get $bytes))))
  (i32.store (global.get $PATH_PLACE) (local.tee $copy (i32.xor (i32.load (global.get $PATH_PLACE)) (i32.const 0x8000))))
  (local.set $copy (i32.add (global.get $BUFFER) (local.get $copy)))
  ;; Preview 1 refuses a path of this length, whatever it says.
  (if (i32.gt_u (local.get $bytes) (i32.const 0x8000))
    (then (memory.fill $own (local.get $copy) (i32.const 0x61) (local.tee $bytes (i32.const 0x8000))))
    (else (call $transcode (call $address (local.get $at)) (local.get $length) (global.get $ENCODING)
      (local.get $copy) (local.get $bytes) (global.get $UTF8))))
  (local.get $copy) (local.get $bytes))

(func $source (param $at i32) (param $is_guests i32) (result i32)
  (select (call $address (local.get $at)) (local.get $at) (local.get $is_guests)))

;; Gives the guest a copy of UTF-8 that lies in $own or in $guest, and writes its address and length at `to`.
(func $give_string (param $to i32) (param $at i32) (param $bytes i32) (param $is_guests i32)
  (local $length i32) (local $copy i32)
  (if (i32.eqz (i32.or (global.get $ENCODING) (local.get $is_guests)))
    (then (return (call $give_bytes (local.get $to) (local.get $at) (local.get $bytes)))))
  (local.set $length (call $valid
    (call $measure (call $source (local.get $at) (local.get $is_guests)) (local.get $bytes) (global.get $UTF8) (global.get $ENCODING))))
  (i32.store $guest (local.get $to) (local.tee $copy (call $allocate_string (local.get $length))))
  (i32.store $guest offset=4 (local.get $to) (local.get $length))
  (call $transcode (call $source (local.get $at) (local.get $is_guests)) (local.get $bytes) (global.get $UTF8)
    (call $address (local.get $copy)) (local.get $length) (global.get $ENCODING)))
