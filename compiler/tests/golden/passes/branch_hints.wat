(module
  (func $cold)
  ;; The test counts calls to this function, and none to the other.
  (func (param $a i32) (result i32)
    (if (local.get $a) (then (call $cold)))
    (if (i32.gt_u (local.get $a) (i32.const 9)) (then (local.set $a (i32.const 9))))
    (local.get $a)))
