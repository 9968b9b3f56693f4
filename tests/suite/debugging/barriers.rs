//! The imports of module `gpuwasm`: indices, barriers, votes, and blocks that are cancelled.

use super::*;
use gpuwasm::Job;

/// What `vote` prints.
fn votes(count: usize, block: usize) -> String {
    let voters = || (0..count).filter(|index| index % 3 != 0);
    let line = |index: usize| {
        let mates = || voters().filter(move |mate| mate / block == index / block);
        let odd = mates().filter(|mate| mate % 2 == 1).count() as i32;
        let [all, any] = [mates().all(|mate| mate < 50), mates().any(|mate| mate == 41)].map(u8::from);
        format!("{index} {count} {odd} {all} {any} {}\n", if index % 2 == 1 { odd } else { -1 })
    };
    voters().map(line).collect()
}

#[test]
fn blocks_vote_without_the_jobs_that_have_exited() {
    let folder = Folder::new(GUEST);
    for config in ALL {
        let finished = folder.on(config, "run m.wat --invoke vote --lanes 100 --block 40");
        assert_eq!(finished.parts(), (0, &*votes(100, 40), ""), "{config:?}");
    }
    assert_eq!(folder.run("run m.wat --invoke vote --lanes 3000").stdout, votes(3000, 3000));
    assert_eq!(folder.run("run m.wat --invoke vote --lanes 3000 --block 7").stdout, votes(3000, 7));
    assert_eq!(folder.run("run m.wat --invoke vote --lanes 9 --block 4 --debug").stdout, votes(9, 4));
}

#[test]
fn a_block_may_be_larger_than_the_device_and_than_the_cap_on_lanes() {
    for config in [SIM, INTERPRETED_WARPS] {
        let batch = config.module(GUEST).batch().invoke("vote").count(200).lanes(5);
        let (outcomes, stats) =
            run_with_stats(gpuwasm::unstable::group_bytes(batch, 3 << 20), vec![Job::new(); 200]);
        let line = |outcome: &gpuwasm::Outcome| {
            outcome.values.iter().map(|value| value.to_string()).collect::<Vec<_>>().join(" ")
        };
        let lines =
            outcomes.iter().filter(|outcome| !outcome.values.is_empty()).map(|outcome| line(outcome) + "\n");
        assert_eq!(lines.collect::<String>(), votes(200, 200), "{config:?}");
        assert!(stats.lanes < 133 && stats.evictions > 0, "{stats:?}");
    }
}

#[test]
fn jobs_that_are_never_given_count_as_exited() {
    let batch = SIM.module(GUEST).batch().invoke("fail").count(20).block(10);
    let jobs = [1, 2, 3, 15, 16].map(|index| Job::new().index(index).args(["99"]));
    let counts: Vec<_> = batch.run(jobs).map(|outcome| outcome.unwrap().values[0].to_string()).collect();
    assert_eq!(counts, ["3", "3", "3", "2", "2"]);
}

#[test]
fn a_failure_cancels_its_block_alone() {
    let folder = Folder::new(GUEST);
    for config in [SIM, INTERPRETED_WARPS, COMPILED] {
        let finished = folder.on(config, "run m.wat --invoke fail 5 --lanes 12 --block 4");
        assert_eq!((finished.code, finished.stdout), (134, "4\n".repeat(8)), "{config:?}");
        assert_has(
            &finished.stderr,
            &["job 5 trapped: unreachable", "3 jobs (4, 6-7) cancelled: job 5 of block 1 failed"],
        );
    }
    let spun = folder.run("run m.wat --invoke fail -1 --lanes 3 --fuel 100000 --results -");
    let ends: Vec<_> =
        rows(&spun).iter().map(|row| format!("{} {}", row["status"], row["message"])).collect();
    let cancelled = r#""cancelled" "job 0 of block 0 failed""#;
    assert_eq!(
        (spun.code, ends),
        (124, [r#""out_of_fuel" null"#, cancelled, cancelled].map(String::from).into())
    );
}

#[test]
fn only_and_resume_run_the_rest_of_the_block_silently() {
    let (folder, run) = (Folder::new(GUEST), "run m.wat --invoke vote --lanes 100 --block 40");
    let whole = votes(100, 40);
    for index in [1, 40, 43, 79, 98] {
        let line = whole.lines().find(|line| line.starts_with(&format!("{index} "))).unwrap();
        assert_eq!(folder.run(&format!("{run} --only {index}")).parts(), (0, &*format!("{line}\n"), ""));
    }
    folder.run(&format!("{run} --results rows"));
    let is_kept =
        |row: &&str| ![43, 47, 95].iter().any(|index| row.contains(&format!(r#""index":{index},"#)));
    let kept: String = folder.read("rows").lines().filter(is_kept).map(|row| format!("{row}\n")).collect();
    std::fs::write(folder.0.path().join("rows"), kept).unwrap();
    assert_eq!(
        folder.run(&format!("{run} --results rows --resume --stats-json stats")).parts(),
        (0, &*whole, "")
    );
    assert_eq!(
        (folder.read("rows").lines().count(), &json_lines(&folder.read("stats"))[0]["jobs"]),
        (100, &60.into())
    );

    let bystander = folder.run("run m.wat --invoke fail 5 --lanes 12 --block 4 --only 7");
    assert_eq!(bystander.code, 134);
    assert_has(&bystander.stderr, &["job 5 trapped", "job 7 cancelled: job 5 of block 1 failed"]);
}

#[test]
fn a_batch_has_indices_and_no_barriers() {
    let finished = Folder::new(GUEST).run("batch m.wat --invoke vote --repeat 2");
    assert_eq!(finished.code, 2);
    assert_has(&finished.stderr, &["imports a barrier, so it runs only under `gpuwasm run`"]);
    let folder = Folder::new(
        r#"(module (import "gpuwasm" "index" (func (result i32))) (import "gpuwasm" "count" (func (result i32)))
             (func (export "f") (result i32 i32) (call 0) (call 1)))"#,
    );
    assert_eq!(folder.run("batch m.wat --invoke f --repeat 2").stdout, "0 0\n1 0\n");
    assert_eq!(folder.run("run m.wat --invoke f --lanes 5 --only 3").stdout, "3 5\n");
}

#[test]
fn the_sample_finds_the_median() {
    let next = |&n: &u64| (n > 1).then_some(if n % 2 == 1 { 3 * n + 1 } else { n / 2 });
    let steps = |n| std::iter::successors(Some(n), next).count() - 1;
    let mut sorted: Vec<_> = (1..=101).map(steps).collect();
    sorted.sort();
    let line = |n| format!("{n} takes {} steps, the median of 101 jobs\n", sorted[50]);
    let expected: String = (1..=101).filter(|&n| steps(n) == sorted[50]).map(line).collect();
    let finished = gpuwasm("run target/samples/median.wasm --lanes 101").args(INTERPRETED.flags()).finish();
    assert_eq!(finished.parts(), (0, &*expected, ""));
}
