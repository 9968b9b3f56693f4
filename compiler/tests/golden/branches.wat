;; Branches that carry values, a stale local, dead code, and bulk memory.
(module
  (memory 1)
  (func (param $x i32) (result i32)
    (local.get $x)
    (block $a (result i32)
      (block $b (result i32)
        (br_if $a (i32.const 1) (i32.eqz (local.get $x)))
        (local.set $x (i32.const 2))
        (br_table $a $b 2 (local.get $x))
        (i32.add))
      (memory.copy (local.get $x) (i32.const 0) (i32.const 16))
      (memory.grow))
    (i32.sub)))
