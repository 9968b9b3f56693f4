;; Lets the bits of arithmetic on a NaN be seen in each way there is. The last but one result is the
;; NaN itself, which must keep its bits.
(module
  (memory 1)
  (global $global (mut f32) (f32.const 0))
  (func $bits (param f32) (result i32) (i32.reinterpret_f32 (local.get 0)))
  (func $sum (param i32) (result f32) (f32.add (f32.reinterpret_i32 (local.get 0)) (f32.const 1)))
  (func (export "seen") (param $a i32) (result i32 i32 i32 i32 i32 i32 i32 i32 i64)
    (local $x f32) (local $y f32) (local $round i32)
    (local.set $x (f32.reinterpret_i32 (local.get $a)))
    (f32.store (i32.const 0) (f32.add (local.get $x) (f32.const 1)))
    (i32.load (i32.const 0))
    (call $bits (f32.mul (local.get $x) (f32.const 1)))
    (call $bits (call $sum (local.get $a)))
    (global.set $global (f32.sub (local.get $x) (f32.const 0)))
    (i32.reinterpret_f32 (global.get $global))
    (i32.reinterpret_f32 (f32.neg (f32.div (local.get $x) (f32.const 1))))
    (i32.reinterpret_f32 (f32.copysign (f32.const 1) (f32.sqrt (local.get $x))))
    ;; A NaN from the first round is seen in the second.
    (loop $again
      (f32.store (i32.const 4) (local.get $y))
      (local.set $y (select (f32.max (local.get $x) (f32.const 1)) (f32.const 0) (local.get $a)))
      (br_if $again (i32.lt_u (local.tee $round (i32.add (local.get $round) (i32.const 1))) (i32.const 2))))
    (i32.load (i32.const 4))
    (i32.reinterpret_f32 (select (local.get $x) (local.get $y) (local.get $a)))
    (i64.reinterpret_f64 (f64.promote_f32 (local.get $x)))))
