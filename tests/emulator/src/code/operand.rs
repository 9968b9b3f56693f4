//! An instruction's operands, and how nvdisasm spells them.

use std::collections::HashMap;

/// `R0` to `R254` and `RZ`, followed by the uniform registers `UR0` to `UR62` and `URZ`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register(pub usize);

impl Register {
    pub const COUNT: usize = 256 + 64;
    /// These two read as zero, and ignore what is written to them.
    pub const ZERO: Self = Self(255);
    pub const UNIFORM_ZERO: Self = Self(256 + 63);

    fn parse(text: &str) -> Option<Self> {
        match (text, text.strip_prefix("UR")) {
            ("RZ", _) => Some(Self::ZERO),
            ("URZ", _) => Some(Self::UNIFORM_ZERO),
            (_, Some(number)) => Some(Self(256 + number.parse::<usize>().ok()?)),
            _ => Some(Self(text.strip_prefix('R')?.parse().ok()?)),
        }
    }

    pub fn is_zero(self) -> bool {
        self == Self::ZERO || self == Self::UNIFORM_ZERO
    }

    pub fn is_uniform(self) -> bool {
        self.0 > Self::ZERO.0
    }

    /// The register that holds this word of a value that starts here.
    pub fn word(self, word: usize) -> Self {
        if self.is_zero() { self } else { Self(self.0 + word) }
    }
}

/// `P0` to `P6` and `PT`, which is always true, followed by the uniform `UP0` to `UP6` and `UPT`.
#[derive(Clone, Copy, Debug)]
pub struct Predicate {
    pub index: usize,
    pub inverted: bool,
}

impl Predicate {
    pub const COUNT: usize = 16;
    pub const TRUE: Self = Self { index: 7, inverted: false };

    pub(super) fn parse(text: &str) -> Option<Self> {
        let name = text.trim_start_matches('!');
        let (first, number) =
            name.strip_prefix("UP").map(|n| (8, n)).or(name.strip_prefix('P').map(|n| (0, n)))?;
        let number = if number == "T" { Self::TRUE.index } else { number.parse().ok()? };
        Some(Self { index: first + number, inverted: text.starts_with('!') })
    }

    pub fn is_constant(self) -> bool {
        self.index % 8 == Self::TRUE.index
    }

    pub fn is_uniform(self) -> bool {
        self.index >= 8
    }
}

/// The sum in brackets, such as `[R2.64+UR4+0x10]`.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub base: Register,
    pub uniform: Register,
    pub offset: i64,
}

impl Address {
    /// Takes the last brackets of `text`. A descriptor may stand ahead of them, and only steers caches.
    fn parse(text: &str) -> Option<Self> {
        let mut address = Self { base: Register::ZERO, uniform: Register::UNIFORM_ZERO, offset: 0 };
        for term in text.rsplit_once('[')?.1.strip_suffix(']')?.split('+') {
            match Register::parse(term.trim_end_matches(".64")) {
                Some(register) if register.is_uniform() => address.uniform = register,
                Some(register) => address.base = register,
                None => address.offset = hexadecimal(term)?,
            }
        }
        Some(address)
    }
}

#[derive(Clone, Debug)]
pub enum Kind {
    Register(Register),
    /// One byte of a register, such as `R4.B1`.
    Byte(Register, u32),
    Predicate(Predicate),
    /// A float's bits. For a double they are the upper half, and the lower is zero.
    Immediate(i64),
    /// `c[bank][address]`.
    Constant(u8, Address),
    Memory(Address),
    /// The index of an instruction.
    Label(usize),
    /// A convergence barrier, `B0` to `B15`.
    Barrier(usize),
    /// A special register, such as `SR_TID.X`, or `PR` for all predicates.
    Special(String),
}

#[derive(Clone, Debug)]
pub struct Operand {
    pub kind: Kind,
    /// `-R1`
    pub negated: bool,
    /// `~R1`
    pub inverted: bool,
    /// `|R1|`
    pub absolute: bool,
}

impl Operand {
    /// `encoding` is the lower word of the instruction. It has a float's exact bits, where the text is rounded.
    pub(super) fn parse(text: &str, encoding: u64, labels: &HashMap<&str, usize>) -> Option<Self> {
        let plain = |kind| Some(Self { kind, negated: false, inverted: false, absolute: false });
        let text = text.replace(".reuse", "");
        let name = text.trim_matches(['+', '-', '~', '|']);
        if let Some(label) = text.strip_prefix("`(") {
            return plain(Kind::Label(*labels.get(label.strip_suffix(')')?)?));
        } else if let Some(number) = hexadecimal(&text) {
            return plain(Kind::Immediate(number));
        } else if name.parse::<f64>().is_ok() || name.ends_with("NAN") {
            return plain(Kind::Immediate((encoding >> 32) as i64));
        }
        let (negated, inverted) = (text.starts_with('-'), text.starts_with('~'));
        Some(Self { kind: named(name)?, negated, inverted, absolute: text.contains('|') })
    }
}

fn named(name: &str) -> Option<Kind> {
    Some(if let Some(rest) = name.strip_prefix("c[") {
        Kind::Constant(hexadecimal(rest.split_once(']')?.0)? as u8, Address::parse(rest)?)
    } else if name.ends_with(']') {
        Kind::Memory(Address::parse(name)?)
    } else if name.starts_with("SR") || name.ends_with("PR") {
        Kind::Special(name.into())
    } else if let Some(predicate) = Predicate::parse(name) {
        Kind::Predicate(predicate)
    } else if let Some(number) = name.strip_prefix('B') {
        Kind::Barrier(number.parse().ok()?)
    } else if let Some((register, byte)) = name.split_once(".B") {
        Kind::Byte(Register::parse(register)?, byte.parse().ok()?)
    } else {
        Kind::Register(Register::parse(name)?)
    })
}

fn hexadecimal(text: &str) -> Option<i64> {
    let magnitude = u64::from_str_radix(text.trim_start_matches('-').strip_prefix("0x")?, 16).ok()? as i64;
    Some(if text.starts_with('-') { magnitude.wrapping_neg() } else { magnitude })
}
