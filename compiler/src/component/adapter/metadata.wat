;; wasi:filesystem: the types, sizes, times and identities of files.

;; Each hexadecimal digit is the `descriptor-type` for one of preview 1's, from the right.
(func $descriptor_type (param $filetype i32) (result i32)
  (i32.and (i32.shr_u (i32.const 0x57763210) (i32.shl (local.get $filetype) (i32.const 2))) (i32.const 0xf)))

;; These two leave a `filestat` as the result, and give an errno.
(func $stat (param $handle i32) (result i32) (call $fd_filestat_get (call $fd_of (local.get $handle)) (global.get $RESULT)))
(func $stat_at (param $handle i32) (param $flags i32) (param $at i32) (param $length i32) (result i32)
  (call $in_folder (local.get $handle)
    (call $path_filestat_get (call $fd_of (local.get $handle)) (i32.and (local.get $flags) (i32.const 1))
      (call $path_string (local.get $at) (local.get $length)) (global.get $RESULT))))

(func (export "wasi:filesystem/types#[method]descriptor.get-type") (param $self i32) (param $to i32)
  (call $give_byte (call $stat (local.get $self)) (call $descriptor_type (i32.load8_u offset=16 (global.get $RESULT))) (local.get $to)))

(func $give_time (param $to i32) (param $nanoseconds i64)
  (i32.store8 $guest (local.get $to) (i32.const 1))
  (call $give_datetime (i32.add (local.get $to) (i32.const 8)) (local.get $nanoseconds)))

(func $give_stat (param $errno i32) (param $to i32)
  (if (call $give_result (local.get $errno) (local.get $to) (i32.const 104) (i32.const 8))
    (then
      (i32.store8 $guest offset=8 (local.get $to) (call $descriptor_type (i32.load8_u offset=16 (global.get $RESULT))))
      (i64.store $guest offset=16 (local.get $to) (i64.load offset=24 (global.get $RESULT)))
      (i64.store $guest offset=24 (local.get $to) (i64.load offset=32 (global.get $RESULT)))
      (call $give_time (i32.add (local.get $to) (i32.const 32)) (i64.load offset=40 (global.get $RESULT)))
      (call $give_time (i32.add (local.get $to) (i32.const 56)) (i64.load offset=48 (global.get $RESULT)))
      (call $give_time (i32.add (local.get $to) (i32.const 80)) (i64.load offset=56 (global.get $RESULT))))))
(func (export "wasi:filesystem/types#[method]descriptor.stat") (param $self i32) (param $to i32)
  (call $give_stat (call $stat (local.get $self)) (local.get $to)))
(func (export "wasi:filesystem/types#[method]descriptor.stat-at")
  (param $self i32) (param $flags i32) (param $at i32) (param $length i32) (param $to i32)
  (call $give_stat (call $stat_at (local.get $self) (local.get $flags) (local.get $at) (local.get $length)) (local.get $to)))

;; C libraries take the lower half for the inode, so it stands for the device too.
(func $identity (result i64)
  (i64.xor (i64.rotl (i64.load (global.get $RESULT)) (i64.const 40)) (i64.load offset=8 (global.get $RESULT))))

(func $give_hash (param $errno i32) (param $to i32)
  (if (call $give_result (local.get $errno) (local.get $to) (i32.const 24) (i32.const 8))
    (then (call $give_pair (i32.add (local.get $to) (i32.const 8)) (call $identity) (i64.load (global.get $RESULT))))))
(func (export "wasi:filesystem/types#[method]descriptor.metadata-hash") (param $self i32) (param $to i32)
  (call $give_hash (call $stat (local.get $self)) (local.get $to)))
(func (export "wasi:filesystem/types#[method]descriptor.metadata-hash-at")
  (param $self i32) (param $flags i32) (param $at i32) (param $length i32) (param $to i32)
  (call $give_hash (call $stat_at (local.get $self) (local.get $flags) (local.get $at) (local.get $length)) (local.get $to)))

(func (export "wasi:filesystem/types#[method]descriptor.is-same-object") (param $self i32) (param $other i32) (result i32)
  (local $errno i32) (local $device i64) (local $inode i64)
  (local.set $errno (call $stat (local.get $self)))
  (local.set $device (i64.load (global.get $RESULT)))
  (local.set $inode (i64.load offset=8 (global.get $RESULT)))
  (i32.and (i32.eqz (i32.or (local.get $errno) (call $stat (local.get $other))))
    (i32.and (i64.eq (local.get $device) (i64.load (global.get $RESULT)))
      (i64.eq (local.get $inode) (i64.load offset=8 (global.get $RESULT))))))

;; A `new-timestamp` as preview 1's time and its flags, which are negative if the time is too late for it.
(func $new_time (param $case i32) (param $seconds i64) (param $nanoseconds i32) (result i64 i32)
  (if (i32.lt_u (call $case (local.get $case) (i32.const 3)) (i32.const 2))
    (then (return (i64.const 0) (i32.shl (local.get $case) (i32.const 1)))))
  (i64.add (i64.mul (local.get $seconds) (i64.const 1_000_000_000)) (i64.extend_i32_u (local.get $nanoseconds)))
  (select (i32.const 1) (i32.const -1) (i64.lt_u (local.get $seconds) (i64.const 18_446_744_069))))

;; The same for the times of access and of change.
(func $new_times (param i32 i64 i32 i32 i64 i32) (result i64 i64 i32)
  (local $flags i32)
  (call $new_time (local.get 0) (local.get 1) (local.get 2))
  (local.set $flags)
  (call $new_time (local.get 3) (local.get 4) (local.get 5))
  (i32.or (i32.shl (i32.const 2)) (local.get $flags)))

(func (export "wasi:filesystem/types#[method]descriptor.set-times") (param $self i32) (param i32 i64 i32 i32 i64 i32) (param $to i32)
  (local $flags i32)
  (call $fd_of (local.get $self))
  (call $new_times (local.get 1) (local.get 2) (local.get 3) (local.get 4) (local.get 5) (local.get 6))
  (if (i32.lt_s (local.tee $flags) (i32.const 0)) (then (return (call $give_status (global.get $EOVERFLOW) (local.get $to)))))
  (call $give_status (call $fd_filestat_set_times (local.get $flags)) (local.get $to)))

(func (export "wasi:filesystem/types#[method]descriptor.set-times-at")
  (param $self i32) (param $follows i32) (param $at i32) (param $length i32) (param i32 i64 i32 i32 i64 i32) (param $to i32)
  (local $flags i32)
  (local.get $self)
  (call $fd_of (local.get $self))
  (i32.and (local.get $follows) (i32.const 1))
  (call $path_string (local.get $at) (local.get $length))
  (call $new_times (local.get 4) (local.get 5) (local.get 6) (local.get 7) (local.get 8) (local.get 9))
  (if (i32.lt_s (local.tee $flags) (i32.const 0)) (then (return (call $give_status (global.get $EOVERFLOW) (local.get $to)))))
  (call $give_status (call $in_folder (call $path_filestat_set_times (local.get $flags))) (local.get $to)))
