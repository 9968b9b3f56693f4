//! A compiler that is missing, fails, hangs or is not clang, and a cache that is damaged.

use super::*;

const FEW_JOBS: &str = "run guest.wat --invoke collatz 1000 --lanes 20";

fn few_results() -> String {
    "59545\n".repeat(20)
}

#[test]
fn auto_takes_it_and_a_short_run_builds_nothing() {
    let workshop = Workshop::new(GUEST);
    let (finished, stats) = workshop.run(FEW_JOBS);
    assert_eq!((finished.parts(), finished.leaves_build), ((0, &*few_results(), ""), false));
    assert!(stats["device"].as_str().unwrap().starts_with("cpu ("), "{stats}");
    assert_eq!(workshop.sources().len(), 0);
}

#[test]
fn with_no_compiler_it_interprets_and_says_so_once() {
    let workshop = Workshop::new(GUEST);
    let (no_drivers, words) = (workshop.path().join("sources"), format!("{FEW_JOBS} --tier compile"));
    for (device, variable, value, cause) in [
        (
            "cpu",
            "GPUWASM_CC",
            "/no/such/compiler",
            "GPUWASM_CC names no C compiler: cannot run /no/such/compiler",
        ),
        ("cpu", "GPUWASM_CC", "false", "false failed"),
        ("cpu", "PATH", "/no/such/folder", "there is no C compiler; install clang"),
        ("auto", "PATH", "/no/such/folder", "there is no C compiler; install clang"),
    ] {
        let command = |words: &str| {
            let mut command = workshop.command(&format!("{words} --device {device}"));
            command.env_remove("GPUWASM_CC").env(variable, value).env("OCL_ICD_VENDORS", &no_drivers).finish()
        };
        for layout in ["auto", "lockstep"] {
            let finished = command(&format!("{words} --layout {layout}"));
            assert_eq!((finished.code, &finished.stdout), (0, &few_results()));
            assert!(finished.stderr.contains(cause) && finished.stderr.lines().count() == 1, "{finished:?}");
        }
        let refused = command("compile guest.wat");
        assert!(refused.code != 0 && refused.stderr.contains(cause), "{refused:?}");
    }
}

#[test]
fn a_compiler_that_fails_is_reported_once() {
    for (fault, cause) in [
        ("echo no space left >&2; exit 1", "no space left"),
        ("kill -SEGV $$", "SIGSEGV"),
        ("exit 0", "wrote no library"),
        ("echo rubbish >\"${word%.c}.so\"; exit 0", "cannot load"),
    ] {
        let workshop = Workshop::new(GUEST);
        workshop.set_compiler(fault, "clang");
        for layout in ["auto", "lockstep"] {
            let (finished, stats) = workshop.run(&format!("{FEW_JOBS} --tier compile --layout {layout}"));
            assert_eq!((&finished.stdout, stats["compiled_share"].as_f64()), (&few_results(), Some(0.0)));
            let warnings = finished.stderr.matches("hot code stays interpreted").count();
            assert!(warnings == 1 && finished.stderr.contains(cause), "{finished:?}");
        }
    }
}

/// Lockstep's build fails first, and then the scalar one.
#[test]
fn two_builds_that_fail_are_one_warning() {
    let workshop = Workshop::new(GUEST);
    workshop.set_compiler("exit 1", "clang");
    let (finished, _) = workshop.run("batch guest.wat --invoke count 3000000 --repeat 256 --threads 2");
    assert_eq!(
        workshop.sources().iter().map(|source| is_lockstep(source)).collect::<Vec<_>>(),
        [true, false]
    );
    assert_eq!(finished.stderr.matches("hot code stays interpreted").count(), 1, "{finished:?}");
}

#[test]
fn jobs_do_not_wait_for_a_slow_compiler_and_one_line_tells_of_its_build() {
    let workshop = Workshop::new(GUEST);
    let gate = workshop.path().join("gate");
    workshop.set_compiler(&format!("until [ -e {} ]; do sleep 0.1; done", gate.display()), "clang");
    let words = "run guest.wat --invoke collatz 500000";
    let (interpreted, stats) = (0..100).map(|_| workshop.run(words)).find(|run| run.0.leaves_build).unwrap();
    std::fs::write(gate, "").unwrap();
    assert_eq!((&*interpreted.stderr, stats["compiled_share"].as_f64()), ("", Some(0.0)));
    workshop.wait_for_builds();
    let (compiled, stats) = workshop.run(words);
    assert!(compiled == interpreted && !compiled.leaves_build && stats["compiled_share"] == 1.0, "{stats}");
    assert_eq!(workshop.sources().len(), 1);
}

#[test]
fn gcc_builds_scalar_code_and_ranks_below_an_opencl_cpu() {
    let workshop = Workshop::new(GUEST);
    workshop.set_compiler("", "gcc");
    for layout in ["auto", "lockstep", "paged"] {
        let (finished, stats) =
            workshop.run(&format!("{FEW_JOBS} --device cpu --tier compile --layout {layout}"));
        assert_eq!(finished.parts(), (0, &*few_results(), ""));
        assert!(stats["compiled_share"] == 1.0 && stats["lockstep_share"] == 0.0, "{stats}");
    }
    let listed: serde_json::Value =
        serde_json::from_str(&workshop.command("devices --json").finish().stdout).unwrap();
    assert_eq!([0, 1, 2].map(|rank| listed[rank]["id"].as_str().unwrap()), ["opencl:0", "cpu", "sim"]);
}

#[test]
fn a_damaged_part_is_built_again_and_a_whole_one_never() {
    let workshop = Workshop::new(GUEST);
    let builds = || {
        let (finished, stats) = workshop.run(&format!("{FEW_JOBS} --tier compile"));
        assert!(
            finished.parts() == (0, &*few_results(), "") && stats["compiled_share"] == 1.0,
            "{finished:?}"
        );
        workshop.sources().len()
    };
    assert_eq!([builds(), builds()], [1, 1]);
    let [part] = &workshop.cached(|name| name.starts_with("kernel"))[..] else { panic!() };
    let mut bytes = std::fs::read(part).unwrap();
    bytes[1000] ^= 1;
    std::fs::write(part, bytes).unwrap();
    assert_eq!([builds(), builds()], [2, 2]);
}

#[test]
fn processes_that_fill_one_cache_build_each_part_once() {
    let workshop = Workshop::new(GUEST);
    let start = |_| workshop.command(&format!("{FEW_JOBS} --tier compile")).spawn().unwrap();
    for child in [0, 1, 2, 3].map(start) {
        let output = child.wait_with_output().unwrap();
        assert_eq!((text(&output.stdout), text(&output.stderr)), (&*few_results(), ""));
    }
    assert_eq!(workshop.sources().len(), 1);
}

#[test]
fn no_guest_can_write_where_the_compiler_works_and_no_file_is_left() {
    let workshop = Workshop::new(GUEST);
    let (noted, steps) = (workshop.path().join("noted"), root().join("target/samples/steps.wasm"));
    workshop.set_compiler(&format!("echo \"${{word%/*}}\" \"$TMPDIR\" >{}", noted.display()), "clang");
    // The second is no folder, so there is no cache.
    for cache in ["cache", "guest.wat"] {
        let command = |words: &str| workshop.command(words).env("GPUWASM_CACHE_DIR", cache).finish();
        let finished = command(&format!("{FEW_JOBS} --tier compile --stats"));
        assert!(
            finished.stdout == few_results() && finished.stderr.contains("100.0% of it compiled"),
            "{finished:?}"
        );
        let noted = std::fs::read_to_string(&noted).unwrap();
        let (folder, temporary) = noted.trim_end().split_once(' ').unwrap();
        assert!(folder == temporary && !Path::new(folder).exists(), "{noted}");
        let parent = Path::new(folder).parent().unwrap().display();
        let attempt =
            command(&format!("run {} --tier interpret --dir {parent}::/b mkdir /b/mine", steps.display()));
        assert_eq!(attempt.stdout, "E63 .\n", "{parent}");
    }
}

#[test]
fn with_no_cache_the_compiler_ends_with_the_run() {
    let workshop = Workshop::new(GUEST);
    let noted = workshop.path().join("noted");
    workshop.set_compiler(&format!("echo $$ >{}; sleep 600", noted.display()), "clang");
    let mut command = workshop.command("run guest.wat --invoke count 0 --timeout 2s");
    let finished = command.env("GPUWASM_CACHE_DIR", "guest.wat").finish();
    assert_eq!((finished.code, finished.leaves_build), (124, false));
    // A process that has ended has no command line, even if nobody has waited for it.
    let words = format!("/proc/{}/cmdline", std::fs::read_to_string(noted).unwrap().trim());
    let has_ended = |_| {
        std::thread::sleep(std::time::Duration::from_millis(50));
        std::fs::read(&words).unwrap_or_default().is_empty()
    };
    assert!((0..600).any(has_ended));
}

#[test]
fn the_progress_bar_shows_the_tier() {
    let workshop = Workshop::new(GUEST);
    workshop.set_compiler("sleep 0.5", "clang");
    let words = "batch guest.wat --invoke count 0 --repeat 2 --timeout 4s --threads 2";
    let mut command =
        under(&["sh", "-c", "exec script -qec \"$*\" /dev/null", "sh"], &workshop.command(words));
    let shown = command.env("TERM", "xterm").finish().stdout;
    let stages =
        shown.split("failed, ").skip(1).filter_map(|rest| rest.split_once(", ")).map(|(stage, _)| stage);
    let mut stages: Vec<_> = stages.collect();
    stages.dedup();
    assert!(
        stages.starts_with(&["interpreted", "compiling"]) && stages.ends_with(&["compiled"]),
        "{stages:?}"
    );
}
