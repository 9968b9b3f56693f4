(module
  (memory 1)
  (func (param $p i32) (param $q i32)
    (if (local.get $q)
      (then (i32.store offset=8 (local.get $p) (i32.const 1)))
      (else (i32.store offset=4 (local.get $p) (i32.const 2))))
    ;; Both arms have reached this far, and only one further.
    (i32.store offset=4 (local.get $p) (i32.load offset=1024 (i32.and (local.get $q) (i32.const 0xfc))))
    (i32.store offset=8 (local.get $p) (i32.const 3))))
