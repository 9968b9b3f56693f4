//! Components that call one another, and strings in other encodings than UTF-8.

use super::*;

fn values_and_handles_pass_between_components(config: Config) {
    let cases = [
        ("a", "ok\nok\nok\nexit 0"),
        ("b", "ok\nborrow handles still remain at the end of the call"),
        ("c", "ok\nunknown handle index"),
        ("d", "handle used with the wrong type"),
        ("e", "Ok\noo\nexit 0"),
        ("f", "unknown handle index"),
        ("g", "ok\nexit 0"),
        ("h", "resource has children"),
        ("i", "uncaught exception"),
        ("j", "cannot leave component instance"),
        ("k", "cannot enter component instance"),
        ("l", "é🍐o3\nexit 0"),
        ("m", "invalid utf-8"),
        ("n", "out of bounds memory access"),
    ];
    let (module, jobs) =
        (config.unbuilt_module(guest("composed")), cases.map(|case| Job::new().stdin(case.0)));
    // It is too large to be built whole for lockstep.
    if config == CPU_LOCKSTEP {
        run(module.batch().sample(true), jobs.iter().cycle().take(20_000).cloned());
        assert!(module.compile_hot_code().unwrap() > 0);
    }
    let (outcomes, stats) = run_with_stats(module.batch(), jobs);
    assert_eq!(outcomes.iter().map(ending).collect::<Vec<_>>(), cases.map(|case| case.1));
    config.assert_tier(&stats);
}
test_in!(values_and_handles_pass_between_components: SIM, INTERPRETED_PAGED_WARPS, CPU,
    #[ignore = "slow"] CPU_LOCKSTEP, #[ignore = "slow"] COMPILED, #[ignore = "slow"] COMPILED_PAGED_WARPS);

/// It links its second argument to its first in its first mount, and exits with the length of that first argument.
fn linker(encoding: &str) -> String {
    let options = format!(
        r#"(memory (core memory $own "memory")) (realloc (core func $own "realloc")) string-encoding={encoding}"#
    );
    format!(
        r#"(component
          (import "wasi:cli/environment@0.2.0" (instance $cli (export "get-arguments" (func (result (list string))))))
          (import "wasi:cli/exit@0.2.0" (instance $exit (export "exit-with-code" (func (param "code" u8)))))
          (import "wasi:filesystem/types@0.2.0" (instance $files (export "descriptor" (type $d (sub resource)))
            (export "[method]descriptor.symlink-at"
              (func (param "self" (borrow $d)) (param "old" string) (param "new" string) (result (result (error u8)))))))
          (alias export $files "descriptor" (type $d))
          (import "wasi:filesystem/preopens@0.2.0" (instance $mounts (export "get-directories" (func (result (list (tuple (own $d) string)))))))
          (core module $Own (memory (export "memory") 9) (global $next (mut i32) (i32.const 64))
            (func (export "realloc") (param i32 i32 i32 i32) (result i32) (global.get $next)
              (global.set $next (i32.and (i32.add (i32.add (global.get $next) (local.get 3)) (i32.const 7)) (i32.const -8)))))
          (core instance $own (instantiate $Own))
          (core func $args (canon lower (func $cli "get-arguments") {options}))
          (core func $mounts (canon lower (func $mounts "get-directories") {options}))
          (core func $link (canon lower (func $files "[method]descriptor.symlink-at") {options}))
          (core func $exit (canon lower (func $exit "exit-with-code")))
          (core module $Main (import "own" "memory" (memory 1)) (import "" "args" (func $args (param i32)))
            (import "" "mounts" (func $mounts (param i32))) (import "" "link" (func $link (param i32 i32 i32 i32 i32 i32)))
            (import "" "exit" (func $exit (param i32)))
            (func (export "run") (result i32) (local $args i32)
              (call $args (i32.const 0)) (call $mounts (i32.const 8)) (local.set $args (i32.load (i32.const 0)))
              (call $link (i32.load (i32.load (i32.const 8))) (i32.load offset=8 (local.get $args)) (i32.load offset=12 (local.get $args))
                (i32.load offset=16 (local.get $args)) (i32.load offset=20 (local.get $args)) (i32.const 16))
              (call $exit (select (i32.const 99) (i32.load offset=12 (local.get $args)) (i32.load8_u (i32.const 16)))) unreachable))
          (core instance $main (instantiate $Main (with "own" (instance $own)) (with "" (instance
            (export "args" (func $args)) (export "mounts" (func $mounts)) (export "link" (func $link)) (export "exit" (func $exit))))))
          (func $run (result (result)) (canon lift (core func $main "run")))
          (instance $command (export "run" (func $run))) (export "wasi:cli/run@0.2.0" (instance $command)))"#
    )
}

#[test]
fn wasi_takes_and_gives_strings_in_each_encoding() {
    let long = "é".repeat(40_000);
    for (encoding, lengths) in [("utf8", [3, 8]), ("utf16", [2, 4]), ("latin1+utf16", [2, 4])] {
        let dir = tempfile::tempdir().unwrap();
        let args = [&["aé", "ü"][..], &["a€🍐", "日本", &long], &["a", &long]];
        let outcomes = run(
            SIM.module(linker(encoding)).batch().dir(dir.path(), "/é"),
            args.map(|args| Job::new().args(args.to_vec())),
        );
        let codes: Vec<_> = outcomes.iter().map(|outcome| outcome.exit_code).collect();
        assert_eq!(codes, [lengths[0], lengths[1], 99].map(Some), "{encoding}");
        for args in &args[..2] {
            assert_eq!(dir.path().join(args[1]).read_link().unwrap().to_str(), Some(args[0]), "{encoding}");
        }
    }
}
