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

const SIZE: Record = Record { align: 4, fields: &[(0, 4)] };
const WIDE: Record = Record { align: 8, fields: &[(0, 8)] };
const FDSTAT: Record = Record { align: 8, fields: &[(0, 1), (2, 4), (8, 24)] };
const FILESTAT: Record = Record { align: 8, fields: &[(0, 17), (24, 64)] };
const PRESTAT: Record = Record { align: 4, fields: &[(0, 1), (4, 8)] };

/// One or two parameters of a WASI call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Param {
    /// A 32-bit value, or a pointer that the host does not follow.
    I32,
    /// A 64-bit value.
    I64,
    /// A pointer to a result.
    Out(Record),
    /// A pointer and a length: bytes that the call fills.
    OutBytes,
    /// A pointer and a count: buffers that the call reads into.
    Iovecs,
    /// A pointer and a count: buffers that the call writes from.
    Ciovecs,
    /// Two pointers: an array of pointers, and the strings that they point to.
    Strings,
}

impl Param {
    /// The WebAssembly parameters that it stands for.
    pub fn types(self) -> &'static [Type] {
        match self {
            Self::I32 | Self::Out(_) => &[Type::I32],
            Self::I64 => &[Type::I64],
            Self::OutBytes | Self::Iovecs | Self::Ciovecs | Self::Strings => &[Type::I32; 2],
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
}

impl Input {
    pub(crate) const IOVECS: u32 = 0x100;
    pub(crate) const GATHER: u32 = 0x200;

    /// As it stands in a `Hypercall` instruction: flags above the argument's index.
    pub fn encode(self) -> u32 {
        match self {
            Self::Nothing => 0,
            Self::Iovecs(argument) => Self::IOVECS | u32::from(argument),
            Self::Ciovecs(argument) => Self::IOVECS | Self::GATHER | u32::from(argument),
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
    clock_res_get(I32, Out(WIDE));
    clock_time_get(I32, I64, Out(WIDE));
    fd_advise(I32, I64, I64, I32);
    fd_allocate(I32, I64, I64);
    fd_close(I32);
    fd_datasync(I32);
    fd_fdstat_get(I32, Out(FDSTAT));
    fd_fdstat_set_flags(I32, I32);
    fd_fdstat_set_rights(I32, I64, I64);
    fd_filestat_get(I32, Out(FILESTAT));
    fd_filestat_set_size(I32, I64);
    fd_filestat_set_times(I32, I64, I64, I32);
    fd_pread(I32, I32, I32, I64, I32);
    fd_prestat_get(I32, Out(PRESTAT));
    fd_prestat_dir_name(I32, I32, I32);
    fd_pwrite(I32, I32, I32, I64, I32);
    fd_read(I32, Iovecs, Out(SIZE));
    fd_readdir(I32, I32, I32, I64, I32);
    fd_renumber(I32, I32);
    fd_seek(I32, I64, I32, Out(WIDE));
    fd_sync(I32);
    fd_tell(I32, Out(WIDE));
    fd_write(I32, Ciovecs, Out(SIZE));
    path_create_directory(I32, I32, I32);
    path_filestat_get(I32, I32, I32, I32, I32);
    path_filestat_set_times(I32, I32, I32, I32, I64, I64, I32);
    path_link(I32, I32, I32, I32, I32, I32, I32);
    path_open(I32, I32, I32, I32, I32, I64, I64, I32, I32);
    path_readlink(I32, I32, I32, I32, I32, I32);
    path_remove_directory(I32, I32, I32);
    path_rename(I32, I32, I32, I32, I32, I32);
    path_symlink(I32, I32, I32, I32, I32);
    path_unlink_file(I32, I32, I32);
    poll_oneoff(I32, I32, I32, I32);
    proc_exit(I32);
    proc_raise(I32);
    sched_yield();
    random_get(OutBytes);
    sock_accept(I32, I32, I32);
    sock_recv(I32, I32, I32, I32, I32, I32);
    sock_send(I32, I32, I32, I32, I32);
    sock_shutdown(I32, I32);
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

    /// The memory that its request holds.
    pub fn input(self) -> Input {
        let mut argument = 0;
        for param in self.params() {
            match param {
                Param::Iovecs => return Input::Iovecs(argument),
                Param::Ciovecs => return Input::Ciovecs(argument),
                _ => argument += param.types().len() as u8,
            }
        }
        Input::Nothing
    }
}
