(module
  (memory 1)
  ;; Its iterations are counted in each round.
  (func (param $to i32) (param $from i32) (param $end i32)
    (loop
      (i32.store (local.get $to) (i32.load8_u offset=1 (local.get $from)))
      (local.set $to (i32.sub (local.get $to) (i32.const 4)))
      (br_if 0 (i32.lt_u (local.tee $from (i32.add (local.get $from) (i32.const 2))) (local.get $end)))))
  ;; It always has 8 iterations, and its test is in the middle.
  (func (param $array i32) (result i64) (local $i i32) (local $sum i64)
    (local.set $i (i32.const 0))
    (block
      (loop
        (local.set $sum (i64.add (local.get $sum) (i64.load (i32.add (local.get $array) (local.get $i)))))
        (br_if 1 (i32.eq (local.get $i) (i32.const 56)))
        (local.set $i (i32.add (local.get $i) (i32.const 8)))
        (br 0)))
    (local.get $sum)))
