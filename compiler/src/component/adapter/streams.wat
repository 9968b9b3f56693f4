;; wasi:io/streams and wasi:io/error. Every call finishes before it returns, so nothing is left to flush.
;;
;; A stream's value is the record of its file's descriptor, or 4 times the number of a standard stream, with two flags
;; in its low bits. Its position is the offset in that file. An error's value is an errno.

(global $IS_CLOSED i32 (i32.const 1))
(global $APPENDS i32 (i32.const 2))
;; A transfer gives a count of bytes, or a failure: this, or an errno negated.
(global $CLOSED i32 (i32.const -1000))
(global $MAX_BLOCKING_WRITE_BYTES i64 (i64.const 4096))

(func $input (param $handle i32) (result i32) (call $record (local.get $handle) (global.get $INPUT_STREAM)))
(func $output (param $handle i32) (result i32) (call $record (local.get $handle) (global.get $OUTPUT_STREAM)))

;; The record of a stream's descriptor, or 0 for a standard stream.
(func $file_of (param $value i32) (result i32) (i32.and (local.get $value) (i32.const -16)))

(func $close (param $stream i32) (param $failure i32) (result i32)
  (i32.store offset=4 (local.get $stream) (i32.or (i32.load offset=4 (local.get $stream)) (global.get $IS_CLOSED)))
  (local.get $failure))

(func $advance (param $stream i32) (result i32)
  (i64.store offset=8 (local.get $stream)
    (i64.add (i64.load offset=8 (local.get $stream)) (i64.load32_u (global.get $COUNT))))
  (i32.load (global.get $COUNT)))

;; Reads into the buffer.
(func $read (param $stream i32) (param $length i64) (result i32)
  (local $value i32) (local $file i32) (local $iovec i32) (local $errno i32)
  (local.set $value (i32.load offset=4 (local.get $stream)))
  (if (i32.and (local.get $value) (global.get $IS_CLOSED)) (then (return (global.get $CLOSED))))
  (if (i64.eqz (local.get $length)) (then (return (i32.const 0))))
  (local.set $iovec (call $iovec (global.get $BUFFER) (call $within_buffer (local.get $length))))
  (local.set $errno
    (if (result i32) (local.tee $file (call $file_of (local.get $value)))
      (then (call $fd_pread (call $fd (local.get $file)) (local.get $iovec) (i32.const 1)
        (i64.load offset=8 (local.get $stream)) (global.get $COUNT)))
      (else (call $fd_read (i32.const 0) (local.get $iovec) (i32.const 1) (global.get $COUNT)))))
  (if (local.get $errno) (then (return (call $close (local.get $stream) (i32.sub (i32.const 0) (local.get $errno))))))
  (if (i32.eqz (i32.load (global.get $COUNT))) (then (return (call $close (local.get $stream) (global.get $CLOSED)))))
  (call $advance (local.get $stream)))

;; Writes all the bytes at an address of preview 1's, and gives 0 or a failure.
(func $write (param $stream i32) (param $at i32) (param $length i32) (result i32)
  (local $value i32) (local $file i32) (local $iovec i32) (local $errno i32) (local $count i32)
  (local.set $value (i32.load offset=4 (local.get $stream)))
  (if (i32.and (local.get $value) (global.get $IS_CLOSED)) (then (return (global.get $CLOSED))))
  (loop $more
    (if (i32.eqz (local.get $length)) (then (return (i32.const 0))))
    (local.set $iovec (call $iovec (local.get $at) (local.get $length)))
    (local.set $errno
      (if (result i32) (local.tee $file (call $file_of (local.get $value)))
        (then (if (result i32) (i32.and (local.get $value) (global.get $APPENDS))
          (then (call $append (local.get $file)))
          (else (call $write_at (local.get $file) (i64.load offset=8 (local.get $stream))))))
        (else (call $fd_write (i32.shr_u (local.get $value) (i32.const 2)) (local.get $iovec) (i32.const 1) (global.get $COUNT)))))
    (if (i32.eqz (local.get $errno))
      (then
        (local.set $count (call $advance (local.get $stream)))
        (local.set $at (i32.add (local.get $at) (local.get $count)))
        (local.set $length (i32.sub (local.get $length) (local.get $count)))
        (br $more))))
  (call $close (local.get $stream)
    (select (global.get $CLOSED) (i32.sub (i32.const 0) (local.get $errno)) (i32.eq (local.get $errno) (global.get $EPIPE)))))

;; Begins a `result<_, stream-error>`, and says whether it is a success, whose value is then still to be written.
(func $give_outcome (param $outcome i32) (param $to i32) (param $align i32) (result i32)
  (local $error i32)
  (local.set $error (i32.add (local.get $to) (local.get $align)))
  (call $give_case (local.get $to) (i32.add (local.get $align) (i32.const 8)) (local.get $align)
    (i32.lt_s (local.get $outcome) (i32.const 0)))
  (if (i32.ge_s (local.get $outcome) (i32.const 0)) (then (return (i32.const 1))))
  (i32.store8 $guest (local.get $error) (i32.eq (local.get $outcome) (global.get $CLOSED)))
  (if (i32.ne (local.get $outcome) (global.get $CLOSED))
    (then (i32.store $guest offset=4 (local.get $error)
      (call $new_handle (global.get $ERROR) (i32.sub (i32.const 0) (local.get $outcome)) (i64.const 0)))))
  (i32.const 0))

(func $give_unit (param $outcome i32) (param $to i32)
  (drop (call $give_outcome (local.get $outcome) (local.get $to) (i32.const 4))))

(func $give_count (param $outcome i32) (param $to i32)
  (if (call $give_outcome (local.get $outcome) (local.get $to) (i32.const 8))
    (then (i64.store $guest offset=8 (local.get $to) (i64.extend_i32_u (local.get $outcome))))))

;; What a stream allows for its next write, or a failure.
(func $permit (param $stream i32) (result i32)
  (select (global.get $CLOSED) (global.get $BUFFER_BYTES) (i32.and (i32.load offset=4 (local.get $stream)) (global.get $IS_CLOSED))))

(func (export "wasi:io/streams#[method]input-stream.blocking-read") (export "wasi:io/streams#[method]input-stream.read")
  (param $self i32) (param $length i64) (param $to i32)
  (local $outcome i32)
  (local.set $outcome (call $read (call $input (local.get $self)) (local.get $length)))
  (if (call $give_outcome (local.get $outcome) (local.get $to) (i32.const 4))
    (then (call $give_bytes (i32.add (local.get $to) (i32.const 4)) (global.get $BUFFER) (local.get $outcome)))))

(func (export "wasi:io/streams#[method]input-stream.blocking-skip") (export "wasi:io/streams#[method]input-stream.skip")
  (param $self i32) (param $length i64) (param $to i32)
  (call $give_count (call $read (call $input (local.get $self)) (local.get $length)) (local.get $to)))

(func (export "wasi:io/streams#[method]output-stream.check-write") (param $self i32) (param $to i32)
  (call $give_count (call $permit (call $output (local.get $self))) (local.get $to)))

(func (export "wasi:io/streams#[method]output-stream.blocking-flush") (export "wasi:io/streams#[method]output-stream.flush")
  (param $self i32) (param $to i32)
  (call $give_unit (call $permit (call $output (local.get $self))) (local.get $to)))

(func $write_list (export "wasi:io/streams#[method]output-stream.write")
  (param $self i32) (param $at i32) (param $length i32) (param $to i32)
  (call $give_unit
    (call $write (call $output (local.get $self)) (call $bytes (local.get $at) (local.get $length)) (local.get $length))
    (local.get $to)))

(func (export "wasi:io/streams#[method]output-stream.blocking-write-and-flush")
  (param $self i32) (param $at i32) (param $length i32) (param $to i32)
  (call $check_length (i64.extend_i32_u (local.get $length)) (global.get $MAX_BLOCKING_WRITE_BYTES))
  (call $write_list (local.get $self) (local.get $at) (local.get $length) (local.get $to)))

(func $write_zeroes (export "wasi:io/streams#[method]output-stream.write-zeroes")
  (param $self i32) (param $length i64) (param $to i32)
  (call $check_length (local.get $length) (i64.extend_i32_u (global.get $BUFFER_BYTES)))
  (memory.fill $own (global.get $BUFFER) (i32.const 0) (i32.wrap_i64 (local.get $length)))
  (call $give_unit
    (call $write (call $output (local.get $self)) (global.get $BUFFER) (i32.wrap_i64 (local.get $length)))
    (local.get $to)))

(func (export "wasi:io/streams#[method]output-stream.blocking-write-zeroes-and-flush")
  (param $self i32) (param $length i64) (param $to i32)
  (call $check_length (local.get $length) (global.get $MAX_BLOCKING_WRITE_BYTES))
  (call $write_zeroes (local.get $self) (local.get $length) (local.get $to)))

(func (export "wasi:io/streams#[method]output-stream.blocking-splice") (export "wasi:io/streams#[method]output-stream.splice")
  (param $self i32) (param $source i32) (param $length i64) (param $to i32)
  (local $outcome i32) (local $failure i32)
  (local.set $self (call $output (local.get $self)))
  (local.set $source (call $input (local.get $source)))
  (block $done
    (br_if $done (i32.lt_s (local.tee $outcome (call $permit (local.get $self))) (i32.const 0)))
    (br_if $done (i32.lt_s (local.tee $outcome (call $read (local.get $source) (local.get $length))) (i32.const 0)))
    (local.set $failure (call $write (local.get $self) (global.get $BUFFER) (local.get $outcome))))
  (call $give_count (select (local.get $failure) (local.get $outcome) (local.get $failure)) (local.get $to)))

(func $drop_stream (param $self i32) (param $type i32)
  (local $file i32)
  (if (local.tee $file (call $file_of (call $drop (local.get $self) (local.get $type))))
    (then
      (call $add_children (local.get $file) (i32.const -1))
      (call $close_if_unused (local.get $file)))))
(func (export "[resource-drop]input-stream") (param $self i32) (call $drop_stream (local.get $self) (global.get $INPUT_STREAM)))
(func (export "[resource-drop]output-stream") (param $self i32) (call $drop_stream (local.get $self) (global.get $OUTPUT_STREAM)))
(func (export "[resource-drop]error") (param $self i32) (drop (call $drop (local.get $self) (global.get $ERROR))))

;; It gives "errno " and two digits.
(func (export "wasi:io/error#[method]error.to-debug-string") (param $self i32) (param $to i32)
  (local $errno i32)
  (local.set $errno (i32.load offset=4 (call $record (local.get $self) (global.get $ERROR))))
  (i64.store (global.get $BUFFER) (i64.const 0x206f6e727265))
  (i32.store8 offset=6 (global.get $BUFFER) (i32.add (i32.const 0x30) (i32.div_u (local.get $errno) (i32.const 10))))
  (i32.store8 offset=7 (global.get $BUFFER) (i32.add (i32.const 0x30) (i32.rem_u (local.get $errno) (i32.const 10))))
  (call $check (local.get $to) (i64.const 8) (i32.const 4))
  (call $give_string (local.get $to) (global.get $BUFFER) (i32.const 8) (i32.const 0)))
