;; What all copies of the adapter share. It is a component's first memory, which the guest cannot reach.
;;
;; A small job writes just one block of it, so that a reset costs little.
;;
;;   64016  and down, the record of each handle     64320  the first free record, or 0
;;   64064  the result of a preview 1 call          64324  how many records have been used
;;   64192  an iovec, and at 64200 a count          64328  words of $listings in use, and at 64332 how many listings
;;   64208  two subscriptions                       64336  where in the buffer the last path went
;;   64384  error codes, by errno                   64512  a buffer of 64 KiB, for bytes on their way to the guest
(module
  (memory (export "memory") 2 2)
  ;; The entries of the folders that are being read, a word in each element.
  (table (export "listings") 0 externref)
  ;; Whether a `realloc` or a `post-return` is running, which may call no other component.
  (global (export "is_confined") (mut i32) (i32.const 0))
  ;; How many borrowed handles are yet to be dropped.
  (global (export "borrows") (mut i32) (i32.const 0))
  ;; An errno that wasmtime has no code for gives `io`, 0d.
  (data (i32.const 64384)
    "\0d\0d\00\0d\0d\0d\0d\02\03\0d" "\04\0d\0d\0d\0d\0d\0d\0d\0d\0d" "\07\0d\08\0d\0d\09\0a\0b\0c\0d"
    "\0d\0e\0f\0d\10\0d\0d\12\0d\0d" "\0d\0d\0d\0d\14\0d\0d\0d\16\0d" "\0d\17\0d\0d\18\19\0d\0d\1b\0d"
    "\0d\1e\0d\1f\20\0d\0d\0d\0d\0d" "\22\0d\0d\0d\0d\0d\1f"))
