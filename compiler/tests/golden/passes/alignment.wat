(module
  (memory 1)
  ;; One guess serves all of a record's fields. It is tested again where a lane comes back.
  (func (param $record i32) (param $unhinted i32)
    (i32.store offset=4 (local.get $record) (i32.load align=1 (local.get $unhinted)))
    (loop
      (i32.store8 (i32.add (local.get $record) (i32.const 9)) (i32.const 1))
      (i64.store offset=16 (local.get $record) (i64.load offset=1024 (i32.shl (local.get $unhinted) (i32.const 3))))
      (br_if 0 (i32.load (local.get $record))))))
