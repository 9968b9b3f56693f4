//! One instruction, and how nvdisasm spells it: `@!P0 IADD3.X R1, R2, -R3, RZ, P1, !PT`.

use super::operand::{Kind, Operand, Predicate};
use std::collections::HashMap;

/// Defines an enum, and a function that finds a variant by its spelling.
macro_rules! spelled {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $($spelling:literal)|+,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($variant,)* }

        impl $name {
            fn parse(text: &str) -> Option<Self> {
                match text {
                    $($($spelling)|+ => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

spelled! {
    /// A spelling that starts with `U` is the same operation on uniform registers, which a warp shares.
    Opcode {
        Move = "MOV" | "UMOV",
        HalfMultiplyAdd = "HFMA2",
        ToUniform = "R2UR",
        ReadSpecial = "S2R" | "S2UR",
        ReadSpecialPair = "CS2R",
        Select = "SEL" | "USEL",
        PredicatesToRegister = "P2R" | "UP2UR",
        RegisterToPredicates = "R2P",

        Add = "VIADD",
        AddThree = "IADD3" | "UIADD3",
        MultiplyAdd = "IMAD" | "UIMAD",
        ShiftAdd = "LEA" | "ULEA",
        Absolute = "IABS",
        MinMax = "VIMNMX",
        MinMaxThree = "VIMNMX3",
        AddMinMax = "VIADDMNMX",
        DotProduct = "IDP",
        Compare = "ISETP" | "UISETP",

        Logic = "LOP3" | "ULOP3",
        PredicateLogic = "PLOP3" | "UPLOP3",
        FunnelShift = "SHF" | "USHF",
        PermuteBytes = "PRMT" | "UPRMT",
        CountBits = "POPC" | "UPOPC",
        FindLeadingOne = "FLO" | "UFLO",
        ReverseBits = "BREV" | "UBREV",
        BitMask = "BMSK" | "UBMSK",
        Extend = "SGXT" | "USGXT",

        FloatAdd = "FADD",
        FloatMultiply = "FMUL",
        FloatMultiplyAdd = "FFMA",
        FloatSelect = "FSEL",
        FloatMinMax = "FMNMX",
        FloatCompare = "FSETP",
        FloatCompareToRegister = "FSET",
        CheckDivision = "FCHK",
        Approximate = "MUFU",
        DoubleAdd = "DADD",
        DoubleMultiply = "DMUL",
        DoubleMultiplyAdd = "DFMA",
        DoubleCompare = "DSETP",

        IntegerToFloat = "I2F" | "I2FP",
        FloatToInteger = "F2I",
        FloatToFloat = "F2F",
        RoundFloat = "FRND",

        LoadConstant = "LDC" | "ULDC",
        LoadGeneric = "LD",
        LoadGlobal = "LDG",
        LoadShared = "LDS",
        LoadLocal = "LDL",
        StoreGeneric = "ST",
        StoreGlobal = "STG",
        StoreShared = "STS",
        StoreLocal = "STL",
        AtomicGlobal = "ATOM" | "ATOMG" | "RED" | "REDG",
        AtomicShared = "ATOMS",

        Vote = "VOTE" | "VOTEU",
        Shuffle = "SHFL",
        Reduce = "REDUX",

        Branch = "BRA",
        BranchIndirect = "BRX",
        Call = "CALL",
        Return = "RET",
        Exit = "EXIT",
        SetBarrier = "BSSY",
        WaitAtBarrier = "BSYNC",
        LeaveBarrier = "BREAK",
        MoveBarrier = "BMOV",
        SyncWarp = "WARPSYNC",
        SyncBlock = "BAR",

        // Each of these only orders or delays what is done here one step at a time anyway.
        NoEffect = "NOP" | "YIELD" | "NANOSLEEP" | "ENDCOLLECTIVE" | "MEMBAR" | "ERRBAR" | "CGAERRBAR"
            | "CCTL" | "DEPBAR",
    }
}

spelled! {
    /// What follows the opcode, each after a dot.
    Modifier {
        U8 = "U8", S8 = "S8", U16 = "U16", S16 = "S16", U32 = "U32", S32 = "S32", U64 = "U64", S64 = "S64",
        F32 = "F32", F64 = "F64", Bits32 = "32", Bits64 = "64", Bits128 = "128",
        U16Pair = "U16x2", S16Pair = "S16x2", FourBytes = "4A", TwoHalves = "2A", Low = "LO",

        High = "HI", Wide = "WIDE", WithCarry = "X", Extended = "EX", SignExtend = "SX32",
        Left = "L", Wrap = "W", ShiftAmount = "SH", NotNegative = "RELU",

        Less = "LT", Equal = "EQ", LessOrEqual = "LE", Greater = "GT", NotEqual = "NE", GreaterOrEqual = "GE",
        LessOrNan = "LTU", EqualOrNan = "EQU", LessOrEqualOrNan = "LEU", GreaterOrNan = "GTU",
        NotEqualOrNan = "NEU", GreaterOrEqualOrNan = "GEU", Number = "NUM", Nan = "NAN", AsFloat = "BF",

        And = "AND", Or = "OR", Xor = "XOR", Sum = "ADD" | "SUM", Min = "MIN", Max = "MAX",
        Exchange = "EXCH", CompareAndSwap = "CAS",

        RoundDown = "RM" | "FLOOR", RoundUp = "RP" | "CEIL", RoundToZero = "RZ" | "TRUNC", FlushToZero = "FTZ",
        Reciprocal = "RCP", ReciprocalRoot = "RSQ", DoubleReciprocal = "RCP64H", DoubleReciprocalRoot = "RSQ64H",

        All = "ALL", Any = "ANY", Up = "UP", Down = "DOWN", Butterfly = "BFLY", Index = "IDX",
        IfDiverged = "DIV", IfConverged = "CONV", Clear = "CLEAR", Sync = "SYNC",

        // Defaults, hints for caches, and other names for special cases of the same operation.
        NoEffect = "R" | "RN" | "E" | "LUT" | "MOV" | "IADD" | "SHL" | "MMA" | "NTZ" | "REL" | "NOINC" | "NODEC"
            | "COLLECTIVE" | "CONSTANT" | "STRONG" | "GPU" | "SYS" | "SM" | "CTA" | "SC" | "LU" | "IVALL"
            | "DEFER_BLOCKING" | "EXCLUSIVE",
    }
}

/// The assembler's plan for an instruction's timing, from the upper word of its encoding.
#[derive(Clone, Copy)]
pub struct Schedule {
    /// Cycles before the next instruction may issue.
    pub stall: u64,
    /// The scoreboards that it holds until it has written its result, and until it has read its operands.
    pub write_scoreboard: usize,
    pub read_scoreboard: usize,
    /// A bit for each scoreboard that it waits for.
    pub waits: u32,
}

pub struct Instruction {
    /// `None` if the opcode, a modifier or an operand is not emulated. That is a fault only if it runs.
    pub opcode: Option<Opcode>,
    modifiers: u128,
    /// Only the lanes for which this holds execute it.
    pub guard: Predicate,
    pub operands: Vec<Operand>,
    pub schedule: Schedule,
    pub text: String,
}

impl Instruction {
    /// `labels` gives the index of the instruction at each label.
    pub fn parse(text: &str, encoding: [u64; 2], labels: &HashMap<&str, usize>) -> Self {
        let mut words = text.split([',', ' ']).filter(|word| !word.is_empty()).peekable();
        let guard = words.next_if(|word| word.starts_with('@')).and_then(|word| Predicate::parse(&word[1..]));
        let mnemonic = words.next().expect("an instruction has an opcode");
        // The destination's type comes first. Leaving it out here leaves the source's, as in other conversions.
        let mnemonic = mnemonic.replace(".F64.F32", ".F32").replace(".F32.F64", ".F64");
        let mut parts = mnemonic.split('.');
        let opcode = parts.next().and_then(Opcode::parse);
        let modifiers: Option<Vec<_>> = parts.map(Modifier::parse).collect();
        let operands: Option<Vec<_>> = words.map(|word| Operand::parse(word, encoding[0], labels)).collect();
        let control = encoding[1] >> 41;
        Self {
            opcode: opcode.filter(|_| modifiers.is_some() && operands.is_some()),
            modifiers: modifiers.into_iter().flatten().fold(0, |set, modifier| set | 1 << modifier as u32),
            guard: guard.unwrap_or(Predicate::TRUE),
            operands: operands.unwrap_or_default(),
            schedule: Schedule {
                stall: (control & 15).max(1),
                write_scoreboard: (control >> 5 & 7) as usize,
                read_scoreboard: (control >> 8 & 7) as usize,
                waits: (control >> 11 & 63) as u32,
            },
            text: text.into(),
        }
    }

    #[inline]
    pub fn has(&self, modifier: Modifier) -> bool {
        self.modifiers >> modifier as u32 & 1 != 0
    }

    #[inline]
    pub fn has_any<const N: usize>(&self, modifiers: [Modifier; N]) -> bool {
        modifiers.into_iter().any(|modifier| self.has(modifier))
    }

    /// For an addition: the predicates after the destination, which take the carries, and the sources.
    pub fn carries_and_sources(&self) -> (&[Operand], &[Operand]) {
        let rest = &self.operands[1..];
        rest.split_at(rest.iter().take_while(|operand| matches!(operand.kind, Kind::Predicate(_))).count())
    }

    pub fn last_operand(&self) -> &Operand {
        self.operands.last().expect("it has operands")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Instruction {
        Instruction::parse(text, [0; 2], &HashMap::new())
    }

    #[test]
    fn parts_are_told_apart() {
        let instruction = parse("@!P1 IADD3.X R4, P0, ~R2.reuse, -0x1, RZ, P2, !PT");
        assert_eq!((instruction.opcode, instruction.guard.inverted), (Some(Opcode::AddThree), true));
        assert!(instruction.has(Modifier::WithCarry) && !instruction.has(Modifier::Wide));
        let (carries, sources) = instruction.carries_and_sources();
        assert_eq!((carries.len(), sources.len(), sources[0].inverted), (1, 5, true));
    }

    #[test]
    fn nothing_unknown_is_passed_over() {
        for text in ["TEX R0, R1", "FMUL.M2 R0, R1, R2", "MOV R0, R1.H1_H1"] {
            assert_eq!(parse(text).opcode, None, "{text}");
        }
    }
}
