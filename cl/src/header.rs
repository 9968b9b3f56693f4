//! Writes this crate's tables as C.

use crate::abi::{CONSTANTS, RECORDS};
use crate::hypercall::{self, Input, Wasi};
use crate::{Class, Control, Opcode, Slots, TrapCode, V128, VectorOp};
use std::fmt::{Result, Write};

const CASES_IN_LEAF: usize = 8;

/// The constants and records.
pub(crate) fn definitions(out: &mut String) -> Result {
    for (name, value) in CONSTANTS {
        writeln!(out, "#define {name} {value}u")?;
    }
    writeln!(out, "#define INPUT_IOVECS {}u", Input::IOVECS)?;
    writeln!(out, "#define INPUT_GATHER {}u", Input::GATHER)?;
    writeln!(out, "#define INPUT_PATH {}u", Input::PATH)?;
    writeln!(out, "#define INPUT_SECOND_PATH_SHIFT {}u", Input::SECOND_PATH_SHIFT)?;
    writeln!(out, "#define INPUT_MAX_PATH_BYTES {}u", hypercall::MAX_PATH_BYTES)?;
    writeln!(out, "#define INPUT_SUBSCRIPTIONS {}u", Input::SUBSCRIPTIONS)?;
    writeln!(out, "#define INPUT_MAX_SUBSCRIPTIONS {}u", hypercall::MAX_SUBSCRIPTIONS)?;
    writeln!(out, "#define INPUT_SUBSCRIPTION_BYTES {}u", hypercall::SUBSCRIPTION_BYTES)?;
    for trap in TrapCode::ALL {
        writeln!(out, "#define TRAP_{trap:?} {}u", trap.number())?;
    }
    for &control in Control::ALL {
        writeln!(out, "#define OP_{control:?} {}", control as u16)?;
    }
    let rare = &Control::ALL[Control::Halt as usize..];
    let cases: String = rare.iter().map(|control| format!(" case OP_{control:?}:")).collect();
    writeln!(out, "#define RARE_CASES{cases}\n#define IS_RARE(op) ((op) - OP_Halt < {}u)", rare.len())?;
    for call in Wasi::ALL {
        writeln!(out, "#define WASI_{} {}", call.name(), call.number())?;
    }
    for (name, fields) in RECORDS {
        writeln!(out, "\ntypedef struct MAY_ALIAS {{")?;
        for (ty, field) in *fields {
            match ty.trim_matches(['[', ']']).split_once(';') {
                Some((element, length)) => writeln!(out, "  {element} {field}[{}];", length.trim())?,
                // In device code `i64` is WebAssembly's, which is unsigned.
                None => writeln!(out, "  {} {field};", ty.replace("i64", "s64"))?,
            }
        }
        writeln!(out, "}} {name};")?;
    }
    Ok(())
}

/// The macro `OPERATOR_CASES`: the interpreter's case for each operator whose opcode is `wanted`.
pub(crate) fn operator_cases(out: &mut String, wanted: impl Fn(usize) -> bool) -> Result {
    let case = |(number, &opcode)| {
        let Opcode::Operator(op, form) = opcode else { return None };
        let (param, value) = (op.params()[0].name(), op.value().name());
        let rest = match op.class() {
            Class::Load(bytes) | Class::Store(bytes) => bytes.to_string(),
            Class::Arithmetic => format!("{param}, GIVE_CANONICAL"),
            Class::Checked => format!("{param}, GIVE_CHECKED"),
            Class::Plain | Class::Comparison | Class::Bitwise => format!("{param}, GIVE"),
        };
        wanted(number).then(|| (number, format!("CASE_{form:?}({number}, {op:?}, {value}, {rest})")))
    };
    write!(out, "\n#define FIRST_OPERATOR {}\n#define OPERATOR_CASES", Control::ALL.len())?;
    write_cases(out, &Opcode::all().iter().enumerate().filter_map(case).collect::<Vec<_>>())?;
    writeln!(out)
}

/// Lists numbered cases in rising order, with the marks that can make a tree of them. See `switch.cl`.
fn write_cases(out: &mut String, cases: &[(usize, String)]) -> Result {
    if cases.len() <= CASES_IN_LEAF {
        write!(out, " \\\n  BEGIN_CASES")?;
        cases.iter().try_for_each(|(_, case)| write!(out, " \\\n  {case}"))?;
        return write!(out, " END_CASES");
    }
    let (lower, upper) = cases.split_at(cases.len() / 2);
    write!(out, " IF_BELOW({})", upper[0].0)?;
    write_cases(out, lower)?;
    write!(out, " OTHERWISE")?;
    write_cases(out, upper)
}

/// The macro `VECTOR_CASES`: the interpreter's case for each of these operators.
pub(crate) fn vector_cases(out: &mut String, operators: &[VectorOp]) -> Result {
    let name = |ty: Slots| if ty == V128 { "v128" } else { ty[0].name() };
    write!(out, "\n#define VECTORS {}\n#define VECTOR_CASES", u8::from(!operators.is_empty()))?;
    let case = |&op: &VectorOp| {
        let (params, result) = op.signature();
        let operand = |(&ty, field)| format!("VECTOR_IN({}, {field})", name(ty));
        let operands = params.iter().zip(["a", "b", "x"]).map(operand).collect::<Vec<_>>().join(", ");
        let case = match name(result) {
            "v128" => format!("CASE_VECTOR({}, {op:?}({operands}))", op as u32),
            scalar => format!("CASE_SCALAR({}, {scalar}, {op:?}({operands}))", op as u32),
        };
        (op as usize, case)
    };
    write_cases(out, &operators.iter().map(case).collect::<Vec<_>>())?;
    writeln!(out)
}
