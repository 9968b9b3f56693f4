(module
  (memory 1)
  ;; The record and its field are guessed to be uniform at once, and the quotient at the loop's header.
  (func (param $record i32) (param $n i32) (result i32) (local $array i32) (local $row i32) (local $i i32)
    (local.set $array (i32.load (local.get $record)))
    (local.set $row (i32.div_u (local.get $n) (i32.const 3)))
    (block
      (loop
        (br_if 1 (i32.load8_u (i32.add (i32.add (local.get $array) (local.get $row)) (local.get $i))))
        (local.set $i (i32.add (local.get $i) (i32.const 1)))
        (br 0)))
    (i32.add (local.get $i) (local.get $row))))
