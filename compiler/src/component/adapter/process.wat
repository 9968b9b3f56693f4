;; wasi:cli, wasi:random, and the calls of wasi:sockets that need no socket.

;; Also for the result of `run`.
(func (export "wasi:cli/exit#exit") (param $status i32) (call $proc_exit (call $case (local.get $status) (i32.const 2))))
(func (export "wasi:cli/exit#exit-with-code") (param $code i32) (call $proc_exit (i32.and (local.get $code) (i32.const 0xff))))

(func (export "wasi:cli/stdin#get-stdin") (result i32) (call $new_handle (global.get $INPUT_STREAM) (i32.const 0) (i64.const 0)))
(func (export "wasi:cli/stdout#get-stdout") (result i32) (call $new_handle (global.get $OUTPUT_STREAM) (i32.const 4) (i64.const 0)))
(func (export "wasi:cli/stderr#get-stderr") (result i32) (call $new_handle (global.get $OUTPUT_STREAM) (i32.const 8) (i64.const 0)))

(func $give_terminal (param $fd i32) (param $type i32) (param $to i32)
  (local $is_terminal i32)
  (drop (call $fd_fdstat_get (local.get $fd) (global.get $RESULT)))
  (local.set $is_terminal (i32.eq (i32.load8_u (global.get $RESULT)) (i32.const 2)))
  (call $give_case (local.get $to) (i32.const 8) (i32.const 4) (local.get $is_terminal))
  (if (local.get $is_terminal)
    (then (i32.store $guest offset=4 (local.get $to) (call $new_handle (local.get $type) (i32.const 0) (i64.const 0))))))
(func (export "wasi:cli/terminal-stdin#get-terminal-stdin") (param $to i32)
  (call $give_terminal (i32.const 0) (global.get $TERMINAL_INPUT) (local.get $to)))
(func (export "wasi:cli/terminal-stdout#get-terminal-stdout") (param $to i32)
  (call $give_terminal (i32.const 1) (global.get $TERMINAL_OUTPUT) (local.get $to)))
(func (export "wasi:cli/terminal-stderr#get-terminal-stderr") (param $to i32)
  (call $give_terminal (i32.const 2) (global.get $TERMINAL_OUTPUT) (local.get $to)))
(func (export "[resource-drop]terminal-input") (param $self i32) (drop (call $drop (local.get $self) (global.get $TERMINAL_INPUT))))
(func (export "[resource-drop]terminal-output") (param $self i32) (drop (call $drop (local.get $self) (global.get $TERMINAL_OUTPUT))))

(func (export "wasi:cli/environment#initial-cwd") (param $to i32)
  (call $give_case (local.get $to) (i32.const 12) (i32.const 4) (i32.const 0)))
(func (export "wasi:cli/environment#get-arguments") (param $to i32)
  (drop (call $args_sizes_get (global.get $RESULT) (global.get $COUNT)))
  (call $give_strings (local.get $to) (i32.const 0)))
(func (export "wasi:cli/environment#get-environment") (param $to i32)
  (drop (call $environ_sizes_get (global.get $RESULT) (global.get $COUNT)))
  (call $give_strings (local.get $to) (i32.const 1)))

;; Follows the call for their sizes. Strings that are too long for the buffer pass through memory of the guest's.
(func $give_strings (param $to i32) (param $are_variables i32)
  (local $count i32) (local $bytes i32) (local $is_large i32) (local $at i32) (local $pointers i32) (local $text i32)
  (local.set $count (i32.load (global.get $RESULT)))
  (local.set $bytes (i32.add (i32.shl (local.get $count) (i32.const 2)) (i32.load (global.get $COUNT))))
  (call $check (local.get $to) (i64.const 8) (i32.const 4))
  (if (local.tee $is_large (i32.gt_u (local.get $bytes) (global.get $BUFFER_BYTES)))
    (then (local.set $pointers
      (i32.add (local.tee $at (call $new_list (local.get $to) (local.get $bytes) (i32.const 1) (i32.const 4))) (call $base))))
    (else (local.set $pointers (local.tee $at (global.get $BUFFER)))))
  (local.set $text (i32.add (local.get $pointers) (i32.shl (local.get $count) (i32.const 2))))
  (local.set $at (i32.add (local.get $at) (i32.shl (local.get $count) (i32.const 2))))
  (if (local.get $count)
    (then (drop (if (result i32) (local.get $are_variables)
      (then (call $environ_get (local.get $pointers) (local.get $text)))
      (else (call $args_get (local.get $pointers) (local.get $text)))))))
  (local.set $to
    (call $new_list (local.get $to) (local.get $count) (i32.shl (i32.const 8) (local.get $are_variables)) (i32.const 4)))
  (loop $next
    (if (i32.eqz (local.get $count)) (then (return)))
    (if (local.get $are_variables)
      (then
        (local.set $at (call $give_until (local.get $to) (local.get $at) (i32.const 0x3d) (local.get $is_large)))
        (local.set $to (i32.add (local.get $to) (i32.const 8)))))
    (local.set $at (call $give_until (local.get $to) (local.get $at) (i32.const 0) (local.get $is_large)))
    (local.set $to (i32.add (local.get $to) (i32.const 8)))
    (local.set $count (i32.sub (local.get $count) (i32.const 1)))
    (br $next)))

;; Gives the guest the string that ends at this byte, and gives the address after that.
(func $give_until (param $to i32) (param $from i32) (param $last i32) (param $is_guests i32) (result i32)
  (local $end i32) (local $length i32)
  (local.set $end (local.get $from))
  (loop $next
    (if (result i32) (local.get $is_guests) (then (i32.load8_u $guest (local.get $end))) (else (i32.load8_u (local.get $end))))
    (local.set $end (i32.add (local.get $end) (i32.const 1)))
    (br_if $next (i32.ne (local.get $last))))
  (local.set $length (i32.sub (i32.sub (local.get $end) (local.get $from)) (i32.const 1)))
  (call $give_string (local.get $to) (local.get $from) (local.get $length) (local.get $is_guests))
  (local.get $end))

(func $random (export "wasi:random/random#get-random-u64") (export "wasi:random/insecure#get-insecure-random-u64") (result i64)
  (drop (call $random_get (global.get $RESULT) (i32.const 8)))
  (i64.load (global.get $RESULT)))

(func (export "wasi:random/random#get-random-bytes") (export "wasi:random/insecure#get-insecure-random-bytes")
  (param $length i64) (param $to i32)
  (local $count i32)
  (call $check_length (local.get $length) (i64.const 0x400_0000))
  (call $check (local.get $to) (i64.const 8) (i32.const 4))
  (local.set $count (i32.wrap_i64 (local.get $length)))
  (drop (call $random_get
    (i32.add (call $new_list (local.get $to) (local.get $count) (i32.const 1) (i32.const 1)) (call $base)) (local.get $count))))

(func (export "wasi:random/insecure-seed#insecure-seed") (param $to i32)
  (drop (call $random_get (global.get $RESULT) (i32.const 16)))
  (call $give_pair (local.get $to) (i64.load (global.get $RESULT)) (i64.load offset=8 (global.get $RESULT))))

(func (export "wasi:sockets/instance-network#instance-network") (result i32)
  (call $new_handle (global.get $NETWORK) (i32.const 0) (i64.const 0)))
(func (export "[resource-drop]network") (param $self i32) (drop (call $drop (local.get $self) (global.get $NETWORK))))

(global $ACCESS_DENIED i32 (i32.const 1))
(global $PERMANENT_RESOLVER_FAILURE i32 (i32.const 20))

(func $deny (param $to i32) (param $code i32)
  (call $give_case (local.get $to) (i32.const 8) (i32.const 4) (i32.const 1))
  (i32.store8 $guest offset=4 (local.get $to) (local.get $code)))

(func (export "wasi:sockets/tcp-create-socket#create-tcp-socket") (export "wasi:sockets/udp-create-socket#create-udp-socket")
  (param $family i32) (param $to i32)
  (drop (call $case (local.get $family) (i32.const 2)))
  (call $deny (local.get $to) (global.get $ACCESS_DENIED)))

(func (export "wasi:sockets/ip-name-lookup#resolve-addresses") (param $network i32) (param $at i32) (param $length i32) (param $to i32)
  (drop (call $record (local.get $network) (global.get $NETWORK)))
  (drop (call $check_string (local.get $at) (local.get $length) (global.get $UTF8)))
  (call $deny (local.get $to) (global.get $PERMANENT_RESOLVER_FAILURE)))
