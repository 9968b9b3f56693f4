(module
  (memory 1)
  ;; The last store is behind a branch and far off, so it stays by itself.
  (func (param $p i32) (param $q i32)
    (i32.store (local.get $p) (i32.load (i32.sub (local.get $p) (i32.const 8))))
    (i32.store offset=4 (local.get $p) (local.get $q))
    (i32.store offset=8 (local.get $p) (local.get $q))
    (br_if 0 (local.get $q))
    (i32.store offset=1000 (local.get $p) (local.get $q))))
