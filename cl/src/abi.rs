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
    /// Bytes in a block: the unit of initial images, and the most that a bulk instruction
    /// touches between two chances to stop.
    BLOCK_BYTES = 4096;
    /// Bytes that a bulk instruction touches for one unit of fuel.
    BYTES_PER_FUEL = 16;
    /// Work that a slice is charged for a unit of interpreted fuel. Compiled fuel counts once.
    INTERPRETER_WEIGHT = 16;
    /// Length of [`Lane::samples`].
    MAX_SAMPLES = 8;
    /// The most iovecs that one hypercall looks at.
    MAX_IOVECS = 65536;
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

    /// Copy from the module's initial image to the lane.
    TRANSFER_INIT = 0;
    /// Copy from the mailbox to the lane.
    TRANSFER_WRITE = 1;
    /// Copy from the lane to the outbox.
    TRANSFER_READ = 2;

    /// The lane executes in this launch, once its transfers are done.
    FLAG_RUN = 1;
    /// The lane has waited for its warp too long, and goes first.
    FLAG_FAVOURED = 2;
    /// A `memory.grow` has returned -1.
    FLAG_GROWTH_REFUSED = 4;

    /// The lane stopped because its slice ran out or its outermost call returned.
    HYPERCALL_NONE = 0;
    /// The lane trapped: `reason` is the trap code and `detail` the address of a bad access.
    HYPERCALL_TRAP = 1;
    /// The lane needs `detail` bytes of the space `reason`, and will try again.
    HYPERCALL_GROW = 2;
    /// The number of the first WASI call.
    HYPERCALL_WASI = 3;

    /// [`Table::column`] of a table that nothing writes.
    SHARED_TABLE = u32::MAX;
}

records! {
    /// The start of a mailbox: what holds for every lane of one launch.
    Launch {
        /// Bytes that each lane has room for, by space.
        capacity: [u64; 3],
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
        /// How far an unfinished `memory.grow` or `table.grow` has come.
        progress: u32,
        /// Work that the warp may do. On return, the work that it did, waiting included.
        slice: u32,
        /// Work that this lane did.
        work: u32,
        /// Where this lane's [`Transfer`] records start in the mailbox.
        transfers: u32,
        /// How many there are.
        transfer_count: u32,
        /// Where in the outbox the lane posts a request.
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
        /// The first byte in that space. For [`TRANSFER_INIT`], a multiple of [`BLOCK_BYTES`].
        address: u32,
        /// Bytes to copy. Outside the heap, this and `address` are multiples of 4.
        bytes: u32,
        /// Where the data lies in the mailbox or, for a read, the outbox: a multiple of 8.
        data: u32,
        /// Keeps records 8-byte aligned.
        padding: u32,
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
        /// By space, the offset of a list with each initial block's offset, or 0 for zeroes.
        images: [u32; 3],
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
