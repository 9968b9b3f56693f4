;; Nested loops with their resume hops, bounds checks, fused instructions, and canonical NaNs.
(module
  (memory 1)
  (func (param $row i32) (param $rows i32) (local $at i32) (local $sum f64)
    (loop $outer
      (local.set $at (i32.const 0))
      (loop $inner
        (local.set $sum (f64.add (local.get $sum)
          (f64.mul (f64.load (i32.add (local.get $row) (local.get $at))) (f64.load (i32.const 8)))))
        (br_if $inner (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 8))) (i32.const 64))))
      (f64.store offset=8 (local.get $row) (local.get $sum))
      (i32.store (local.get $row) (i32.const 0))
      (local.set $row (i32.add (local.get $row) (i32.const 64)))
      (br_if $outer (local.tee $rows (i32.sub (local.get $rows) (i32.const 1)))))))
