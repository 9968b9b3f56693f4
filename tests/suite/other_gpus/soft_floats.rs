//! Every operator on floats gives in software what the host's own arithmetic does, on `sim`.

use crate::support::*;
use gpuwasm::unstable::{self, SoftFloats};
use gpuwasm::{Module, Value};
use gpuwasm_cl::{Class, Op, Type, V128, VectorOp};

const LANES: usize = 8;
/// A case has three operands of 16 bytes, and then a result for each operator.
const OPERAND_BYTES: usize = 48;

/// The text format's name for a name such as `I32TruncSatF32S` or `F32x4DemoteF64x2Zero`.
fn text_name(name: String) -> String {
    let words: String = name
        .replace("PM", "Pm")
        .chars()
        .map(|c| if c.is_uppercase() { format!("_{c}") } else { c.into() })
        .collect();
    words[1..].replacen('_', ".", 1).to_lowercase()
}

/// The operators whose operands or results are floats, with those types.
fn operators() -> Vec<(String, Vec<&'static str>, &'static str)> {
    let scalar = Op::ALL.iter().filter(|op| !matches!(op.class(), Class::Load(_) | Class::Store(_)));
    let scalar = scalar
        .map(|op| (format!("{op:?}"), op.params().iter().map(|ty| ty.name()).collect(), op.value().name()));
    let vector = VectorOp::ALL.iter().map(|op| (format!("{op:?}"), op.signature()));
    let name = |ty: &[Type]| if ty == V128 { "v128" } else { ty[0].name() };
    let vector =
        vector.map(|(op, (params, result))| (op, params.iter().map(|ty| name(ty)).collect(), name(result)));
    let is_wanted = |name: &str| (name.contains("F32") || name.contains("F64")) && !name.contains("Lane");
    scalar
        .chain(vector)
        .filter(|(name, ..)| is_wanted(name))
        .map(|(name, params, result)| (text_name(name), params, result))
        .collect()
}

/// `all` applies each operator that cannot trap to so many cases. `trapping` applies one of the others to one case.
fn source() -> String {
    let (mut plain, mut trapping) = (String::new(), String::new());
    for (number, (name, params, result)) in operators().into_iter().enumerate() {
        let load = |(at, ty)| format!("({ty}.load offset={} (local.get $case))", 16 * at);
        let operands: String = params.into_iter().enumerate().map(load).collect();
        let code = format!(
            "({result}.store offset={} (local.get $case) ({name} {operands}))",
            OPERAND_BYTES + 16 * number
        );
        match name.starts_with('i') && name.contains(".trunc_f") {
            true => {
                trapping += &format!(
                    "(if (i32.eq (local.get $which) (i32.const {})) (then {code}))",
                    trapping.matches("(if").count()
                )
            }
            false => plain += &code,
        }
    }
    format!(
        r#"(module (memory (export "memory") 32)
          (func (export "all") (param $end i32) (local $case i32) (loop $next {plain}
            (br_if $next (i32.lt_u (local.tee $case (i32.add (local.get $case) (i32.const {}))) (local.get $end)))))
          (func (export "trapping") (param $which i32) (param $case i32) {trapping}))"#,
        case_bytes()
    )
}

fn case_bytes() -> usize {
    OPERAND_BYTES + 16 * operators().len()
}

/// A float whose fields are near their ends, or near those of another. Runs of equal bits make ties and long carries.
fn float(random: &mut fastrand::Rng, width: u32, near: u64) -> u64 {
    let fraction_bits = if width == 32 { 23 } else { 52 };
    let (bias, mask) = ((1 << (width - fraction_bits - 2)) - 1, (1 << fraction_bits) - 1);
    let field = (near >> fraction_bits) as i64 & (2 * bias + 1);
    let exponent = match random.u32(..10) {
        0 => random.i64(-2..4),
        1 => 2 * bias + random.i64(-2..3),
        2 => bias + [31, 32, 63, 64][random.usize(..4)] - random.i64(0..2),
        3 | 4 => bias + random.i64(-3..56),
        5 => field + random.i64(-60..60),
        // The product or the quotient is then nearly subnormal.
        6 => [bias - field, bias + field][random.usize(..2)] + random.i64(-55..55),
        7 => random.i64(0..2 * bias),
        _ => field + random.i64(-1..2),
    };
    let (ones, other) = (mask >> random.u32(..=fraction_bits), mask >> random.u32(..=fraction_bits));
    let fractions = [
        0,
        ones,
        ones ^ other,
        !ones,
        (ones + 1) | (other + 1),
        near,
        near + 1,
        random.u64(..) & !ones,
        random.u64(..),
    ];
    let exponent = exponent.clamp(0, 2 * bias + 1) as u64;
    u64::from(random.bool()) << (width - 1)
        | exponent << fraction_bits
        | random.choice(fractions).unwrap() & mask
}

/// Three vectors of one type of float. The third often cancels the product of the others.
fn operands(random: &mut fastrand::Rng) -> Vec<u8> {
    let (width, mut vectors) = (if random.bool() { 32 } else { 64 }, [0_u128; 3]);
    for place in (0..128).step_by(width as usize) {
        let near = random.u64(..) >> 1;
        let a = float(random, width, near);
        let b = float(random, width, a & u64::MAX >> 1);
        let product = match width {
            32 => (-f32::from_bits(a as u32) * f32::from_bits(b as u32)).to_bits().into(),
            _ => (-f64::from_bits(a) * f64::from_bits(b)).to_bits(),
        };
        let c = if random.u32(..3) == 0 { product } else { float(random, width, product & u64::MAX >> 1) };
        vectors.iter_mut().zip([a, b, c]).for_each(|(vector, bits)| *vector |= u128::from(bits) << place);
    }
    vectors.map(u128::to_le_bytes).concat()
}

fn agrees_with_the_host(config: Config, types: SoftFloats) {
    let builder = unstable::soft_floats(config.builder(), types);
    let module = Module::from_bytes(&builder.build().unwrap(), source()).unwrap();
    assert!(config.1 != gpuwasm::Tier::Compile || module.compile().unwrap() > 0);
    let mut both = [SIM.module(source()), module].map(|module| module.batch().instantiate(LANES).unwrap());
    let (operators, case_bytes, mut random) = (operators(), case_bytes(), fastrand::Rng::with_seed(1));
    let (cases, mut traps) = ((2 << 20) / case_bytes, std::collections::BTreeSet::new());
    for _ in 0..10 * rounds() {
        let case = |_| [operands(&mut random), vec![0; case_bytes - OPERAND_BYTES]].concat();
        let memories: Vec<_> = (0..LANES * cases).flat_map(case).collect();
        let [expected, found] = both.each_mut().map(|instances| {
            memories
                .chunks(cases * case_bytes)
                .enumerate()
                .for_each(|(lane, bytes)| instances.write(lane, 0, bytes).unwrap());
            let mut outcomes = instances.call("all", |_| [Value::I32((cases * case_bytes) as i32)]).unwrap();
            for call in 0..32 {
                outcomes.extend(
                    instances
                        .call("trapping", |_| [call % 8, call * case_bytes as i32].map(Value::I32))
                        .unwrap(),
                );
            }
            let kinds: Vec<_> =
                outcomes.into_iter().map(|outcome| outcome.trap.map(|trap| trap.kind)).collect();
            (
                kinds,
                instances.read_each((0..LANES).map(|lane| (lane, 0, cases * case_bytes))).unwrap().concat(),
            )
        });
        assert_eq!(found.0, expected.0);
        traps.extend(found.0);
        for (expected, found) in
            expected.1.chunks(case_bytes).zip(found.1.chunks(case_bytes)).filter(|(a, b)| a != b)
        {
            let [expected, found] = [expected, found].map(|case| {
                case.as_chunks().0.iter().map(|&bytes| u128::from_le_bytes(bytes)).collect::<Vec<_>>()
            });
            for ((name, ..), (ours, theirs)) in operators.iter().zip(found[3..].iter().zip(&expected[3..])) {
                assert!(
                    ours == theirs,
                    "{name} of {:032x?} gives {ours:032x}, not {theirs:032x}",
                    &found[..3]
                );
            }
        }
    }
    assert_eq!(traps.len(), 3, "{traps:?}");
    config.assert_tier(&both[1].take_stats());
}

fn both_types(config: Config) {
    agrees_with_the_host(config, SoftFloats { f32: true, f64: true, fma: false });
}
test_in!(both_types: COMPILED, #[ignore = "slow"] INTERPRETED, #[ignore = "slow"] COMPILED_WARPS, #[ignore = "slow"] LOCKSTEP);

#[test]
#[ignore = "slow"]
fn one_at_a_time() {
    let none = SoftFloats::NONE;
    for types in [
        SoftFloats { f32: true, ..none },
        SoftFloats { f64: true, ..none },
        SoftFloats { fma: true, ..none },
        none,
    ] {
        agrees_with_the_host(COMPILED, types);
    }
}
