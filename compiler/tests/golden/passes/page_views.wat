(module
  (memory 1)
  (func (param $to i32) (param $other i32) (result i64) (local $first i64)
    (local.set $first (i64.load (local.get $to)))
    (i64.store offset=8 (local.get $to) (i64.load8_u (local.get $other)))
    (local.get $first)))
