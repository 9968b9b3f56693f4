(module
  ;; The product is only added to, and the root only compared. The sum is seen through `neg`.
  (func (param $a f64) (param $b f64) (result f64 i32)
    (f64.neg (f64.add (f64.mul (local.get $a) (local.get $b)) (local.get $b)))
    (f64.lt (f64.sqrt (local.get $a)) (local.get $b))))
