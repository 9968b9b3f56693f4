;; Greets from each job. It needs no compiler: gpuwasm run hello.wat --lanes 16
(module
  (import "wasi_snapshot_preview1" "environ_sizes_get" (func $environ_sizes (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "environ_get" (func $environ (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1)
  ;; 0: three iovecs, for the greeting, the index and a newline. The index starts out as "0".
  (data (i32.const 0) "\40\00\00\00\0f\00\00\00" "\4f\00\00\00\01\00\00\00" "\50\00\00\00\01\00\00\00")
  (data (i32.const 64) "Hello from job 0\n")
  (data (i32.const 96) "GPUWASM_INDEX=")

  (func $length (param $text i32) (result i32) (local $length i32)
    (loop $next
      (if (i32.load8_u (i32.add (local.get $text) (local.get $length)))
        (then
          (local.set $length (i32.add (local.get $length) (i32.const 1)))
          (br $next))))
    (local.get $length))

  ;; Compares the name's 14 bytes as two words that overlap.
  (func $is_index (param $variable i32) (result i32)
    (i32.and
      (i64.eq (i64.load (local.get $variable)) (i64.load (i32.const 96)))
      (i64.eq (i64.load offset=6 (local.get $variable)) (i64.load (i32.const 102)))))

  (func (export "_start") (local $pointer i32) (local $value i32) (local $written i32) (local $iovec i32)
    ;; 32: how many variables there are. 128: pointers to them, and then their text.
    (drop (call $environ_sizes (i32.const 32) (i32.const 36)))
    (local.set $pointer (i32.add (i32.const 128) (i32.shl (i32.load (i32.const 32)) (i32.const 2))))
    (drop (call $environ (i32.const 128) (local.get $pointer)))
    (block $searched
      (loop $variables
        (br_if $searched (i32.eq (local.get $pointer) (i32.const 128)))
        (local.set $pointer (i32.sub (local.get $pointer) (i32.const 4)))
        (br_if $variables (i32.eqz (call $is_index (i32.load (local.get $pointer))))))
      (local.set $value (i32.add (i32.load (local.get $pointer)) (i32.const 14)))
      (i32.store (i32.const 8) (local.get $value))
      (i32.store (i32.const 12) (call $length (local.get $value))))
    ;; A host may write only the first of the buffers, so go on from those that are left.
    (loop $rest
      (if (call $write (i32.const 1) (local.get $iovec)
            (i32.sub (i32.const 3) (i32.shr_u (local.get $iovec) (i32.const 3))) (i32.const 32))
        (then (return)))
      (local.set $written (i32.load (i32.const 32)))
      (loop $skip
        (local.set $written (i32.sub (local.get $written) (i32.load offset=4 (local.get $iovec))))
        (local.set $iovec (i32.add (local.get $iovec) (i32.const 8)))
        (br_if $skip (i32.gt_s (local.get $written) (i32.const 0))))
      (br_if $rest (i32.lt_u (local.get $iovec) (i32.const 24))))))
