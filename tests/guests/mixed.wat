;; `mix` goes through every kind of place at which a lane can stop, with values of each type live
;; across it, and hashes all that it sees. Its parameter changes the paths that it takes.
(module
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (type $step (func (param i32 i64) (result i64 i32)))
  (memory (export "memory") 1)
  (table $steps 3 funcref)
  (table $spare 0 funcref)
  (elem (table $steps) (i32.const 0) func $swap $ackermann_step $parity_step)
  (elem $more func $parity_step $swap)
  (data $text "stopping and resuming")
  (global $hash (mut i64) (i64.const 7))

  (func $note (param i64)
    (global.set $hash (i64.add (i64.mul (global.get $hash) (i64.const 0x100000001b3)) (local.get 0))))

  (func $ackermann (param $m i32) (param $n i32) (result i32)
    (if (i32.eqz (local.get $m)) (then (return (i32.add (local.get $n) (i32.const 1)))))
    (call $ackermann (i32.sub (local.get $m) (i32.const 1))
      (if (result i32) (local.get $n)
        (then (call $ackermann (local.get $m) (i32.sub (local.get $n) (i32.const 1))))
        (else (i32.const 1)))))

  (func $even (param $n i32) (result i32)
    (if (result i32) (local.get $n)
      (then (i32.add (local.get $n) (call $odd (i32.sub (local.get $n) (i32.const 1)))))
      (else (i32.const 1))))
  (func $odd (param $n i32) (result i32)
    (if (result i32) (local.get $n)
      (then (i32.xor (call $even (i32.sub (local.get $n) (i32.const 1))) (local.get $n)))
      (else (i32.const 0))))

  (func $swap (type $step) (i64.extend_i32_u (local.get 0)) (i32.wrap_i64 (local.get 1)))
  (func $ackermann_step (type $step)
    (local.get 1) (call $ackermann (i32.const 2) (i32.and (local.get 0) (i32.const 3))))
  (func $parity_step (type $step)
    (i64.rotl (local.get 1) (i64.const 9)) (call $even (i32.and (local.get 0) (i32.const 7))))

  (func $nested (param $seed i32) (result f64) (local $i i32) (local $j i32) (local $k i32) (local $x f32) (local $sum f64)
    (loop $outer
      (local.set $x (f32.convert_i32_u (i32.add (local.get $i) (local.get $seed))))
      (local.set $j (i32.const 0))
      (loop $middle
        (local.set $k (i32.and (i32.add (local.get $seed) (local.get $j)) (i32.const 3)))
        ;; The sum waits on the operand stack, and the product is the loop's parameter.
        (local.get $sum)
        (f64.const 1)
        (loop $inner (param f64) (result f64)
          (f64.mul (f64.promote_f32 (f32.sqrt (local.get $x))))
          (br_if $inner (i32.ge_s (local.tee $k (i32.sub (local.get $k) (i32.const 1))) (i32.const 0))))
        (local.set $sum (f64.add))
        (br_if $middle (i32.lt_u (local.tee $j (i32.add (local.get $j) (i32.const 1))) (i32.const 3))))
      (br_if $outer (i32.lt_u (local.tee $i (i32.add (local.get $i) (i32.const 1))) (i32.const 3))))
    (local.get $sum))

  (func $bulk (param $seed i32) (local $at i32)
    (call $note (i64.extend_i32_s (memory.grow (i32.mul (i32.and (local.get $seed) (i32.const 1)) (i32.const 4)))))
    (memory.fill (i32.const 101) (local.get $seed) (i32.const 9000))
    (memory.init $text (i32.add (i32.const 4090) (local.get $seed)) (i32.const 0) (i32.const 21))
    (memory.copy (i32.const 1003) (i32.const 100) (i32.const 10000))
    (memory.copy (i32.const 99) (i32.const 2001) (i32.const 9001))
    (memory.copy (i32.const 3100) (i32.const 3090) (i32.const 33))
    (loop $words
      (call $note (i64.load offset=3001 (local.get $at)))
      (br_if $words (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 8))) (i32.const 200))))
    (drop (table.grow $spare (ref.func $swap) (i32.const 2500)))
    (table.init $spare $more (i32.const 1023) (i32.const 0) (i32.const 2))
    (table.copy $spare $spare (i32.const 1) (i32.const 0) (i32.const 2400))
    (table.set $steps (i32.const 0) (table.get $spare (i32.const 1024))))

  (func $print (param $byte i32)
    (i32.store8 (i32.const 16) (i32.add (i32.const 97) (i32.rem_u (local.get $byte) (i32.const 26))))
    (i64.store (i32.const 0) (i64.const 0x100000010))
    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8))))

  (func (export "mix") (param $seed i32) (result i64 f64) (local $round i32) (local $small i32) (local $wide i64)
    (local.set $small (local.get $seed))
    (loop $rounds
      (block $called
        (block $plain
          (block $bulk
            (br_table $plain $bulk $plain $called (local.get $round)))
          (call $bulk (local.get $seed)))
        (call $print (local.get $small)))
      (call_indirect $steps (type $step) (local.get $small) (global.get $hash)
        (i32.rem_u (i32.add (local.get $round) (local.get $seed)) (i32.const 3)))
      (local.set $small)
      (call $note (local.tee $wide (i64.add (local.get $wide))))
      (br_if $rounds (i32.lt_u (local.tee $round (i32.add (local.get $round) (i32.const 1))) (i32.const 6))))
    (global.get $hash)
    (call $nested (local.get $seed))))
