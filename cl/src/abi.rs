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
    /// Work that moving a byte to or from a lane counts as.
    WORK_PER_BYTE = 2;
    /// Bytes that a bulk instruction touches for one unit of fuel.
    BYTES_PER_FUEL = 16;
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
    /// Copy from the lane to the outbox.
    TRANSFER_READ = 4;
    /// Put a byte in the outbox for each block of the heap: whether it is marked as written.
    TRANSFER_SURVEY = 5;

    /// The lane executes in this launch, once its transfers are done.
    FLAG_RUN = 1;
    /// The lane has waited for its warp too long, and goes first.
    FLAG_FAVOURED = 2;
    /// A `memory.grow` has returned -1.
    FLAG_GROWTH_REFUSED = 4;
    /// The lane logs its calls and returns in place of its output. See `trace.cl`.
    FLAG_TRACED = 8;
    /// The lane has more transfers than this launch holds.
    FLAG_LOADING = 16;
    /// The job has asked for its environment.
    FLAG_ASKED_ENVIRONMENT = 32;
    /// The job has called `gpuwasm.index`.
    FLAG_ASKED_INDEX = 64;
    /// The job has called `gpuwasm.count`.
    FLAG_ASKED_COUNT = 128;

    /// The lane stopped because its slice ran out. `reason` is the jump at which the interpreter
    /// last ran out of fuel, or 0.
    HYPERCALL_NONE = 0;
    /// The lane trapped: `reason` is the trap code and `detail` the address of a bad access.
    HYPERCALL_TRAP = 1;
    /// The lane needs `detail` bytes of the space `reason`, and will try again.
    HYPERCALL_GROW = 2;
    /// The lane needs a frame, and the pool has none left. It will try again.
    HYPERCALL_POOL = 3;
    /// The outermost call has returned, and its results are posted as a request.
    HYPERCALL_HALT = 4;
    /// The number of the first WASI call.
    HYPERCALL_WASI = 5;

    /// [`Table::column`] of a table that nothing writes.
    SHARED_TABLE = u32::MAX;
}

records! {
    /// The start of a mailbox: what holds for every lane of one launch.
    Launch {
        /// Bytes that each lane has room for, by space.
        capacity: [u64; 3],
        /// Bytes that each lane takes of its buffers, by space.
        pitch: [u64; 4],
        /// The fuel past which a job must have no effect.
        max_fuel: i64,
        /// Frames in the pool.
        frames: u32,
        /// Where in the mailbox a word counts the frames that were asked for.
        frames_taken: u32,
        /// Where the [`StockReply`] records start in the mailbox.
        stock: u32,
        /// Where in the mailbox a word for each WASI call counts those that lanes answered, or 0.
        replayed: u32,
        /// Slots that a lane may use before it must ask the host.
        stack_slots: u32,
        /// The size past which `memory.grow` fails.
        max_pages: u32,
        /// The most bytes that one hypercall gathers from iovecs.
        max_gather: u32,
        /// Where the [`Lane`] records start in the mailbox. Work-item `i` takes record `i`.
        lanes: u32,
        /// Where the part of the mailbox that only the device writes starts.
        outbox: u64,
    }

    /// A lane's continuation, its orders for one launch, and its report.
    Lane {
        /// Fuel used, less what is pending at `pc`.
        fuel: i64,
        /// The part of `fuel` that was interpreted.
        interpreted: i64,
        /// See `hypercall_num`.
        detail: u64,
        /// Bytes in the whole request of an import's hypercall.
        request_bytes: u64,
        /// Bytes of that request that earlier launches have posted.
        request_posted: u64,
        /// A guess that lockstep code found wrong for the warp: a slot above a `pc`. Or 0.
        miss: u64,
        /// Which lane of the group this is.
        place: u32,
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
        /// How far an unfinished `table.grow` has come.
        progress: u32,
        /// Work that the warp may do. On return, the work that it did, waiting included.
        slice: u32,
        /// Work that this lane did.
        work: u32,
        /// Where this lane's [`Transfer`] records start in the mailbox.
        transfers: u32,
        /// How many there are.
        transfer_count: u32,
        /// How many of them the lane has finished.
        transfers_done: u32,
        /// The work that they took.
        transfer_work: u32,
        /// Slots of results that the lane posts when its outermost call returns.
        result_slots: u32,
        /// Where this lane's [`Answers`] are in the mailbox, or 0.
        answers: u32,
        /// Bytes of their stdin that it has read.
        stdin_taken: u32,
        /// Bytes of log at the start of its window.
        logged: u32,
        /// Where in the outbox the lane logs its output, and then posts a request.
        window: u32,
        /// How much room it has there.
        window_bytes: u32,
        /// Interpreted fuel until the first sample.
        sample_phase: u32,
        /// Interpreted fuel between samples.
        sample_period: u32,
        /// The `pc` of each sample, or 0.
        samples: [u32; 8],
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
        /// Where the data lies in the mailbox or the outbox: a multiple of 8. For a reset, the
        /// work after which it pauses.
        data: u32,
        /// Keeps records 8-byte aligned.
        padding: u32,
    }

    /// A job's arguments or environment, each string ending in a NUL.
    Strings {
        /// Where they are in the mailbox, or 0 if they are not.
        at: u32,
        /// How many they are.
        count: u32,
        /// Their length together.
        bytes: u32,
    }

    /// What the host has prepared for a lane's WASI calls in one launch.
    Answers {
        /// The arguments.
        args: Strings,
        /// The environment.
        env: Strings,
        /// Where the next bytes of stdin are in the mailbox.
        stdin_at: u32,
        /// How many there are.
        stdin_bytes: u32,
        /// Whether stdin ends after them.
        stdin_ends: u32,
        /// Bytes of its window that the lane may fill with a log of stdout and stderr.
        log_room: u32,
        /// How many of the launch's [`StockReply`] records hold for it.
        stock_count: u32,
    }

    /// The host's reply to a call that changes nothing, and whose last argument points to its result.
    StockReply {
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

/// The slot that links a frame to its caller's.
pub fn frame_link(return_pc: u32, caller_sp: u32) -> u64 {
    u64::from(return_pc) | u64::from(caller_sp) << 32
}
