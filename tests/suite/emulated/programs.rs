//! The main jobs, from the command line, give wasmtime's bytes.

use super::*;

/// What wasmtime prints for one job.
fn under_wasmtime(module: &str, index: usize, stdin: &Path) -> Vec<u8> {
    let mut python = Command::new(root().join("target/venv/bin/python"));
    python
        .arg("tests/suite/emulated/peer.py")
        .args([module, &index.to_string()])
        .arg(stdin)
        .current_dir(root());
    let output = python.output().expect("`make test` installs wasmtime");
    assert!(output.status.success(), "{}", text(&output.stderr));
    output.stdout
}

#[test]
fn hello_on_sixteen_lanes() {
    const MODULE: &str = "target/samples/hello.wasm";
    let expected: Vec<_> =
        (0..16).flat_map(|index| under_wasmtime(MODULE, index, "/dev/null".as_ref())).collect();
    let (mut command, log) =
        (on_emulator(&format!("run {MODULE} --lanes 16 --device cuda")), EmulatorLog::new());
    assert_eq!(log.record(&mut command).finish().parts(), (0, text(&expected), ""));
    assert!(log.instructions() > 0 && log.held_objects() == 0);
}

#[test]
#[ignore = "a large build"]
fn zlib_compiled_over_32_files() {
    const MODULE: &str = "target/corpus/zlib/zlib.wasm";
    let (dir, prose) = (tempfile::tempdir().unwrap(), read("target/corpus/zlib/stdin"));
    let files: Vec<_> = (0..32).map(|index| dir.path().join(format!("{index}.txt"))).collect();
    for (index, file) in files.iter().enumerate() {
        std::fs::write(file, &prose[5000 * index..][..1000 + 64 * index]).unwrap();
    }
    let (stats, log) = (dir.path().join("stats.json"), EmulatorLog::new());
    let mut command = on_emulator("batch --device cuda --tier compile --stdin-files - --stdout-file {}.z");
    command
        .arg("--stats-json")
        .arg(&stats)
        .arg(root().join(MODULE))
        .current_dir(&dir)
        .env("SASS_ORDER", "random");
    let list: String = (0..32).map(|index| format!("{index}.txt\n")).collect();
    assert_eq!(log.record(&mut command).finish_with(list.as_bytes()).parts(), (0, "", ""));
    for (index, file) in files.iter().enumerate() {
        let packed = std::fs::read(file.with_extension("txt.z")).unwrap();
        assert!(packed.len() > 100 && packed == under_wasmtime(MODULE, index, file), "file {index}");
    }
    let stats = &json_lines(&std::fs::read_to_string(stats).unwrap())[0];
    assert!(stats["compiled_share"].as_f64().unwrap() > 0.9 && stats["active_share"].is_null(), "{stats}");
    assert!(log.most_registers() <= 64);
}
