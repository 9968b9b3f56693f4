//! The kernel that tries a device's floats, and what the host's own arithmetic says that it must give.

use gpuwasm_cl::{SoftFloats, Target, numeric_source};
use std::fmt::Write;

/// Each work-item takes one case: three operands for f32, and three for f64.
pub(super) type Case = [[u64; 3]; 2];

/// An expression on the operands `a`, `b` and `c` as floats, and on the integer `n`, which has the bits of f64's `a`.
struct Trial {
    /// In device code. It gives the bits of its result.
    code: String,
    expected: fn([u64; 3], u64) -> u64,
    is_f64: bool,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Plain,
    Fused,
    /// Its result is of the other float type.
    Conversion,
}

/// A number's bits as a slot holds them, with a NaN made canonical.
trait Bits {
    fn bits(self) -> u64;
}

macro_rules! bits {
    ($($ty:ty, |$value:ident| $bits:expr;)*) => {$(
        impl Bits for $ty {
            fn bits(self) -> u64 {
                let $value = self;
                $bits
            }
        }
    )*};
}

bits! {
    f32, |value| if value.is_nan() { 0x7fc0_0000 } else { value.to_bits().into() };
    f64, |value| if value.is_nan() { 0x7ff8 << 48 } else { value.to_bits() };
    bool, |value| value.into();
    u32, |value| value.into();
    u64, |value| value;
}

macro_rules! trials_of {
    ($float:ident, $other:ident, $conversion:literal) => {{
        macro_rules! trial {
            ($code:expr, |$a:pat_param, $b:pat_param, $c:pat_param, $n:pat_param| $meaning:expr) => {
                Trial {
                    code: $code.replace('#', &stringify!($float)[1..]),
                    expected: |operands, $n| {
                        let [$a, $b, $c] = operands.map(|bits| $float::from_bits(bits as _));
                        $meaning.bits()
                    },
                    is_f64: size_of::<$float>() == 8,
                    kind: Kind::Plain,
                }
            };
        }
        let float = |code: &str| format!("f#_bits(canonical_f#({code}))");
        fn least(a: $float, b: $float) -> $float {
            a.partial_cmp(&b).map_or($float::NAN, |_| std::cmp::min_by(a, b, $float::total_cmp))
        }
        let converted = format!("{0}_bits(canonical_{0}({1}(a)))", stringify!($other), $conversion);
        [
            trial!(float("F#Add(a, b)"), |a, b, _, _| a + b),
            trial!(float("F#Sub(a, b)"), |a, b, _, _| a - b),
            trial!(float("F#Mul(a, b)"), |a, b, _, _| a * b),
            trial!(float("F#Div(a, b)"), |a, b, _, _| a / b),
            trial!(float("F#Sqrt(a)"), |a, _, _, _| a.sqrt()),
            Trial { kind: Kind::Fused, ..trial!(float("FUSED#(a, b, c)"), |a, b, c, _| a.mul_add(b, c)) },
            // A driver may not fuse these.
            trial!(float("F#Add(F#Mul(b, a), c)"), |a, b, c, _| b * a + c),
            trial!(float("F#Ceil(a)"), |a, _, _, _| a.ceil()),
            trial!(float("F#Floor(a)"), |a, _, _, _| a.floor()),
            trial!(float("F#Trunc(a)"), |a, _, _, _| a.trunc()),
            trial!(float("F#Nearest(a)"), |a, _, _, _| a.round_ties_even()),
            trial!(float("F#Min(a, b)"), |a, b, _, _| least(a, b)),
            trial!(float("F#Max(a, b)"), |a, b, _, _| -least(-a, -b)),
            trial!(float("F#ConvertI32S((i32)n)"), |_, _, _, n| n as i32 as $float),
            trial!(float("F#ConvertI32U((i32)n)"), |_, _, _, n| n as u32 as $float),
            trial!(float("F#ConvertI64S(n)"), |_, _, _, n| n as i64 as $float),
            trial!(float("F#ConvertI64U(n)"), |_, _, _, n| n as $float),
            trial!("F#Eq(a, b)", |a, b, _, _| a == b),
            trial!("F#Lt(a, b)", |a, b, _, _| a < b),
            trial!("F#Ge(a, b)", |a, b, _, _| a >= b),
            trial!("I32TruncSatF#S(a)", |a, _, _, _| a as i32 as u32),
            trial!("I32TruncSatF#U(a)", |a, _, _, _| a as u32),
            trial!("I64TruncSatF#S(a)", |a, _, _, _| a as i64 as u64),
            trial!("I64TruncSatF#U(a)", |a, _, _, _| a as u64),
            Trial { kind: Kind::Conversion, ..trial!(converted, |a, _, _, _| a as $other) },
        ]
    }};
}

fn trials() -> impl Iterator<Item = Trial> {
    trials_of!(f32, f64, "F64PromoteF32").into_iter().chain(trials_of!(f64, f32, "F32DemoteF64"))
}

macro_rules! case_of {
    ($float:ident, $number:expr, $random:expr) => {{
        let (tiny, normal) = ($float::from_bits(1), $float::MIN_POSITIVE);
        let edges =
            [0.0, tiny, normal - tiny, normal, 0.5, 1.0, 1.0 + $float::EPSILON, 2.5, 3.0, 2147483648.0];
        let edges = [&edges[..], &[1e19, $float::MAX, $float::INFINITY, $float::NAN]].concat();
        let edge = |at: usize| if at % 2 == 0 { edges[at / 2] } else { -edges[at / 2] };
        let (number, count): (usize, _) = ($number, 2 * edges.len());
        let [a, b] = match number < count * count {
            true => [edge(number / count), edge(number % count)],
            // Those with few high bits are subnormal, and the others near 1.
            false => [(); 2].map(|()| match $random.u8(..4) {
                0 => $float::from_bits($random.u64(..) as _),
                1 => $float::from_bits(($random.u64(..) >> (62 - $float::MANTISSA_DIGITS)) as _),
                _ => ($random.f64() * 64.0 - 32.0) as $float,
            }),
        };
        // What cancels a product shows all of its bits.
        let c = if $random.bool() { -(a * b) } else { edge($random.usize(..count)) };
        [a, b, c].map(|value| u64::from(value.to_bits()))
    }};
}

/// Every pair of some values at the edges, and then seeded ones.
pub(super) fn cases() -> Vec<Case> {
    let mut random = fastrand::Rng::with_seed(0);
    (0..2048).map(|number| [case_of!(f32, number, random), case_of!(f64, number, random)]).collect()
}

/// How many results a case has. The first says whether f64 was in software, and the last is that of `nesting.rs`.
pub(super) fn results_per_case() -> usize {
    2 + trials().count()
}

/// OpenCL C, in which f64 is in software also if the compiler lacks it. Its buffers are the cases and the results.
pub(super) fn source(soft_floats: SoftFloats) -> String {
    let [own, lacking] = [soft_floats, SoftFloats { f64: true, ..soft_floats }]
        .map(|soft_floats| numeric_source(Target { soft_floats, ..Target::scalar(1) }));
    let unused: String =
        (2..crate::device::KERNEL_ARGUMENTS).map(|n| format!(", GLOBAL u8 *unused{n}")).collect();
    let mut body = String::new();
    for (number, Trial { code, is_f64, .. }) in (1..).zip(trials()) {
        let (ty, first) = if is_f64 { ("f64", 3) } else { ("f32", 0) };
        let [a, b, c] = [0, 1, 2].map(|operand| format!("{ty}_from(cases[{}])", first + operand));
        _ = writeln!(body, "  {{ const {ty} a = {a}, b = {b}, c = {c}; results[{number}] = {code}; }}");
    }
    body += &super::nesting::code(&format!("results[{}]", results_per_case() - 1));
    format!(
        "#ifdef cl_khr_fp64\n{own}\n#else\n{lacking}\n#endif
        __kernel void data_init() {{}}
        __kernel void wasm_entry(GLOBAL const u64 *cases, GLOBAL u64 *results{unused}) {{
          cases += 6 * WORK_ITEM;
          results += {} * WORK_ITEM;
          const u64 n = cases[3];
          results[0] = SOFT_F64;\n{body}}}",
        results_per_case()
    )
}

pub(super) struct Verdict {
    /// The types that must be in software, as far as these results show.
    pub soft_floats: SoftFloats,
    /// The first trial that went wrong.
    pub wrong: Option<String>,
}

pub(super) fn judge(cases: &[Case], results: &[u64]) -> Verdict {
    let is_wrong = |(number, trial): &(usize, Trial)| {
        let mut all = cases.iter().zip(results.chunks(results_per_case()));
        all.any(|(case, results)| {
            results[*number] != (trial.expected)(case[usize::from(trial.is_f64)], case[1][0])
        })
    };
    let wrong: Vec<_> = (1..).zip(trials()).filter(is_wrong).map(|(_, trial)| trial).collect();
    wrong.iter().for_each(|trial| tracing::debug!("the device gets this wrong: {}", trial.code));
    let is_wrong = |kind, is_f64| wrong.iter().any(|trial| (trial.kind, trial.is_f64) == (kind, is_f64));
    let [f32, f64] = [false, true].map(|is_f64| is_wrong(Kind::Plain, is_f64));
    // Conversions are in software once either type is.
    let converts_badly = is_wrong(Kind::Conversion, false) || is_wrong(Kind::Conversion, true);
    let soft_floats = SoftFloats {
        f32: f32 || converts_badly && !f64,
        f64: f64 || results[0] != 0,
        fma: is_wrong(Kind::Fused, false) && !f32 || is_wrong(Kind::Fused, true) && !f64,
    };
    Verdict { soft_floats, wrong: wrong.into_iter().next().map(|trial| trial.code) }
}
