;; Keeps caught exceptions in each kind of place, while many others are caught and dropped.
(module
  (tag $number (param i32))
  (tag $link (param i32 exnref))
  (global $kept (mut exnref) (ref.null exn))
  (table $shelf 40 exnref)

  (func $box (param $n i32) (result exnref)
    (block $caught (result exnref) (try_table (catch_all_ref $caught) (throw $number (local.get $n))) (unreachable)))
  (func $open (param $box exnref) (result i32)
    (block $caught (result i32) (try_table (catch $number $caught) (throw_ref (local.get $box))) (unreachable)))

  ;; Each has another number. It gives their sum.
  (func $churn (export "churn") (param $n i32) (result i32) (local $sum i32)
    (loop $next
      (local.set $sum (i32.add (local.get $sum) (call $open (call $box (local.get $n)))))
      (br_if $next (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
    (local.get $sum))

  ;; Each level holds one in a local, one as an operand and one in the table. It gives 3 times the sum of 1 to n.
  (func $nest (param $n i32) (result i32) (local $box exnref) (local $sum i32)
    (if (i32.eqz (local.get $n)) (then (return (i32.const 0))))
    (local.set $box (call $box (local.get $n)))
    (table.set $shelf (local.get $n) (call $box (local.get $n)))
    (call $box (local.get $n))
    (drop (call $churn (i32.const 90)))
    (local.set $sum (call $nest (i32.sub (local.get $n) (i32.const 1))))
    (i32.add (call $open) (local.get $sum))
    (i32.add (call $open (local.get $box)))
    (i32.add (call $open (table.get $shelf (local.get $n)))))

  ;; The global holds a list of n, each in the values of the next. It gives the sum of 1 to n, and $nest's of 39.
  (func (export "keep") (param $n i32) (result i32 i32) (local $sum i32) (local $nested i32)
    (loop $next
      (global.set $kept (block $caught (result exnref)
        (try_table (catch_all_ref $caught) (throw $link (local.get $n) (global.get $kept))) (unreachable)))
      (drop (call $box (i32.const -1)))
      (br_if $next (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
    (local.set $nested (call $nest (i32.const 39)))
    (loop $next
      (block $caught (result i32 exnref) (try_table (catch $link $caught) (throw_ref (global.get $kept))) (unreachable))
      (global.set $kept)
      (local.set $sum (i32.add (local.get $sum)))
      (br_if $next (i32.eqz (ref.is_null (global.get $kept)))))
    (local.get $sum) (local.get $nested)))
