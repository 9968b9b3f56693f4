;; The one module that the tests of debugging compile. Each export is a job for --invoke.
(module
  (import "gpuwasm" "index" (func $index (result i32)))
  (import "gpuwasm" "count" (func $count (result i32)))
  (import "gpuwasm" "sync" (func $sync))
  (import "gpuwasm" "sync_count" (func $sync_count (param i32) (result i32)))
  (import "gpuwasm" "sync_and" (func $sync_and (param i32) (result i32)))
  (import "gpuwasm" "sync_or" (func $sync_or (param i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $fd_write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $proc_exit (param i32)))
  (memory (export "memory") 1)
  (data (i32.const 0) "\10\00\00\00\01\00\00\00")
  (data (i32.const 16) ".")
  (table funcref (elem $middle))

  (func $divide (param $by i32) (result i32) (i32.div_u (i32.const 60) (local.get $by)))
  (func $middle (param $by i32) (result i32) (local $twice i64) (local $half f64)
    (local.set $twice (i64.extend_i32_u (i32.shl (local.get $by) (i32.const 1))))
    (local.set $half (f64.const 0.5))
    (call $divide (i32.sub (local.get $by) (i32.const 7))))
  (func $descend (export "descend") (param $depth i32) (param $by i32) (result i32)
    (if (result i32) (local.get $depth)
      (then (i32.add (call $descend (i32.sub (local.get $depth) (i32.const 1)) (local.get $by)) (i32.const 1)))
      (else (call_indirect (param i32) (result i32) (local.get $by) (i32.const 0)))))

  ;; Every third job exits first. The others vote, job i for as many rounds as it is odd, plus one.
  (func (export "vote") (result i32 i32 i32 i32 i32 i32)
    (if (i32.eqz (i32.rem_u (call $index) (i32.const 3))) (then (call $proc_exit (i32.const 0))))
    (call $sync)
    (call $index)
    (call $count)
    (call $sync_count (i32.and (call $index) (i32.const 1)))
    (call $sync_and (i32.lt_u (call $index) (i32.const 50)))
    (call $sync_or (i32.eq (call $index) (i32.const 41)))
    (if (result i32) (i32.and (call $index) (i32.const 1))
      (then (call $sync_count (i32.const -1)))
      (else (i32.const -1))))

  ;; The job `bad` traps between two barriers, and the next one spins there.
  (func (export "fail") (param $bad i32) (result i32)
    (call $sync)
    (if (i32.eq (call $index) (local.get $bad)) (then unreachable))
    (loop $spin (br_if $spin (i32.eq (call $index) (i32.add (local.get $bad) (i32.const 1)))))
    (call $sync_count (i32.const 1)))

  (func $light (param $n i32) (result i32) (local $sum i32)
    (loop $again
      (local.set $sum (i32.xor (i32.mul (local.get $sum) (i32.const 31)) (local.get $n)))
      (br_if $again (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
    (local.get $sum))
  (func $heavy (param $n i32) (result i32) (local $sum i32)
    (loop $again
      (local.set $sum (i32.xor (i32.mul (local.get $sum) (i32.const 31)) (local.get $n)))
      (br_if $again (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
    (local.get $sum))
  ;; Every job does n in $light, and every other one does 6n in $heavy. Each writes three dots.
  (func $work (export "work") (param $n i32) (result i32) (local $dots i32)
    (if (i32.and (call $index) (i32.const 1))
      (then (i32.store (i32.const 32) (call $heavy (i32.mul (local.get $n) (i32.const 6))))))
    (loop $again
      (drop (call $fd_write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))
      (br_if $again (i32.ne (local.tee $dots (i32.add (local.get $dots) (i32.const 1))) (i32.const 3))))
    (call $light (local.get $n))))
