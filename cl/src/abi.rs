//! The records and constants that host and device both read.

use bytemuck::{Pod, Zeroable};

/// A record's name, and the Rust type and name of each field.
pub(crate) type RecordLayout = (&'static str, &'static [(&'static str, &'static str)]);

macro_rules! records {
    ($($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $ty:ty,)* })*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
            #[repr(C)]
            pub struct $name { $($(#[$field_doc])* pub $field: $ty,)* }
        )*
        pub(crate) const RECORDS: &[RecordLayout] =
            &[$((stringify!($name), &[$((stringify!($ty), stringify!($field))),*])),*];
    };
}

macro_rules! constants {
    ($($(#[$doc:meta])* $name:ident = $value:expr;)*) => {
        $($(#[$doc])* pub const $name: u32 = $value;)*
        pub(crate) const CONSTANTS: &[(&str, u32)] = &[$((stringify!($name), $name)),*];
    };
}

constants! {
    /// Bytes in a WebAssembly page.
    PAGE_BYTES = 65536;
    /// Bytes in a stack slot.
    SLOT_BYTES = 8;
    /// Bytes in a block: the unit of initial images, of a heap's map and of paging, and the most
    /// that a bulk instruction touches between two chances to stop.
    BLOCK_BYTES = 4096;
    /// How far a store can reach into the block after the one that it marks as written.
    SPILL_BYTES = 16;
    /// The most pages in the pool of a paged layout whose words are interleaved. With 32 lanes to a row that is 128 GiB.
    MAX_INTERLEAVED_PAGES = 1 << 20;
    /// Work that moving a byte to or from a lane counts as.
    WORK_PER_BYTE = 2;
    /// Bytes that a bulk instruction touches for one unit of fuel.
    BYTES_PER_FUEL = 16;
    /// Static slots in which the collector of exceptions keeps its state.
    COLLECTOR_SLOTS = 5;
    /// Work that a slice is charged for a unit of interpreted fuel. Compiled fuel counts once.
    INTERPRETER_WEIGHT = 16;
    /// Likewise for a unit that a warp uses in lockstep.
    LOCKSTEP_WEIGHT = 4;
    /// Length of [`Lane::samples`].
    MAX_SAMPLES = 8;
    /// The most iovecs that one hypercall looks at.
    MAX_IOVECS = 65536;
    /// The most slots of a frame that a traced call or return logs.
    MAX_TRACED_SLOTS = 24;
    /// Set in the `pc` of a traced return that passes an exception on.
    TRACED_THROW = 1 << 31;
    /// Set in the position of each `Compiled` instruction of a function that calls itself.
    RECURSIVE = 1 << 31;
    /// Bits in a `pc`.
    PC_BITS = 28;
    /// Bits in an `sp`.
    SP_BITS = 28;

    /// A lane's linear memory.
    SPACE_HEAP = 0;
    /// A lane's statics (globals, table sizes, dropped flags), followed by its frames.
    SPACE_STACK = 1;
    /// The tables that a lane may write. Element `i` of column `c` is word `i * columns + c`.
    SPACE_TABLES = 2;
    /// The heap's map, which only device code reads or writes.
    SPACE_MAP = 3;

    /// As `TRANSFER_RESTORE`, for a lane that is new. `data_init` does this.
    TRANSFER_INIT = 0;
    /// Give the blocks of the heap that are marked as written their initial content.
    TRANSFER_RESET = 1;
    /// Give a range of any space its initial content.
    TRANSFER_RESTORE = 2;
    /// Copy from the mailbox to the lane.
    TRANSFER_WRITE = 3;
    /// Copy from the lane to the log.
    TRANSFER_READ = 4;
    /// Log a byte for each block of the heap: whether it is marked as written.
    TRANSFER_SURVEY = 5;

    /// A [`LogEntry`] of bytes that a transfer has read, or of a part of a request.
    LOG_DATA = 0;
    /// One of a write to stdout. The number is its descriptor.
    LOG_STDOUT = 1;
    /// One of a write to stderr.
    LOG_STDERR = 2;
    /// One of a call or a return. See `trace.cl`.
    LOG_TRACE = 3;
    /// One of [`CALL_COUNTERS`] records of [`CallCount`].
    LOG_CALLS = 4;
    /// The size of a lane's hash table of calls. It is a power of two.
    CALL_COUNTERS = 1024;
    /// One of [`MAX_SAMPLES`] times [`JUMPS_PER_SAMPLE`] records of [`Jump`].
    LOG_JUMPS = 5;
    /// How many jumps a lane notes after each of its samples.
    JUMPS_PER_SAMPLE = 128;
    /// [`Link::signature`] of a function that only the dispatcher can call.
    NOT_CALLABLE = u32::MAX;
    /// The log is handed out in units of this many bytes.
    LOG_UNIT_BYTES = 16;

    /// [`Strings::at`] of strings that the lane has not been sent.
    NOT_SENT = u32::MAX;
    /// Launches without a turn after which a lane goes first in its warp.
    LAUNCHES_UNTIL_FAVOURED = 2;
    /// The same in lockstep, where a lane that goes ahead may never be joined again.
    LOCKSTEP_LAUNCHES_UNTIL_FAVOURED = 32;

    /// The lane executes in this launch, once its transfers are done.
    FLAG_RUN = 1;
    /// The lane has waited for its warp too long, and goes first.
    FLAG_FAVOURED = 2;
    /// A `memory.grow` has returned -1.
    FLAG_GROWTH_REFUSED = 4;
    /// The lane logs its calls and returns. See `trace.cl`.
    FLAG_TRACED = 8;
    /// The lane has more transfers than this launch holds.
    FLAG_LOADING = 16;
    /// The job has asked for its environment.
    FLAG_ASKED_ENVIRONMENT = 32;
    /// The job has called `gpuwasm.index`.
    FLAG_ASKED_INDEX = 64;
    /// The job has called `gpuwasm.count`.
    FLAG_ASKED_COUNT = 128;
    /// The job has run in a kernel that does not mark the blocks that it writes.
    FLAG_UNMARKED = 256;
    /// The lane may answer `args_get`, `environ_get` and their sizes by itself.
    FLAG_ANSWERS_STRINGS = 512;
    /// Descriptors 0 to 2 are captured and unchanged, so the lane may answer calls on them by itself.
    FLAG_ANSWERS_STDIO = 1024;
    /// The lane has counted its calls in this launch. See `call_counts.cl`.
    FLAG_COUNTED_CALLS = 2048;

    /// The lane needs nothing of the host: its slice ran out, or the log was full. `reason` is the jump
    /// at which the interpreter last ran out of fuel, or 0.
    HYPERCALL_NONE = 0;
    /// The lane trapped: `reason` is the trap code and `detail` the address of a bad access.
    HYPERCALL_TRAP = 1;
    /// The lane needs `detail` bytes of the space `reason`, and will try again.
    HYPERCALL_GROW = 2;
    /// The lane needs a page, and the pool has none left. It will try again.
    HYPERCALL_POOL = 3;
    /// The outermost call has returned, and its results are posted as a request.
    HYPERCALL_HALT = 4;
    /// The number of the first WASI call.
    HYPERCALL_WASI = 5;

    /// [`Table::column`] of a table that nothing writes.
    SHARED_TABLE = u32::MAX;
}

records! {
    /// The start of a mailbox: what holds for every lane of one launch. Offsets count bytes from here.
    Launch {
        /// Bytes that each lane has room for, by space.
        capacity: [u64; 3],
        /// Bytes that each lane takes of its buffers, by space.
        pitch: [u64; 4],
        /// The fuel past which a job must have no effect.
        max_fuel: i64,
        /// The time after which a warp that has a clock ends its slice, or 0. See `turns.cl`.
        slice_nanoseconds: u64,
        /// Pages in the pool.
        pool_pages: u32,
        /// Slots that a lane may use before it must ask the host.
        stack_slots: u32,
        /// The size past which `memory.grow` fails.
        max_pages: u32,
        /// The most bytes that one hypercall gathers from iovecs.
        max_gather: u32,
        /// Offset of the [`WarpEntry`] records, one for each warp of the launch.
        warps: u32,
        /// Offset of the [`Counters`].
        counters: u32,
        /// Offset of a word for each WASI call, which counts those that lanes answered. Or 0.
        answered_calls: u32,
        /// Offset of the list to which lanes append their [`Lane`] records, as reports.
        reports: u32,
        /// Offset of the log.
        log: u32,
        /// Its capacity, in units of [`LOG_UNIT_BYTES`].
        log_units: u32,
        /// The most bytes in one of its entries.
        max_entry_bytes: u32,
        /// How often the input buffer has been reused from its start. Input from before that is gone.
        input_epoch: u32,
        /// The flags that a lane gets if it does any work: [`FLAG_UNMARKED`] or none.
        work_flags: u32,
        /// Whether reports give [`Lane::written_blocks`].
        counts_written: u32,
        /// In each of so many first warps, one lane counts its calls.
        counting_warps: u32,
        /// An odd number for their hash. It changes, so that no two calls always collide.
        call_hash_factor: u32,
    }

    /// What lanes count up with atomic operations. A count goes on past its limit, and so tells the demand.
    Counters {
        /// Reports in the list.
        reports: u32,
        /// Units of the log that were asked for.
        log_units: u32,
        /// Pages of the pool that were asked for, in this launch and all before it.
        pool_pages: u32,
        /// Keeps the record's size a multiple of 8.
        padding: u32,
    }

    /// A warp's part in one launch. Each mask has a bit for each of its lanes.
    WarpEntry {
        /// The lanes that execute.
        running: u64,
        /// The lanes that have a [`Command`].
        commanded: u64,
        /// The lanes that must report even if they only keep running.
        reporting: u64,
        /// The number of its first lane in the group.
        first_lane: u32,
        /// The work that it may do.
        slice: u32,
        /// Interpreted fuel until the first sample. With `u32::MAX` it takes none.
        sample_phase: u32,
        /// 1 if a lane that gets no turn has then waited for a whole launch, else 0.
        counts_as_wait: u32,
        /// Offset of its commands, in the order of their lanes.
        commands: u32,
        /// Unused.
        padding: u32,
    }

    /// Gives a lane a new continuation, and transfers to do first.
    Command {
        /// See [`Lane::fuel`].
        fuel: i64,
        /// See [`Lane::interpreted`].
        interpreted: i64,
        /// See [`Lane::request_posted`].
        request_posted: u64,
        /// See [`Lane`].
        hidden_pages: u64,
        /// See [`Lane::flags`].
        flags: u32,
        /// See [`Lane::pc`].
        pc: u32,
        /// See [`Lane::sp`].
        sp: u32,
        /// See [`Lane::hypercall_num`].
        hypercall_num: u32,
        /// See [`Lane::pages`].
        pages: u32,
        /// See [`Lane::progress`].
        progress: u32,
        /// See [`Lane::result_slots`].
        result_slots: u32,
        /// See [`LaneState::output_room`].
        output_room: u32,
        /// See [`LaneState::fixed_reply_count`].
        fixed_reply_count: u32,
        /// Where in the mailbox the next offsets start, and those in its transfers.
        data_base: u32,
        /// Where in the input buffer the offsets in its [`Input`] start.
        input_base: u32,
        /// Offset of its [`Transfer`] records.
        transfers: u32,
        /// How many there are.
        transfer_count: u32,
        /// Offset of a new [`Input`]. With [`NOT_SENT`] the lane keeps the one that it has.
        input: u32,
    }

    /// A lane's continuation, and what it did in its last launch. A copy of it is the lane's *report*.
    Lane {
        /// Fuel used, less what is pending at `pc`.
        fuel: i64,
        /// The part of `fuel` that was interpreted.
        interpreted: i64,
        /// Bytes that it has logged of a request that is not complete yet.
        request_posted: u64,
        /// See `hypercall_num`. For a request that is not complete yet, it is its whole length.
        detail: u64,
        /// A guess that compiled code found wrong, or 0: a `pc`, and in lockstep a slot above it.
        miss: u64,
        /// The part of `fuel` that it used in this launch.
        launch_fuel: i64,
        /// The part of that which was interpreted.
        launch_interpreted: i64,
        /// Its fuel when it first read stdin by itself in this launch, or 0.
        fuel_at_stdin: i64,
        /// The sum of `work` since its last report.
        unreported_work: u64,
        /// The same for `warp_work`.
        unreported_warp_work: u64,
        /// How many of its `pages` were added to memories that the host does not see.
        hidden_pages: u64,
        /// Its number in the group.
        id: u32,
        /// `FLAG_*` bits.
        flags: u32,
        /// The next instruction.
        pc: u32,
        /// The first slot of the innermost frame, or 0 once the outermost call has returned.
        sp: u32,
        /// Why the lane stopped: a `HYPERCALL_*` or an import's number.
        hypercall_num: u32,
        /// See `hypercall_num`.
        reason: u32,
        /// The size of linear memory.
        pages: u32,
        /// How far an unfinished `table.grow` has come, or whether this call is collecting exceptions.
        progress: u32,
        /// Slots of results that the lane posts when its outermost call returns.
        result_slots: u32,
        /// Work that its warp did, this lane's waiting included.
        warp_work: u32,
        /// Work that this lane did.
        work: u32,
        /// How many of its command's transfers it has finished.
        transfers_done: u32,
        /// The work that they took.
        transfer_work: u32,
        /// Bytes of stdin that it has read by itself.
        stdin_taken: u32,
        /// Offset of its first [`LogEntry`] in the mailbox, or 0.
        first_entry: u32,
        /// Blocks of its heap that are marked as written, if [`Launch::counts_written`].
        written_blocks: u32,
        /// The `pc` of each sample, or 0.
        samples: [u32; 8],
    }

    /// A job's arguments or environment, each string ending in a NUL.
    Strings {
        /// Their offset in the input buffer, or [`NOT_SENT`].
        at: u32,
        /// How many they are.
        count: u32,
        /// Their length together.
        bytes: u32,
    }

    /// What a lane can read without the host. The bytes stay in the input buffer over many launches.
    Input {
        /// The arguments.
        args: Strings,
        /// The environment.
        env: Strings,
        /// Offset of the next bytes of stdin.
        stdin_at: u32,
        /// How many there are.
        stdin_bytes: u32,
        /// Whether stdin ends after them.
        stdin_ends: u32,
        /// Keeps the record's size a multiple of 8.
        padding: u32,
    }

    /// All that the device keeps of a lane between launches, besides its spaces.
    LaneState {
        /// The part that it reports.
        lane: Lane,
        /// Its offsets start at `input_base`.
        input: Input,
        /// See [`Command::input_base`].
        input_base: u32,
        /// The [`Launch::input_epoch`] in which `input` was sent.
        input_epoch: u32,
        /// Bytes that it may still log of stdout and stderr.
        output_room: u32,
        /// How many of the [`FixedReply`] records at the start of the input buffer hold for it.
        fixed_reply_count: u32,
        /// Launches in a row in which its warp gave it no turn.
        launches_waited: u32,
        /// Work that `data_init` has just done for it.
        init_work: u32,
        /// For this launch alone: see [`Command::data_base`].
        data_base: u32,
        /// Likewise: the offset of its transfers in the mailbox.
        transfers: u32,
        /// Likewise: how many they are.
        transfer_count: u32,
        /// Likewise: the offset of its last [`LogEntry`], or 0.
        last_entry: u32,
        /// Likewise: the most bytes that it logs in one entry.
        max_entry_bytes: u32,
        /// Likewise: interpreted fuel between its samples.
        sample_period: u32,
    }

    /// Starts each entry of the log. Its bytes follow.
    LogEntry {
        /// Offset of the same lane's next entry in the mailbox, or 0.
        next: u32,
        /// A `LOG_*`.
        kind: u32,
        /// How many bytes follow.
        bytes: u32,
        /// Makes the record one unit of the log.
        padding: u32,
    }

    /// How often a lane has made one call.
    CallCount {
        /// The `pc` after the call.
        return_pc: u32,
        /// The callee's first `pc`.
        entry: u32,
        /// It is 0 in a record that is not in use.
        count: u32,
    }

    /// A jump, call or return that the interpreter has made, and the straight run of instructions that led to it.
    Jump {
        /// The first `pc` of that run. It is 0 in a record that is not in use.
        start: u32,
        /// The `pc` of the jump.
        from: u32,
    }

    /// How to reach a function that the host's compiler has built. See `links.cl`.
    Link {
        /// The address of its C function.
        call: u64,
        /// The address of its part's `call_compiled`.
        enter: u64,
        /// Its index plus 1, as in a table. It is 0 in the record that ends a part's list.
        reference: u32,
        /// Its [`Function::signature`], or [`NOT_CALLABLE`].
        signature: u32,
    }

    /// One copy to or from a lane.
    Transfer {
        /// A `TRANSFER_*`.
        kind: u32,
        /// A `SPACE_*`.
        space: u32,
        /// The first byte in that space. But for a read or a write, a multiple of [`BLOCK_BYTES`].
        address: u32,
        /// Bytes to copy. Outside the heap, this and `address` are multiples of 4.
        bytes: u32,
        /// For a write, the offset of its data: a multiple of 8. For a reset, the work after which it pauses.
        data: u32,
        /// Keeps records 8-byte aligned.
        padding: u32,
    }

    /// The host's reply to a call that changes nothing, and whose last argument points to its result.
    FixedReply {
        /// The hypercall.
        call: u32,
        /// Its first argument.
        fd: u32,
        /// Its third, if it has one.
        third: u32,
        /// The errno.
        error: u32,
        /// A bit for each byte of `result` that the call writes.
        written: u32,
        /// The result.
        result: [u8; 24],
    }

    /// One instruction of bytecode. [`crate::Control`] and [`crate::Form`] say what the fields mean.
    Instruction {
        /// An [`crate::Opcode`].
        op: u16,
        /// The first operand's slot.
        a: u16,
        /// The second operand's slot.
        b: u16,
        /// The result's slot.
        to: u16,
        /// An immediate, or the low half of a 64-bit one.
        x: u32,
        /// An immediate, or the high half of a 64-bit one.
        y: u32,
    }

    /// The start of a module's read-only data. Offsets count 4-byte words from here.
    Module {
        /// Offset of the [`Function`] records.
        functions: u32,
        /// Offset of the [`Table`] records.
        tables: u32,
        /// Offset of the [`Segment`] records of data segments.
        data_segments: u32,
        /// Offset of the [`Segment`] records of element segments.
        element_segments: u32,
        /// How many tables lie in [`SPACE_TABLES`].
        columns: u32,
        /// Offset of a block of zeroes, which lies ahead of the other initial blocks.
        zeroes: u32,
        /// By space, the offset of a list with each initial block's offset.
        images: [u32; 3],
        /// The lengths of those lists.
        image_blocks: [u32; 3],
        /// The `sp` of an outermost call.
        first_frame: u32,
        /// The first static slot of the exception in flight.
        thrown: u32,
        /// How many slots that takes, or 0 if the module has no tags.
        thrown_slots: u32,
        /// The table that holds the exceptions that are referred to.
        boxes: u32,
    }

    /// What an indirect call needs to know. A function reference is the index plus 1; null is 0.
    Function {
        /// Its first instruction.
        entry: u32,
        /// Equal for functions of equal type.
        signature: u32,
    }

    /// Where a table lies.
    Table {
        /// Its column in [`SPACE_TABLES`], or [`SHARED_TABLE`].
        column: u32,
        /// A shared table's offset in the module's data; else the static slot of its size.
        at: u32,
        /// The size past which it cannot grow, which for a shared table is its size.
        maximum: u32,
    }

    /// A passive segment. Others have length 0.
    Segment {
        /// Offset of its content in the module's data.
        at: u32,
        /// Its length in bytes or elements.
        length: u32,
        /// The static slot that says whether it was dropped.
        dropped: u32,
    }
}

/// The interpreted fuel between two samples of a slice. `record.cl` computes the same.
pub fn sample_period(slice: u32) -> u32 {
    (slice / INTERPRETER_WEIGHT / MAX_SAMPLES).max(1)
}

/// The slot that links a frame to its caller's.
pub fn frame_link(return_pc: u32, caller_sp: u32) -> u64 {
    u64::from(return_pc) | u64::from(caller_sp) << 32
}
