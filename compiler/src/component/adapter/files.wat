;; wasi:filesystem: descriptors, and the calls on open files.
;;
;; A descriptor's value is its number in preview 1. Its position holds five bytes: its `descriptor-flags`, and whether it
;; is a folder, is a mount, is set to append, and lies in a read-only mount. Its streams keep it open after it is dropped.

(global $EBADF i32 (i32.const 8))
(global $EILSEQ i32 (i32.const 25))
(global $EISDIR i32 (i32.const 31))
(global $ENOMEM i32 (i32.const 48))
(global $ENOTDIR i32 (i32.const 54))
(global $ENOTSUP i32 (i32.const 58))
(global $EOVERFLOW i32 (i32.const 61))
(global $EPERM i32 (i32.const 63))
(global $EPIPE i32 (i32.const 64))

(func $descriptor (param $handle i32) (result i32) (call $record (local.get $handle) (global.get $DESCRIPTOR)))
(func $fd (param $record i32) (result i32) (i32.load offset=4 (local.get $record)))
(func $fd_of (param $handle i32) (result i32) (call $fd (call $descriptor (local.get $handle))))
(func $is_folder (param $record i32) (result i32) (i32.load8_u offset=9 (local.get $record)))

;; For a call that only a file takes. Preview 1 then refuses a folder as a bad descriptor.
(func $file_fd (param $record i32) (result i32)
  (select (i32.const -1) (call $fd (local.get $record)) (call $is_folder (local.get $record))))

;; The errno with which a write is refused before it is tried, or 0.
(func $write_refusal (param $record i32) (result i32)
  (select (global.get $EBADF) (i32.mul (global.get $EPERM) (i32.load8_u offset=12 (local.get $record)))
    (call $is_folder (local.get $record))))

(func $close_if_unused (param $record i32)
  (local $fd i32)
  (if (i32.load (local.get $record)) (then (return)))
  (local.set $fd (call $free (local.get $record)))
  (if (i32.eqz (i32.load8_u offset=10 (local.get $record))) (then (drop (call $fd_close (local.get $fd))))))

(func (export "[resource-drop]descriptor") (param $self i32)
  (i32.store16 (local.tee $self (call $descriptor (local.get $self))) (i32.const 0))
  (call $close_if_unused (local.get $self)))

(func $error_code (param $errno i32) (result i32) (i32.load8_u (i32.add (global.get $ERROR_CODES) (local.get $errno))))

;; Begins a `result<_, error-code>`, and says whether it is a success, whose value is then still to be written.
(func $give_result (param $errno i32) (param $to i32) (param $bytes i32) (param $align i32) (result i32)
  (call $give_case (local.get $to) (local.get $bytes) (local.get $align) (i32.ne (local.get $errno) (i32.const 0)))
  (if (local.get $errno)
    (then (i32.store8 $guest (i32.add (local.get $to) (local.get $align)) (call $error_code (local.get $errno)))))
  (i32.eqz (local.get $errno)))

(func $give_status (param $errno i32) (param $to i32)
  (drop (call $give_result (local.get $errno) (local.get $to) (i32.const 2) (i32.const 1))))

(func $give_byte (param $errno i32) (param $byte i32) (param $to i32)
  (if (call $give_result (local.get $errno) (local.get $to) (i32.const 2) (i32.const 1))
    (then (i32.store8 $guest offset=1 (local.get $to) (local.get $byte)))))

(func (export "wasi:filesystem/types#filesystem-error-code") (param $error i32) (param $to i32)
  (local.set $error (call $record (local.get $error) (global.get $ERROR)))
  (call $give_case (local.get $to) (i32.const 2) (i32.const 1) (i32.const 1))
  (i32.store8 $guest offset=1 (local.get $to) (call $error_code (i32.load offset=4 (local.get $error)))))

;; Gives an errno.
(func $set_appending (param $record i32) (param $appends i32) (result i32)
  (local $errno i32)
  (if (i32.eq (i32.load8_u offset=11 (local.get $record)) (local.get $appends)) (then (return (i32.const 0))))
  (if (i32.eqz (local.tee $errno (call $fd_fdstat_set_flags (call $fd (local.get $record)) (local.get $appends))))
    (then (i32.store8 offset=11 (local.get $record) (local.get $appends))))
  (local.get $errno))

;; Writes from the iovec, as $append does, and gives an errno.
(func $write_at (param $record i32) (param $offset i64) (result i32)
  (local $errno i32)
  (if (local.tee $errno (call $write_refusal (local.get $record))) (then (return (local.get $errno))))
  (if (local.tee $errno (call $set_appending (local.get $record) (i32.const 0))) (then (return (local.get $errno))))
  (call $fd_pwrite (call $fd (local.get $record)) (global.get $IOVEC) (i32.const 1) (local.get $offset) (global.get $COUNT)))

(func $append (param $record i32) (result i32)
  (local $errno i32)
  (if (local.tee $errno (call $set_appending (local.get $record) (i32.const 1))) (then (return (local.get $errno))))
  (call $fd_write (call $fd (local.get $record)) (global.get $IOVEC) (i32.const 1) (global.get $COUNT)))

(func $give_stream (param $self i32) (param $type i32) (param $flags i32) (param $offset i64) (param $to i32)
  (local.set $self (call $descriptor (local.get $self)))
  (if (call $give_result
        (select (i32.mul (global.get $EISDIR) (call $is_folder (local.get $self))) (call $write_refusal (local.get $self))
          (i32.eq (local.get $type) (global.get $INPUT_STREAM)))
        (local.get $to) (i32.const 8) (i32.const 4))
    (then
      (call $add_children (local.get $self) (i32.const 1))
      (i32.store $guest offset=4 (local.get $to)
        (call $new_handle (local.get $type) (i32.or (local.get $self) (local.get $flags)) (local.get $offset))))))
(func (export "wasi:filesystem/types#[method]descriptor.read-via-stream") (param $self i32) (param $offset i64) (param $to i32)
  (call $give_stream (local.get $self) (global.get $INPUT_STREAM) (i32.const 0) (local.get $offset) (local.get $to)))
(func (export "wasi:filesystem/types#[method]descriptor.write-via-stream") (param $self i32) (param $offset i64) (param $to i32)
  (call $give_stream (local.get $self) (global.get $OUTPUT_STREAM) (i32.const 0) (local.get $offset) (local.get $to)))
(func (export "wasi:filesystem/types#[method]descriptor.append-via-stream") (param $self i32) (param $to i32)
  (call $give_stream (local.get $self) (global.get $OUTPUT_STREAM) (global.get $APPENDS) (i64.const 0) (local.get $to)))

(func (export "wasi:filesystem/types#[method]descriptor.read") (param $self i32) (param $length i64) (param $offset i64) (param $to i32)
  (if (call $give_result
        (call $fd_pread (call $file_fd (call $descriptor (local.get $self)))
          (call $iovec (global.get $BUFFER) (call $within_buffer (local.get $length))) (i32.const 1) (local.get $offset) (global.get $COUNT))
        (local.get $to) (i32.const 16) (i32.const 4))
    (then
      (i32.store8 $guest offset=12 (local.get $to) (i32.eqz (i32.load (global.get $COUNT))))
      (call $give_bytes (i32.add (local.get $to) (i32.const 4)) (global.get $BUFFER) (i32.load (global.get $COUNT))))))

(func (export "wasi:filesystem/types#[method]descriptor.write")
  (param $self i32) (param $at i32) (param $length i32) (param $offset i64) (param $to i32)
  (local.set $self (call $descriptor (local.get $self)))
  (drop (call $iovec (call $bytes (local.get $at) (local.get $length)) (local.get $length)))
  (if (call $give_result (call $write_at (local.get $self) (local.get $offset)) (local.get $to) (i32.const 16) (i32.const 8))
    (then (i64.store $guest offset=8 (local.get $to) (i64.load32_u (global.get $COUNT))))))

(func (export "wasi:filesystem/types#[method]descriptor.advise")
  (param $self i32) (param $offset i64) (param $length i64) (param $advice i32) (param $to i32)
  (call $give_status
    (call $fd_advise (call $file_fd (call $descriptor (local.get $self))) (local.get $offset) (local.get $length)
      (call $case (local.get $advice) (i32.const 6)))
    (local.get $to)))

(func (export "wasi:filesystem/types#[method]descriptor.set-size") (param $self i32) (param $size i64) (param $to i32)
  (call $give_status (call $fd_filestat_set_size (call $file_fd (call $descriptor (local.get $self))) (local.get $size)) (local.get $to)))

;; Preview 1 cannot sync a folder.
(func (export "wasi:filesystem/types#[method]descriptor.sync") (param $self i32) (param $to i32)
  (call $give_status
    (if (result i32) (call $is_folder (call $descriptor (local.get $self)))
      (then (i32.const 0)) (else (call $fd_sync (call $fd_of (local.get $self)))))
    (local.get $to)))
(func (export "wasi:filesystem/types#[method]descriptor.sync-data") (param $self i32) (param $to i32)
  (call $give_status
    (if (result i32) (call $is_folder (call $descriptor (local.get $self)))
      (then (i32.const 0)) (else (call $fd_datasync (call $fd_of (local.get $self)))))
    (local.get $to)))

(func (export "wasi:filesystem/types#[method]descriptor.get-flags") (param $self i32) (param $to i32)
  (call $give_byte (i32.const 0) (i32.load8_u offset=8 (call $descriptor (local.get $self))) (local.get $to)))
