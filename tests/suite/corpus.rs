//! Programs that others wrote give what they give under wasmtime. `tests/corpus/` builds them.

use crate::support::*;
use gpuwasm::{DeviceChoice, Job, Layout, Module, Stats, Tier};
use sha2::{Digest, Sha256};

const LANES: usize = 3;
const AUTO: Config = Config(DeviceChoice::OpenCl(None), Tier::Auto, Layout::Contiguous);

fn module(name: &str, config: Config) -> Module {
    let path = root().join(format!("target/corpus/{name}/{name}.wasm"));
    Module::from_file(&config.engine(), path).expect("`make corpus` builds the programs")
}

/// Runs the program's case on several lanes.
fn check(name: &str, module: &Module, config: Config) -> Stats {
    let case: serde_json::Value =
        serde_json::from_slice(&read(&format!("tests/corpus/{name}/case.json"))).unwrap();
    let args = case["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap());
    let job = Job::new().args(args).stdin(read(&format!("target/corpus/{name}/stdin")));
    let (outcomes, stats) = run_with_stats(module.batch(), vec![job; LANES]);
    assert_eq!(outcomes.len(), LANES);
    for outcome in outcomes {
        let place = format!("job {} in {config:?}", outcome.index);
        let ending = format!("{:?} {:?} {}", outcome.status, outcome.trap, text(&outcome.stderr));
        assert_eq!(case["exit_code"].as_i64(), outcome.exit_code.map(i64::from), "{place}: {ending}");
        assert_eq!(case["stdout_sha256"], format!("{:x}", Sha256::digest(&outcome.stdout)), "{place}");
    }
    stats
}

fn check_interpreted(name: &str, configs: &[Config]) {
    for &config in configs {
        config.assert_tier(&check(name, &module(name, config), config));
    }
}

fn check_compiled(name: &str) {
    for config in [COMPILED, CPU] {
        let module = module(name, config);
        // A large module has no hot set until it has run.
        if module.compile().unwrap() == 0 {
            check(name, &module, config);
            module.compile().unwrap();
        }
        config.assert_tier(&check(name, &module, config));
    }
}

/// `auto` interprets while it builds a kernel, and later starts from one that is cached.
fn check_auto_and_compiled(name: &str) {
    check(name, &module(name, AUTO), AUTO);
    check_compiled(name);
    let stats = check(name, &module(name, AUTO), AUTO);
    assert!(stats.compiled_share > 0.0, "{stats:?}");
}

macro_rules! programs {
    ($($(#[$slow:meta])? $program:ident = $name:literal,)*) => {$(
        mod $program {
            use super::*;

            #[test]
            $(#[$slow])?
            fn interpreted() {
                check_interpreted($name, &[SIM, INTERPRETED]);
            }

            /// Only on the simulator: a CPU driver runs this layout some 50 times slower.
            #[test]
            #[ignore = "a slow layout"]
            fn interleaved() {
                check_interpreted($name, &[SIM_INTERLEAVED]);
            }

            #[test]
            #[ignore = "large builds"]
            fn auto_and_compiled() {
                check_auto_and_compiled($name);
            }
        }
    )*};
}

programs! {
    zlib = "zlib",
    bzip2 = "bzip2",
    bzip2_simd = "bzip2-simd",
    lua = "lua",
    sqlite = "sqlite",
    #[ignore = "needs Rust's wasm32-wasip1 target"]
    cmark = "cmark",
    #[ignore = "needs pip"]
    icebram = "icebram",
    #[ignore = "needs npm"]
    esbuild = "esbuild",
}

#[test]
fn zlib_compiled() {
    check_compiled("zlib");
}

test_in!(on_short_inputs: #[ignore = "a slow layout"] INTERPRETED_WARPS, #[ignore = "a slow layout"] INTERPRETED_PAGED_WARPS);

/// One lane of a GPU would take minutes over the usual inputs.
fn on_short_inputs(config: Config) {
    let prose = read("target/corpus/zlib/stdin");
    let part = |index: usize| prose[1000 * index..][..500 + index].to_vec();
    let script =
        |index| format!("print(('ab'):rep({index}), math.sin({index}), #tostring(2^{index}))").into();
    let query = |index| format!("select hex({index} * 7.5), printf('%05d', {index});").into();
    let inputs: [(_, &dyn Fn(usize) -> Vec<u8>); 4] =
        [("zlib", &part), ("bzip2-simd", &part), ("lua", &script), ("sqlite", &query)];
    for (name, input) in inputs {
        let jobs = || (0..5).map(|index| Job::new().stdin(input(index)));
        let [expected, outcomes] = [SIM, config].map(|config| run(module(name, config).batch(), jobs()));
        assert!(expected.iter().all(|outcome| outcome.ok() && !outcome.stdout.is_empty()), "{expected:?}");
        assert!(outcomes.iter().map(essence).eq(expected.iter().map(essence)), "{name}");
    }
}
