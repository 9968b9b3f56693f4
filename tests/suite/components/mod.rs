//! Components that export `wasi:cli/run`. `tests/components` holds real ones to wasmtime.

mod composed;
mod fuzz;
mod loading;

use crate::support::*;
use gpuwasm::{ForkPoint, Job, Outcome, Status};

fn ending(outcome: &Outcome) -> String {
    let end = outcome
        .trap
        .as_ref()
        .map_or_else(|| format!("exit {}", outcome.exit_code.unwrap()), |trap| trap.kind.into());
    format!("{}{end}", text(&outcome.stdout))
}

fn each_job_gets_its_own_trap(config: Config) {
    let cases = [
        ("..", "ok\nexit 0"),
        ("a.", "exit 1"),
        ("b.", "invalid enum or flags value"),
        ("c.", "exit 1"),
        ("d.", "unknown handle index"),
        ("e.", "unknown handle index"),
        ("f.", "handle used with the wrong type"),
        ("g.", "out of bounds memory access"),
        ("h.", "okunaligned pointer"),
        ("i.", "length not allowed in this call"),
        ("j.", "out of bounds memory access"),
        ("k.", "resource has children"),
        ("l.", "length not allowed in this call"),
        ("m.", "out of bounds memory access"),
        ("n.", "Og\nexit 0"),
        ("o.", "o2\nexit 0"),
        ("z.", "too many handles"),
    ];
    let (outcomes, stats) =
        run_with_stats(config.module(guest("component")).batch(), cases.map(|case| Job::new().stdin(case.0)));
    assert_eq!(outcomes.iter().map(ending).collect::<Vec<_>>(), cases.map(|case| case.1));
    let trap = outcomes[13].trap.as_ref().unwrap();
    assert_eq!((trap.address, &*trap.frames[0].function), (Some(65533), "run"));
    config.assert_tier(&stats);
}
test_in!(each_job_gets_its_own_trap: SIM, SIM_PAGED, INTERPRETED, INTERPRETED_PAGED_WARPS, CPU, CPU_LOCKSTEP,
    #[ignore = "slow"] COMPILED, #[ignore = "slow"] COMPILED_WARPS, #[ignore = "slow"] COMPILED_PAGED_WARPS, #[ignore = "slow"] LOCKSTEP);

#[test]
fn stdio_needs_no_round_trip() {
    for config in [SIM, INTERPRETED_WARPS] {
        let jobs = (0..200).map(|number| Job::new().stdin(format!("{}\n", 91 + 2 * number)));
        let (outcomes, stats) = run_with_stats(config.module(sample("factor-component")).batch(), jobs);
        assert_eq!(
            (ending(&outcomes[0]), ending(&outcomes[3])),
            ("91: 7\nexit 0".into(), "97: 97\nexit 0".into())
        );
        assert_eq!(stats.hypercalls, 0);
    }
}

/// The same C program, as a module and as a component.
#[test]
fn mounts_seeds_clocks_and_forks_are_a_module_s() {
    let scripts = [
        "cat /d/a ls /d",
        "cat /d/../outside cat /d/none",
        "put /ro/b x",
        "random env K",
        "say own cat /own/f",
    ];
    let [module, component] = ["steps", "steps-component"].map(|name| {
        let dir = tempfile::tempdir().unwrap();
        std::fs::create_dir(dir.path().join("d")).unwrap();
        ["d/a", "outside"].iter().for_each(|name| std::fs::write(dir.path().join(name), name).unwrap());
        let batch = SIM
            .module(sample(name))
            .batch()
            .dir(dir.path().join("d"), "/d")
            .dir_ro(dir.path().join("d"), "/ro");
        let batch = batch
            .seed(5)
            .env("K", "V")
            .virtual_clock(true)
            .args(["cat", "/d/a", "script"])
            .fork_at(ForkPoint::Stdin);
        let jobs = scripts.map(|script| Job::new().stdin(script).file("/own/f", dir.path().join("outside")));
        let (outcomes, stats) = run_with_stats(batch, jobs);
        assert!(stats.shared_fuel > 0 && !dir.path().join("d/b").exists());
        outcomes.iter().map(ending).collect::<Vec<_>>()
    });
    assert_eq!(component, module);
    assert!(
        module[0].starts_with("d/a d/a ") && !module[1].contains("outside") && module[4].contains("outside"),
        "{module:?}"
    );
}

#[test]
fn forked_jobs_append_to_one_file_or_not_as_each_asks() {
    for name in ["steps", "steps-component"] {
        let (dir, module) = (tempfile::tempdir().unwrap(), SIM.module(sample(name)));
        let batch = |log| {
            module.batch().dir(dir.path(), "/d").args(["open-log", log, "script"]).fork_at(ForkPoint::Stdin)
        };
        let read = |name| std::fs::read_to_string(dir.path().join(name)).unwrap();
        run(batch("/d/many"), vec![Job::new().stdin("emit abc emit def"); 2000]);
        assert_eq!(read("many").len(), 12000);
        run(
            batch("/d/few").lanes(1),
            ["emit 12", "appends 0 emit X", "emit 3"].map(|script| Job::new().stdin(script)),
        );
        assert_eq!(read("few"), "X23");
    }
}

#[test]
fn a_sleep_is_parked_and_limits_hold() {
    let batch = SIM.module(sample("steps-component")).batch();
    let sleeper = || Job::new().args(["nap", "100000", "say", "awake"]);
    assert!(ending(&run_one(batch.clone().virtual_clock(true), sleeper())).contains("awake"));
    assert_eq!(
        run_one(batch.clone().timeout(std::time::Duration::from_millis(50)), sleeper()).status,
        Status::Timeout
    );
    assert_eq!(run_one(batch.clone().fuel(100), sleeper()).status, Status::OutOfFuel);
    assert_eq!(run_one(batch.max_output(2), Job::new().args(["say", "hello"])).status, Status::OutputLimit);
}
