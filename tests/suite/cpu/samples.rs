//! `gpuwasm compile` with sample jobs.

use super::*;

#[test]
fn a_large_module_starts_warm_after_its_samples() {
    let cold = "(drop (i32.add (local.get 0) (i32.const 1)))".repeat(40_000);
    let workshop = Workshop::new(&GUEST.replace("(module", &format!("(module (func (param i32) {cold})")));
    assert!(workshop.command("compile guest.wat").finish().stderr.contains("give sample jobs"));
    for device in ["cpu", "opencl"] {
        let mut command =
            workshop.command(&format!("compile guest.wat --invoke count --device {device} --args-lines -"));
        let finished = command.finish_with(b"3000000\n4000000\n");
        assert_eq!((finished.code, &*finished.stdout), (0, ""), "{finished:?}");
        assert!(
            finished.stderr.starts_with(&format!("gpuwasm: compiled 1 function(s) for {device}")),
            "{finished:?}"
        );
        let (finished, stats) = workshop.run(&format!(
            "batch guest.wat --invoke count 3000000 --repeat 1024 --device {device} --threads 2"
        ));
        assert!(stats["compiled_share"] == 1.0 && stats["lockstep_share"].as_f64() > Some(0.0), "{stats}");
        assert!(!finished.leaves_build && workshop.sources().len() == 2);
    }
}

#[test]
fn bad_samples_build_nothing_and_say_why() {
    let workshop = Workshop::new(GUEST);
    for (words, cause) in [
        ("--invoke count ::: many", "no sample job ran to its end: job 0 ended with error"),
        ("--invoke count --fuel 1000 ::: 0", "no sample job ran to its end"),
        ("--invoke missing 1", "missing"),
        ("--invoke count --args-lines /dev/null", "no sample job"),
        ("--invoke count --args-lines nowhere.txt", "nowhere.txt"),
        ("--invoke count 1 --emit ir", "cannot be used with"),
    ] {
        let finished = workshop.command(&format!("compile guest.wat {words}")).finish();
        assert!(finished.code != 0 && finished.stderr.contains(cause), "{words}: {finished:?}");
    }
    assert_eq!(workshop.sources().len(), 0);
    let partly = workshop.command("compile guest.wat --invoke count ::: many 1000000").finish();
    assert!(
        partly.code == 0 && partly.stderr.starts_with("gpuwasm: 1 of 2 sample job(s) failed: job 0"),
        "{partly:?}"
    );
}
