(module
  (memory 1)
  ;; Copies and constants vanish. What the arms disagree on, and what leaves the loop, are parameters.
  (func (param $p i32) (param $n i32) (result i32) (local $sum i32)
    (loop $again
      (local.set $sum (if (result i32) (i32.load (local.get $p)) (then (i32.const 7)) (else (local.get $sum))))
      (br_if $again (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
    (local.get $sum))
  ;; The call returns to the block's end, so its resume point comes after that.
  (func $self (param $n i32) (result i32)
    (block (br_if 0 (local.get $n)) (local.set $n (i32.const 5)) (drop (call $self (i32.const 1))))
    (local.get $n)))
