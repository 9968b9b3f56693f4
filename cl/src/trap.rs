//! Why a lane trapped.

macro_rules! trap_codes {
    ($($name:ident $message:literal,)*) => {
        /// The kind of a trap. On the device it is `TRAP_<name>`, and 0 means no trap.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum TrapCode { $(#[doc = $message] $name,)* }

        impl TrapCode {
            /// Every trap.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// The words that the WebAssembly spec tests use for it, where they have any.
            pub fn message(self) -> &'static str {
                match self { $(Self::$name => $message,)* }
            }
        }
    };
}

trap_codes! {
    Unreachable "unreachable",
    MemoryBounds "out of bounds memory access",
    TableBounds "out of bounds table access",
    UndefinedElement "undefined element",
    UninitializedElement "uninitialized element",
    SignatureMismatch "indirect call type mismatch",
    DivideByZero "integer divide by zero",
    IntegerOverflow "integer overflow",
    InvalidConversion "invalid conversion to integer",
    StackExhausted "call stack exhausted",
    UnalignedPointer "unaligned pointer",
    InvalidArgument "invalid enum or flags value",
    MissingMemory "missing required memory export",
    UncaughtException "uncaught exception",
    NullException "null exception reference",
    TooManyExceptions "too many exception references",
    UnknownImport "unknown import",
    NullReference "null reference",
    NullFunction "null function reference",
    InvalidString "invalid utf-8",
    UnknownHandle "unknown handle index",
    WrongHandle "handle used with the wrong type",
    HandleInUse "resource has children",
    TooManyHandles "too many handles",
    InvalidLength "length not allowed in this call",
    InvalidChar "invalid `char` bit pattern",
    BorrowRemains "borrow handles still remain at the end of the call",
    CannotEnter "cannot enter component instance",
    CannotLeave "cannot leave component instance",
}

impl TrapCode {
    /// The number that a lane reports it with.
    pub fn number(self) -> u32 {
        self as u32 + 1
    }

    /// The trap that a lane reports with this number.
    pub fn from_number(number: u32) -> Option<Self> {
        Self::ALL.get(number.checked_sub(1)? as usize).copied()
    }
}
