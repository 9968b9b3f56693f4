//! Floats agree bit for bit, where the spec tests do not look.

use crate::support::*;
use gpuwasm::{Job, Value, unstable};

/// `nan.wat` with a function `constants`, so that one build serves both tests.
fn source() -> String {
    let mut calls = Vec::new();
    for ty in ["f32", "f64"] {
        for op in ["ceil", "floor", "trunc", "nearest", "sqrt"] {
            calls.extend(
                ["-nan:0x3fffbf", "inf", "-0x1p100"]
                    .map(|value| (ty, format!("({ty}.{op} ({ty}.const {value}))"))),
            );
        }
    }
    let (types, body): (Vec<_>, String) = calls.into_iter().unzip();
    let nan = guest("nan");
    let unclosed = text(&nan).trim_end().strip_suffix(')').unwrap();
    format!(r#"{unclosed} (func (export "constants") (result {}) {body}))"#, types.join(" "))
}

fn values(config: Config, export: &str, job: Job) -> Vec<Value> {
    run_one(config.module(source()).batch().invoke(export), job).values
}

#[test]
fn a_nan_is_canonical_wherever_it_is_seen() {
    for config in ALL {
        let values = values(config, "seen", Job::new().args(["0xffa00001"]));
        let bits: Vec<_> = values.into_iter().map(unstable::bits).collect();
        let nan = 0x7fc0_0000;
        assert_eq!(
            bits,
            [nan, nan, nan, nan, 0xffc0_0000, 0x3f80_0000, nan, 0xffa0_0001, 0x7ff8 << 48],
            "{config:?}"
        );
    }
}

#[test]
fn constants_that_a_compiler_could_stumble_on() {
    let values = |config| values(config, "constants", Job::new());
    let printed: Vec<_> = values(SIM).iter().map(|value| value.to_string()).collect();
    assert_eq!(printed[..3], ["NaN", "inf", "-1.2676506e30"]);
    for config in ALL {
        assert!(
            values(config).into_iter().map(unstable::bits).eq(values(SIM).into_iter().map(unstable::bits)),
            "{config:?}"
        );
    }
}
