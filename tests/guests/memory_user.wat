;; Takes the host's memory in each way that a guest can.
(module
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 2)
  ;; An iovec of the second page, and a subscription to the monotonic clock.
  (data (i32.const 0) "\00\00\01\00\00\00\01\00")
  (data (i32.const 80) "\01")

  (func $sleep (param $milliseconds i32)
    (i64.store (i32.const 88) (i64.mul (i64.extend_i32_u (local.get $milliseconds)) (i64.const 1000000)))
    (drop (call $poll (i32.const 64) (i32.const 128) (i32.const 1) (i32.const 8))))

  ;; Grows a MiB at a time and marks each block, sleeps, and then counts the MiB that kept their marks.
  (func (export "fill") (param $mebibytes i32) (param $milliseconds i32) (param $mark i32) (result i32)
    (local $at i32) (local $kept i32)
    (local.set $at (i32.const 0x20000))
    (block $full (loop $grow
      (br_if $full (i32.lt_s (local.tee $mebibytes (i32.sub (local.get $mebibytes) (i32.const 1))) (i32.const 0)))
      (drop (memory.grow (i32.const 16)))
      (loop $block
        (i32.store (local.get $at) (local.get $mark))
        (local.set $at (i32.add (local.get $at) (i32.const 4096)))
        (br_if $block (i32.lt_u (local.get $at) (i32.shl (memory.size) (i32.const 16)))))
      (br $grow)))
    (call $sleep (local.get $milliseconds))
    (block $counted (loop $block
      (br_if $counted (i32.lt_u (local.tee $at (i32.sub (local.get $at) (i32.const 4096))) (i32.const 0x20000)))
      (local.set $kept (i32.add (local.get $kept) (i32.eq (i32.load (local.get $at)) (local.get $mark))))
      (br $block)))
    (i32.shr_u (local.get $kept) (i32.const 8)))

  ;; Prints as `print` does, in one call whose iovecs all name the same page.
  (func (export "print at once") (param $pages i32) (param $milliseconds i32) (param $byte i32) (local $at i32)
    (memory.fill (i32.const 0x10000) (local.get $byte) (i32.const 0x10000))
    (loop $iovec
      (i64.store offset=256 (i32.shl (local.get $at) (i32.const 3)) (i64.load (i32.const 0)))
      (br_if $iovec (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 1))) (local.get $pages))))
    (drop (call $write (i32.const 1) (i32.const 256) (local.get $pages) (i32.const 8))))

  ;; Writes a byte to stdout and one to stderr, so many times.
  (func (export "alternate") (param $times i32)
    (i32.store (i32.const 4) (i32.const 1))
    (loop $again
      (i32.store8 (i32.const 0x10000) (local.get $times))
      (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))
      (drop (call $write (i32.const 2) (i32.const 0) (i32.const 1) (i32.const 8)))
      (br_if $again (local.tee $times (i32.sub (local.get $times) (i32.const 1))))))

  ;; Prints pages of one byte, and then sleeps.
  (func (export "print") (param $pages i32) (param $milliseconds i32) (param $byte i32)
    (memory.fill (i32.const 0x10000) (local.get $byte) (i32.const 0x10000))
    (block $done (loop $page
      (br_if $done (i32.lt_s (local.tee $pages (i32.sub (local.get $pages) (i32.const 1))) (i32.const 0)))
      (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))
      (br $page)))
    (call $sleep (local.get $milliseconds))))
