;; wasi:filesystem: mounts, paths and listings.

;; The errno of a call that only a folder takes.
(func $in_folder (param $handle i32) (param $errno i32) (result i32)
  (select (local.get $errno) (global.get $ENOTDIR) (call $is_folder (call $descriptor (local.get $handle)))))

(func (export "wasi:filesystem/preopens#get-directories") (param $to i32)
  (local $end i32) (local $fd i32) (local $length i32)
  (local.set $end (local.tee $fd (i32.const 3)))
  (loop $count
    (if (i32.eqz (call $fd_prestat_get (local.get $end) (global.get $RESULT)))
      (then (local.set $end (i32.add (local.get $end) (i32.const 1))) (br $count))))
  (call $check (local.get $to) (i64.const 8) (i32.const 4))
  (local.set $to (call $new_list (local.get $to) (i32.sub (local.get $end) (local.get $fd)) (i32.const 12) (i32.const 4)))
  (loop $next
    (if (i32.eq (local.get $fd) (local.get $end)) (then (return)))
    (drop (call $fd_prestat_get (local.get $fd) (global.get $RESULT)))
    ;; The host marks a read-only mount in the first byte. Another has the flag `mutate-directory`.
    (i32.store $guest (local.get $to) (call $new_handle (global.get $DESCRIPTOR) (local.get $fd)
      (select (i64.const 0x01_00_01_01_01) (i64.const 0x01_01_21) (i32.load8_u (global.get $RESULT)))))
    (local.set $length (i32.load offset=4 (global.get $RESULT)))
    (call $check_length (i64.extend_i32_u (local.get $length)) (i64.extend_i32_u (global.get $BUFFER_BYTES)))
    (drop (call $fd_prestat_dir_name (local.get $fd) (global.get $BUFFER) (local.get $length)))
    (call $give_string (i32.add (local.get $to) (i32.const 4)) (global.get $BUFFER) (local.get $length) (i32.const 0))
    (local.set $to (i32.add (local.get $to) (i32.const 12)))
    (local.set $fd (i32.add (local.get $fd) (i32.const 1)))
    (br $next)))

(func (export "wasi:filesystem/types#[method]descriptor.open-at")
  (param $self i32) (param $follows i32) (param $at i32) (param $length i32) (param $how i32) (param $flags i32) (param $to i32)
  (local $errno i32) (local $fd i32) (local $reads i32) (local $writes i32)
  (local.set $fd (call $fd_of (local.get $self)))
  (local.set $at (local.set $length (call $path_string (local.get $at) (local.get $length))))
  ;; As in wasmtime, it reads unless only `write` is asked for, and writes to create or truncate.
  (local.set $reads (i32.ne (i32.and (local.get $flags) (i32.const 3)) (i32.const 2)))
  (local.set $writes (i32.ne (i32.or (i32.and (local.get $flags) (i32.const 2)) (i32.and (local.get $how) (i32.const 9))) (i32.const 0)))
  (local.set $errno (call $in_folder (local.get $self)
    ;; wasmtime supports none of the three flags for syncing.
    (if (result i32) (i32.and (local.get $flags) (i32.const 0x1c))
      (then (global.get $ENOTSUP))
      (else (call $path_open (local.get $fd) (i32.and (local.get $follows) (i32.const 1)) (local.get $at) (local.get $length)
        (i32.and (local.get $how) (i32.const 0xf))
        (i64.extend_i32_u (i32.or (i32.shl (local.get $reads) (i32.const 1)) (i32.shl (local.get $writes) (i32.const 6))))
        (i64.const 0) (i32.const 0) (global.get $COUNT))))))
  (if (call $give_result (local.get $errno) (local.get $to) (i32.const 8) (i32.const 4))
    (then
      (drop (call $fd_fdstat_get (local.tee $fd (i32.load (global.get $COUNT))) (global.get $RESULT)))
      (i32.store $guest offset=4 (local.get $to)
        (call $new_handle (global.get $DESCRIPTOR) (local.get $fd)
          (i64.or (i64.shl (i64.load8_u offset=12 (call $descriptor (local.get $self))) (i64.const 32))
            (i64.extend_i32_u (i32.or (i32.or (local.get $reads) (i32.shl (local.get $writes) (i32.const 1)))
              (i32.shl (i32.eq (i32.load8_u (global.get $RESULT)) (i32.const 3)) (i32.const 8))))))))))

;; The first arguments of most calls on a path.
(func $path (param $handle i32) (param $at i32) (param $length i32) (result i32 i32 i32)
  (call $fd_of (local.get $handle)) (call $path_string (local.get $at) (local.get $length)))

(func (export "wasi:filesystem/types#[method]descriptor.create-directory-at") (param $self i32) (param i32 i32) (param $to i32)
  (call $give_status
    (call $in_folder (local.get $self) (call $path_create_directory (call $path (local.get $self) (local.get 1) (local.get 2))))
    (local.get $to)))

(func (export "wasi:filesystem/types#[method]descriptor.remove-directory-at") (param $self i32) (param i32 i32) (param $to i32)
  (call $give_status
    (call $in_folder (local.get $self) (call $path_remove_directory (call $path (local.get $self) (local.get 1) (local.get 2))))
    (local.get $to)))

(func (export "wasi:filesystem/types#[method]descriptor.unlink-file-at") (param $self i32) (param i32 i32) (param $to i32)
  (call $give_status
    (call $in_folder (local.get $self) (call $path_unlink_file (call $path (local.get $self) (local.get 1) (local.get 2))))
    (local.get $to)))

(func (export "wasi:filesystem/types#[method]descriptor.rename-at")
  (param $self i32) (param i32 i32) (param $other i32) (param i32 i32) (param $to i32)
  (call $give_status
    (call $in_folder (local.get $self) (call $in_folder (local.get $other)
      (call $path_rename
        (call $path (local.get $self) (local.get 1) (local.get 2)) (call $path (local.get $other) (local.get 4) (local.get 5)))))
    (local.get $to)))

(func (export "wasi:filesystem/types#[method]descriptor.link-at")
  (param $self i32) (param $follows i32) (param i32 i32) (param $other i32) (param i32 i32) (param $to i32)
  (call $give_status
    (call $in_folder (local.get $self) (call $in_folder (local.get $other)
      (call $path_link (call $fd_of (local.get $self)) (i32.and (local.get $follows) (i32.const 1))
        (call $path_string (local.get 2) (local.get 3)) (call $path (local.get $other) (local.get 5) (local.get 6)))))
    (local.get $to)))

(func (export "wasi:filesystem/types#[method]descriptor.symlink-at") (param $self i32) (param i32 i32 i32 i32) (param $to i32)
  (call $give_status
    (call $in_folder (local.get $self)
      (call $path_symlink (call $path_string (local.get 1) (local.get 2)) (call $path (local.get $self) (local.get 3) (local.get 4))))
    (local.get $to)))

(func (export "wasi:filesystem/types#[method]descriptor.readlink-at") (param $self i32) (param i32 i32) (param $to i32)
  (if (call $give_result
        (call $in_folder (local.get $self)
          (call $path_readlink (call $path (local.get $self) (local.get 1) (local.get 2))
            (global.get $BUFFER) (global.get $BUFFER_BYTES) (global.get $COUNT)))
        (local.get $to) (i32.const 12) (i32.const 4))
    (then (call $give_string (i32.add (local.get $to) (i32.const 4)) (global.get $BUFFER) (i32.load (global.get $COUNT)) (i32.const 0)))))

;; A *listing* is a copy of a folder's entries, as in wasmtime, so that a guest can change the folder while it reads.
;; In $listings, an entry is a word with its name's length above its type, and then its name. A listing's value is its
;; next word, and its position is its first word above its end.

;; Appends the entries of a folder, and gives an errno.
(func $list (param $fd i32) (result i32)
  (local $errno i32) (local $cookie i64) (local $at i32) (local $end i32) (local $length i32) (local $next i32)
  (loop $read
    (if (local.tee $errno
          (call $fd_readdir (local.get $fd) (global.get $BUFFER) (global.get $BUFFER_BYTES) (local.get $cookie) (global.get $COUNT)))
      (then (return (local.get $errno))))
    (local.set $end (i32.add (local.tee $at (global.get $BUFFER)) (i32.load (global.get $COUNT))))
    (block $cut_short
      (loop $entry
        (br_if $cut_short (i32.gt_u (local.tee $next (i32.add (local.get $at) (i32.const 24))) (local.get $end)))
        (local.set $length (i32.load offset=16 (local.get $at)))
        (br_if $cut_short (i32.gt_u (local.tee $next (i32.add (local.get $next) (local.get $length))) (local.get $end)))
        ;; The first two are `.` and `..`.
        (if (i64.gt_u (local.tee $cookie (i64.load (local.get $at))) (i64.const 2))
          (then
            (i32.store offset=20 (local.get $at) (i32.or (i32.shl (local.get $length) (i32.const 8)) (i32.load8_u offset=20 (local.get $at))))
            (if (call $add_words (i32.add (local.get $at) (i32.const 20)) (local.get $next)) (then (return (global.get $ENOMEM))))))
        (local.set $at (local.get $next))
        (br $entry)))
    (br_if $read (i32.eq (i32.load (global.get $COUNT)) (global.get $BUFFER_BYTES))))
  (i32.const 0))

;; Appends a range of $own to $listings, and says whether that was full.
(func $add_words (param $at i32) (param $end i32) (result i32)
  (local $used i32) (local $excess i32)
  (loop $next
    (if (i32.eq (local.tee $used (i32.load (global.get $LISTED_WORDS))) (table.size $listings))
      (then (if (i32.lt_s (table.grow $listings (ref.null extern) (i32.const 256)) (i32.const 0)) (then (return (i32.const 1))))))
    ;; The last word is read so that it ends with the range.
    (local.set $excess (i32.sub (i32.add (local.get $at) (i32.const 4)) (local.get $end)))
    (local.set $excess (select (local.get $excess) (i32.const 0) (i32.gt_s (local.get $excess) (i32.const 0))))
    (table.set $listings (local.get $used)
      (call $to_element (i32.shr_u (i32.load (i32.sub (local.get $at) (local.get $excess))) (i32.shl (local.get $excess) (i32.const 3)))))
    (i32.store (global.get $LISTED_WORDS) (i32.add (local.get $used) (i32.const 1)))
    (br_if $next (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 4))) (local.get $end))))
  (i32.const 0))

(func (export "wasi:filesystem/types#[method]descriptor.read-directory") (param $self i32) (param $to i32)
  (local $first i32)
  (local.set $first (i32.load (global.get $LISTED_WORDS)))
  (if (call $give_result (call $in_folder (local.get $self) (call $list (call $fd_of (local.get $self))))
        (local.get $to) (i32.const 8) (i32.const 4))
    (then
      (i32.store (global.get $OPEN_LISTINGS) (i32.add (i32.load (global.get $OPEN_LISTINGS)) (i32.const 1)))
      (i32.store $guest offset=4 (local.get $to)
        (call $new_handle (global.get $LISTING) (local.get $first)
          (i64.or (i64.shl (i64.extend_i32_u (local.get $first)) (i64.const 32)) (i64.load32_u (global.get $LISTED_WORDS))))))
    (else (i32.store (global.get $LISTED_WORDS) (local.get $first)))))

;; Its words are used again if they are the last, or once no listing is left.
(func (export "[resource-drop]directory-entry-stream") (param $self i32)
  (drop (call $free (local.tee $self (call $record (local.get $self) (global.get $LISTING)))))
  (if (i32.eq (i32.load offset=8 (local.get $self)) (i32.load (global.get $LISTED_WORDS)))
    (then (i32.store (global.get $LISTED_WORDS) (i32.load offset=12 (local.get $self)))))
  (i32.store (global.get $OPEN_LISTINGS) (i32.sub (i32.load (global.get $OPEN_LISTINGS)) (i32.const 1)))
  (if (i32.eqz (i32.load (global.get $OPEN_LISTINGS))) (then (i32.store (global.get $LISTED_WORDS) (i32.const 0)))))

(func $next_word (param $listing i32) (result i32)
  (call $to_word (table.get $listings (i32.load offset=4 (local.get $listing))))
  (i32.store offset=4 (local.get $listing) (i32.add (i32.load offset=4 (local.get $listing)) (i32.const 1))))

(func (export "wasi:filesystem/types#[method]directory-entry-stream.read-directory-entry") (param $self i32) (param $to i32)
  (local $head i32) (local $length i32) (local $copied i32)
  (local.set $self (call $record (local.get $self) (global.get $LISTING)))
  (if (i32.ne (i32.load offset=4 (local.get $self)) (i32.load offset=8 (local.get $self)))
    (then
      (local.set $length (i32.shr_u (local.tee $head (call $next_word (local.get $self))) (i32.const 8)))
      (loop $next
        (i32.store (i32.add (global.get $BUFFER) (local.get $copied)) (call $next_word (local.get $self)))
        (br_if $next (i32.lt_u (local.tee $copied (i32.add (local.get $copied) (i32.const 4))) (local.get $length))))))
  (if (call $give_result
        (select (global.get $EILSEQ) (i32.const 0)
          (i32.eq (call $measure (global.get $BUFFER) (local.get $length) (global.get $UTF8) (global.get $UTF8)) (global.get $INVALID)))
        (local.get $to) (i32.const 20) (i32.const 4))
    (then
      (i32.store8 $guest offset=4 (local.get $to) (i32.ne (local.get $length) (i32.const 0)))
      (if (local.get $length)
        (then
          (i32.store8 $guest offset=8 (local.get $to) (call $descriptor_type (i32.and (local.get $head) (i32.const 0xff))))
          (call $give_string (i32.add (local.get $to) (i32.const 12)) (global.get $BUFFER) (local.get $length) (i32.const 0)))))))
