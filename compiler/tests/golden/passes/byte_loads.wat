(module
  (memory 1)
  (func (param $p i32) (result i32 i32 i32 i32)
    (i32.load8_u (local.get $p))
    (i32.load8_s offset=1 (local.get $p))
    (i32.load8_u offset=3 (local.get $p))
    (i32.load8_u offset=4 (local.get $p))))
