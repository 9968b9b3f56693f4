;; wasi:io/poll and wasi:clocks.
;;
;; A pollable's value is its stream's record, or 0 for a timer, whose position is its deadline. Only stdin and timers
;; are ever not ready.

(global $REALTIME i32 (i32.const 0))
(global $MONOTONIC i32 (i32.const 1))
(global $NEVER i64 (i64.const -1))

(func $now (param $clock i32) (result i64)
  (drop (call $clock_time_get (local.get $clock) (i64.const 1) (global.get $RESULT)))
  (i64.load (global.get $RESULT)))

(func $resolution (param $clock i32) (result i64)
  (drop (call $clock_res_get (local.get $clock) (global.get $RESULT)))
  (i64.load (global.get $RESULT)))

(func (export "wasi:clocks/monotonic-clock#now") (result i64) (call $now (global.get $MONOTONIC)))
(func (export "wasi:clocks/monotonic-clock#resolution") (result i64) (call $resolution (global.get $MONOTONIC)))
(func (export "wasi:clocks/wall-clock#now") (param $to i32)
  (call $give_datetime (local.get $to) (call $now (global.get $REALTIME))))
(func (export "wasi:clocks/wall-clock#resolution") (param $to i32)
  (call $give_datetime (local.get $to) (call $resolution (global.get $REALTIME))))

(func $timer (export "wasi:clocks/monotonic-clock#subscribe-instant") (param $deadline i64) (result i32)
  (call $new_handle (global.get $POLLABLE) (i32.const 0) (local.get $deadline)))

(func (export "wasi:clocks/monotonic-clock#subscribe-duration") (param $duration i64) (result i32)
  (local $deadline i64)
  (local.set $deadline (i64.add (call $now (global.get $MONOTONIC)) (local.get $duration)))
  (call $timer (select (global.get $NEVER) (local.get $deadline) (i64.lt_u (local.get $deadline) (local.get $duration)))))

(func $subscribe (param $stream i32) (result i32)
  (call $add_children (local.get $stream) (i32.const 1))
  (call $new_handle (global.get $POLLABLE) (local.get $stream) (i64.const 0)))
(func (export "wasi:io/streams#[method]input-stream.subscribe") (param $self i32) (result i32)
  (call $subscribe (call $input (local.get $self))))
(func (export "wasi:io/streams#[method]output-stream.subscribe") (param $self i32) (result i32)
  (call $subscribe (call $output (local.get $self))))

(func (export "[resource-drop]pollable") (param $self i32)
  (local $stream i32)
  (if (local.tee $stream (call $drop (local.get $self) (global.get $POLLABLE)))
    (then (call $add_children (local.get $stream) (i32.const -1)))))

(func $pollable (param $handle i32) (result i32) (call $record (local.get $handle) (global.get $POLLABLE)))
(func $is_timer (param $pollable i32) (result i32) (i32.eqz (i32.load offset=4 (local.get $pollable))))

;; Only an open stdin has the value 0.
(func $is_stdin (param $pollable i32) (result i32)
  (if (result i32) (call $is_timer (local.get $pollable))
    (then (i32.const 0))
    (else (i32.eqz (i32.load offset=4 (i32.load offset=4 (local.get $pollable)))))))

;; Waits for the deadline, or if it `listens` for stdin too. It says whether stdin is ready.
(func $wait (param $deadline i64) (param $listens i32) (result i32)
  (local $has_timer i32)
  (local.set $has_timer (i32.or (i64.ne (local.get $deadline) (global.get $NEVER)) (i32.eqz (local.get $listens))))
  ;; The first subscription reads descriptor 0, and the second has an absolute time.
  (i32.store8 offset=8 (global.get $SUBSCRIPTIONS) (i32.const 1))
  (i32.store offset=64 (global.get $SUBSCRIPTIONS) (global.get $MONOTONIC))
  (i64.store offset=72 (global.get $SUBSCRIPTIONS) (local.get $deadline))
  (i32.store16 offset=88 (global.get $SUBSCRIPTIONS) (i32.const 1))
  (drop (call $poll_oneoff
    (i32.add (global.get $SUBSCRIPTIONS) (select (i32.const 0) (i32.const 48) (local.get $listens)))
    (global.get $RESULT) (i32.add (local.get $listens) (local.get $has_timer)) (global.get $COUNT)))
  (i32.eq (i32.load8_u offset=10 (global.get $RESULT)) (i32.const 1)))

(func $is_ready (param $pollable i32) (param $now i64) (param $has_input i32) (result i32)
  (select (local.get $has_input) (i64.le_u (i64.load offset=8 (local.get $pollable)) (local.get $now))
    (call $is_stdin (local.get $pollable))))

(func (export "wasi:io/poll#[method]pollable.ready") (param $self i32) (result i32)
  (local.set $self (call $pollable (local.get $self)))
  (call $is_ready (local.get $self)
    (if (result i64) (call $is_timer (local.get $self)) (then (call $now (global.get $MONOTONIC))) (else (i64.const 0)))
    (if (result i32) (call $is_stdin (local.get $self)) (then (call $wait (i64.const 0) (i32.const 1))) (else (i32.const 0)))))

;; A wait for stdin alone is left to the read that follows, which the device can answer by itself.
(func (export "wasi:io/poll#[method]pollable.block") (param $self i32)
  (if (call $is_timer (local.tee $self (call $pollable (local.get $self))))
    (then (drop (call $wait (i64.load offset=8 (local.get $self)) (i32.const 0))))))

(func $listed_pollable (param $list i32) (param $index i32) (result i32)
  (call $pollable (i32.load $guest (i32.add (local.get $list) (i32.shl (local.get $index) (i32.const 2))))))

(func (export "wasi:io/poll#poll") (param $list i32) (param $count i32) (param $to i32)
  (local $index i32) (local $pollable i32) (local $deadline i64) (local $listens i32) (local $has_timer i32)
  (local $now i64) (local $has_input i32) (local $ready i32)
  (call $check (local.get $list) (i64.shl (i64.extend_i32_u (local.get $count)) (i64.const 2)) (i32.const 4))
  ;; It may be neither empty nor longer than the buffer has room for.
  (call $check_length (i64.extend_i32_u (i32.sub (local.get $count) (i32.const 1))) (i64.const 16383))
  (local.set $deadline (global.get $NEVER))
  (loop $next
    (local.set $pollable (call $listed_pollable (local.get $list) (local.get $index)))
    (local.set $has_timer (i32.or (local.get $has_timer) (call $is_timer (local.get $pollable))))
    (if (call $is_stdin (local.get $pollable))
      (then (local.set $listens (i32.const 1)))
      (else (if (i64.lt_u (i64.load offset=8 (local.get $pollable)) (local.get $deadline))
        (then (local.set $deadline (i64.load offset=8 (local.get $pollable)))))))
    (br_if $next (i32.lt_u (local.tee $index (i32.add (local.get $index) (i32.const 1))) (local.get $count))))
  (local.set $has_input
    (if (result i32) (i32.or (local.get $has_timer) (i32.and (local.get $listens) (i64.eqz (local.get $deadline))))
      (then (call $wait (local.get $deadline) (local.get $listens)))
      (else (i32.const 1))))
  (if (local.get $has_timer) (then (local.set $now (call $now (global.get $MONOTONIC)))))
  (local.set $index (i32.const 0))
  (loop $next
    (i32.store (i32.add (global.get $BUFFER) (i32.shl (local.get $ready) (i32.const 2))) (local.get $index))
    (local.set $ready (i32.add (local.get $ready)
      (call $is_ready (call $listed_pollable (local.get $list) (local.get $index)) (local.get $now) (local.get $has_input))))
    (br_if $next (i32.lt_u (local.tee $index (i32.add (local.get $index) (i32.const 1))) (local.get $count))))
  (call $check (local.get $to) (i64.const 8) (i32.const 4))
  (memory.copy $guest $own (call $new_list (local.get $to) (local.get $ready) (i32.const 4) (i32.const 4))
    (global.get $BUFFER) (i32.shl (local.get $ready) (i32.const 2))))
