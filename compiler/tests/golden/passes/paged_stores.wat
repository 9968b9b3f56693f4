(module
  (memory 1)
  ;; The second store is known to be in bounds.
  (func (param $p i32)
    (i32.store8 offset=1 (local.get $p) (i32.const 1))
    (i32.store8 (local.get $p) (i32.const 2))))
