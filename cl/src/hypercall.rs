//! The table of WASI preview 1 calls, and what each reads and writes of a guest's memory.
//!
//! A lane that calls an import posts a *request*: its arguments, 8 bytes each, followed by the
//! memory that the call's [`Input`] names.

use crate::Type;
use crate::abi::HYPERCALL_WASI;

/// The module name under which WASI is imported.
pub const WASI_MODULE: &str = "wasi_snapshot_preview1";

/// The shape of a result in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// What its address must be a multiple of.
    pub align: u32,
    /// The start and end of each run of fields. The padding between them is not written.
    pub fields: &'static [(u32, u32)],
}

/// A count, a length or a descriptor.
pub const SIZE: Record = Record { align: 4, fields: &[(0, 4)] };
/// A time or an offset.
pub const WIDE: Record = Record { align: 8, fields: &[(0, 8)] };
/// What `poll_oneoff` reports of one subscription.
pub const EVENT: Record = Record { align: 8, fields: &[(0, 11), (16, 26)] };
const FLAGS: Record = Record { align: 2, fields: &[(0, 2)] };
const FDSTAT: Record = Record { align: 8, fields: &[(0, 1), (2, 4), (8, 24)] };
const FILESTAT: Record = Record { align: 8, fields: &[(0, 17), (24, 64)] };
const PRESTAT: Record = Record { align: 4, fields: &[(0, 1), (4, 8)] };

/// The longest path that a request holds.
pub const MAX_PATH_BYTES: u32 = 4096;
/// The most subscriptions that a request holds.
pub const MAX_SUBSCRIPTIONS: u32 = 4096;
/// Bytes in a subscription of `poll_oneoff`.
pub const SUBSCRIPTION_BYTES: u32 = 48;

/// One or more parameters of a WASI call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Param {
    /// A 32-bit value, or a pointer that the host does not follow.
    I32,
    /// A 64-bit value.
    I64,
    /// An enum or a set of flags, whose valid values are those below this.
    Below(u32),
    /// A set of rights.
    Rights,
    /// A descriptor.
    Fd,
    /// A pointer to a result.
    Out(Record),
    /// A pointer and a length: room for bytes that the call gives.
    OutBytes,
    /// A pointer and a count: buffers that the call reads into.
    Iovecs,
    /// A pointer and a count: buffers that the call writes from.
    Ciovecs,
    /// Two pointers: an array of pointers, and the strings that they point to.
    Strings,
    /// A pointer and a length: a path.
    Path,
    /// Two pointers and a count: subscriptions, and room for as many events.
    Subscriptions,
}

const CLOCK: Param = Param::Below(4);
const ADVICE: Param = Param::Below(6);
const WHENCE: Param = Param::Below(3);
const SIGNAL: Param = Param::Below(31);
const FD_FLAGS: Param = Param::Below(1 << 5);
const TIME_FLAGS: Param = Param::Below(1 << 4);
const OPEN_FLAGS: Param = Param::Below(1 << 4);
const LOOKUP_FLAGS: Param = Param::Below(1 << 1);
const SOCKET_FLAGS: Param = Param::Below(1 << 2);

impl Param {
    /// The WebAssembly parameters that it stands for.
    pub fn types(self) -> &'static [Type] {
        match self {
            Self::I32 | Self::Below(_) | Self::Fd | Self::Out(_) => &[Type::I32],
            Self::I64 | Self::Rights => &[Type::I64],
            Self::OutBytes | Self::Iovecs | Self::Ciovecs | Self::Strings | Self::Path => &[Type::I32; 2],
            Self::Subscriptions => &[Type::I32; 3],
        }
    }
}

/// The memory that follows the arguments in a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Input {
    /// None.
    #[default]
    Nothing,
    /// As many of the iovecs as lie in memory, from the array at this argument.
    Iovecs(u8),
    /// The same, then the bytes that they point to, up to the first that are out of bounds.
    Ciovecs(u8),
    /// The path at this argument, if it lies in memory and is within [`MAX_PATH_BYTES`].
    Path(u8),
    /// The same for each of two.
    Paths(u8, u8),
    /// As many of the subscriptions as lie in memory, from the array at this argument.
    Subscriptions(u8),
}

impl Input {
    pub(crate) const IOVECS: u32 = 0x100;
    pub(crate) const GATHER: u32 = 0x200;
    pub(crate) const PATH: u32 = 0x400;
    pub(crate) const SUBSCRIPTIONS: u32 = 0x800;
    pub(crate) const SECOND_PATH_SHIFT: u32 = 16;

    /// As it stands in a `Hypercall` instruction: flags above the argument's index, and above
    /// those the index of a second path, or 0.
    pub fn encode(self) -> u32 {
        match self {
            Self::Nothing => 0,
            Self::Iovecs(argument) => Self::IOVECS | u32::from(argument),
            Self::Ciovecs(argument) => Self::IOVECS | Self::GATHER | u32::from(argument),
            Self::Path(argument) => Self::PATH | u32::from(argument),
            Self::Paths(first, second) => {
                Self::Path(first).encode() | u32::from(second) << Self::SECOND_PATH_SHIFT
            }
            Self::Subscriptions(argument) => Self::SUBSCRIPTIONS | u32::from(argument),
        }
    }
}

macro_rules! wasi_calls {
    ($($name:ident($($param:expr),*);)*) => {
        /// A call of WASI preview 1.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, non_camel_case_types)]
        pub enum Wasi { $($name,)* }

        impl Wasi {
            /// Every call, in the order of their hypercall numbers.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// The name under which it is imported.
            pub fn name(self) -> &'static str {
                match self { $(Self::$name => stringify!($name),)* }
            }

            /// Its parameters.
            pub fn params(self) -> &'static [Param] {
                use Param::*;
                match self { $(Self::$name => &[$($param),*],)* }
            }
        }
    };
}

wasi_calls! {
    args_get(Strings);
    args_sizes_get(Out(SIZE), Out(SIZE));
    environ_get(Strings);
    environ_sizes_get(Out(SIZE), Out(SIZE));
    clock_res_get(CLOCK, Out(WIDE));
    clock_time_get(CLOCK, I64, Out(WIDE));
    fd_advise(Fd, I64, I64, ADVICE);
    fd_allocate(Fd, I64, I64);
    fd_close(Fd);
    fd_datasync(Fd);
    fd_fdstat_get(Fd, Out(FDSTAT));
    fd_fdstat_set_flags(Fd, FD_FLAGS);
    fd_fdstat_set_rights(Fd, Rights, Rights);
    fd_filestat_get(Fd, Out(FILESTAT));
    fd_filestat_set_size(Fd, I64);
    fd_filestat_set_times(Fd, I64, I64, TIME_FLAGS);
    fd_pread(Fd, Iovecs, I64, Out(SIZE));
    fd_prestat_get(Fd, Out(PRESTAT));
    fd_prestat_dir_name(Fd, OutBytes);
    fd_pwrite(Fd, Ciovecs, I64, Out(SIZE));
    fd_read(Fd, Iovecs, Out(SIZE));
    fd_readdir(Fd, OutBytes, I64, Out(SIZE));
    fd_renumber(Fd, Fd);
    fd_seek(Fd, I64, WHENCE, Out(WIDE));
    fd_sync(Fd);
    fd_tell(Fd, Out(WIDE));
    fd_write(Fd, Ciovecs, Out(SIZE));
    path_create_directory(Fd, Path);
    path_filestat_get(Fd, LOOKUP_FLAGS, Path, Out(FILESTAT));
    path_filestat_set_times(Fd, LOOKUP_FLAGS, Path, I64, I64, TIME_FLAGS);
    path_link(Fd, LOOKUP_FLAGS, Path, Fd, Path);
    path_open(Fd, LOOKUP_FLAGS, Path, OPEN_FLAGS, Rights, Rights, FD_FLAGS, Out(SIZE));
    path_readlink(Fd, Path, OutBytes, Out(SIZE));
    path_remove_directory(Fd, Path);
    path_rename(Fd, Path, Fd, Path);
    path_symlink(Path, Fd, Path);
    path_unlink_file(Fd, Path);
    poll_oneoff(Subscriptions, Out(SIZE));
    proc_exit(I32);
    proc_raise(SIGNAL);
    sched_yield();
    random_get(OutBytes);
    // No socket is ever granted, so their buffers are never used.
    sock_accept(Fd, FD_FLAGS, Out(SIZE));
    sock_recv(Fd, I32, I32, SOCKET_FLAGS, Out(SIZE), Out(FLAGS));
    sock_send(Fd, I32, I32, I32, Out(SIZE));
    sock_shutdown(Fd, SOCKET_FLAGS);
}

/// The hypercall number of the first host function.
pub const HYPERCALL_HOST: u32 = HYPERCALL_WASI + Wasi::ALL.len() as u32;

impl Wasi {
    /// Its hypercall number.
    pub fn number(self) -> u32 {
        HYPERCALL_WASI + self as u32
    }

    /// The call with this hypercall number.
    pub fn from_number(number: u32) -> Option<Self> {
        Self::ALL.get(number.checked_sub(HYPERCALL_WASI)? as usize).copied()
    }

    /// Its WebAssembly parameters.
    pub fn param_types(self) -> impl Iterator<Item = Type> {
        self.params().iter().flat_map(|param| param.types()).copied()
    }

    /// Whether it returns an errno, as all but `proc_exit` do.
    pub fn returns(self) -> bool {
        self != Self::proc_exit
    }

    /// Its parameters, each with the index of its first argument.
    pub fn placed_params(self) -> impl Iterator<Item = (usize, Param)> {
        self.params()
            .iter()
            .scan(0, |next, &param| Some((std::mem::replace(next, *next + param.types().len()), param)))
    }

    /// The memory that its request holds.
    pub fn input(self) -> Input {
        self.placed_params().fold(Input::Nothing, |input, (argument, param)| match (param, input) {
            (Param::Iovecs, _) => Input::Iovecs(argument as u8),
            (Param::Ciovecs, _) => Input::Ciovecs(argument as u8),
            (Param::Path, Input::Path(first)) => Input::Paths(first, argument as u8),
            (Param::Path, _) => Input::Path(argument as u8),
            (Param::Subscriptions, _) => Input::Subscriptions(argument as u8),
            _ => input,
        })
    }
}
