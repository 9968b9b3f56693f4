;; Ways for a job to end, or not to, and other small functions. They share a module to share its builds.
(module
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (memory (export "memory") 1)
  (table 1 funcref)
  (data (i32.const 0) "\10\00\00\00\05\00\00\00")
  (data (i32.const 16) "tick\n")

  (func $tick (param $fd i32) (drop (call $write (local.get $fd) (i32.const 0) (i32.const 1) (i32.const 8))))
  (func $divide (param i32) (result i32) (i32.div_s (i32.const 7) (local.get 0)))
  (func $spin (export "spin") (loop $again (br $again)))
  (func $bottomless (call $bottomless))

  ;; Prints "tick", then does what its parameter says.
  (func $end (export "end") (param $how i32) (result i32)
    (call $tick (i32.const 1))
    (block $returns (block $exits (block $divides (block $strays (block $recurses (block $spins (block $chatters
      (block $misses
        (br_table $returns $exits $divides $strays $recurses $spins $chatters $misses (local.get $how)))
      (call_indirect (i32.const 0)))
      (loop $again (call $tick (i32.const 2)) (call $tick (i32.const 1)) (br $again)))
      (call $spin))
      (call $bottomless))
      (drop (i32.load offset=3 (i32.const 65530))))
      (drop (call $divide (i32.const 0))))
      (call $exit (i32.const 3)))
    (i32.const 42))

  (func (export "exit") (param i32) (call $exit (local.get 0)))

  ;; Runs 6 instructions in each iteration, and 1 more.
  (func (export "count") (param $n i32) (result i32)
    (loop $again (br_if $again (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
    (local.get $n))

  (func $depth (export "depth") (param $n i32) (result i32)
    (if (result i32) (local.get $n)
      (then (i32.add (call $depth (i32.sub (local.get $n) (i32.const 1))) (i32.const 1)))
      (else (i32.const 0))))

  ;; Grows by this many pages, one at a time. Each must be zero at both ends, and is then marked.
  ;; Gives the number of pages that still have their marks at the end.
  (func (export "grow") (param $pages i32) (result i32) (local $page i32) (local $at i32) (local $marked i32)
    (block $grown
      (loop $more
        (br_if $grown (i32.gt_u (memory.size) (local.get $pages)))
        (br_if $grown (i32.eq (local.tee $page (memory.grow (i32.const 1))) (i32.const -1)))
        (local.set $at (i32.shl (local.get $page) (i32.const 16)))
        (if (i32.or (i32.load (local.get $at)) (i32.load offset=65532 (local.get $at))) (then unreachable))
        (i32.store (local.get $at) (local.get $page))
        (i32.store offset=65532 (local.get $at) (local.get $pages))
        (br $more)))
    (local.set $page (memory.size))
    (loop $check
      (local.set $at (i32.shl (local.tee $page (i32.sub (local.get $page) (i32.const 1))) (i32.const 16)))
      (local.set $marked (i32.add (local.get $marked) (i32.and
        (i32.eq (i32.load (local.get $at)) (local.get $page))
        (i32.eq (i32.load offset=65532 (local.get $at)) (local.get $pages)))))
      (br_if $check (local.get $page)))
    (local.get $marked))

  ;; With 0 it spins, in a deeper frame than the others, which count down.
  (func (export "spin_or_count") (param $n i32)
    (if (i32.eqz (local.get $n)) (then (call $spin)))
    (loop $again (br_if $again (local.tee $n (i32.sub (local.get $n) (i32.const 1))))))

  ;; Compiled code checks these accesses at once.
  (func (export "nearby_accesses") (param $p i32) (param $far i32) (result i32)
    (loop $once
      (i32.store (i32.add (local.get $p) (i32.const 4)) (i32.const 1))
      (i32.store offset=8 (local.get $p) (i32.const 2))
      (br_if 1 (i32.load offset=4 (local.get $p)) (i32.eqz (local.get $far)))
      (i32.store offset=12 (local.get $p) (i32.load (i32.sub (local.get $p) (i32.const 4))))
      (drop))
    (i32.const 3))
  (func (export "peek") (param i32) (result i32) (i32.load (local.get 0)))

  ;; Odd and even lanes take a short way each through every iteration of a long loop.
  (func (export "part_and_rejoin") (param $x i32) (result i32) (local $i i32) (local $j i32) (local $sum i32)
    (loop $outer
      (if (i32.and (local.get $x) (i32.const 1))
        ;; A compiler would make a shorter arm a selection, at which no lanes part.
        (then
          (local.set $sum
            (i32.trunc_sat_f64_u
              (f64.sqrt (f64.div (f64.convert_i32_u (local.get $sum)) (f64.convert_i32_u (local.get $x)))))))
        (else (local.set $sum (i32.xor (local.get $sum) (local.get $i)))))
      (local.set $j (i32.const 40))
      (loop $inner
        (local.set $sum (i32.add (i32.mul (local.get $sum) (i32.const 31)) (local.get $j)))
        (br_if $inner (local.tee $j (i32.sub (local.get $j) (i32.const 1)))))
      (br_if $outer (i32.lt_u (local.tee $i (i32.add (local.get $i) (i32.const 1))) (i32.const 500))))
    (local.get $sum)))
