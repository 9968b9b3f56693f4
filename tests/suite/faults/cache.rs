//! A cache that is damaged, foreign, read-only or shared.

use super::*;
use std::fs;
use std::os::unix::fs::PermissionsExt;

fn kernels(rig: &Rig) -> Vec<PathBuf> {
    let paths = fs::read_dir(rig.path().join("cache/entries")).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| !path.file_name().unwrap().to_str().unwrap().starts_with("profile")).collect()
}

#[track_caller]
fn assert_right(command: &mut Command, warning: &str) {
    let finished = command.finish();
    assert!(finished.stderr.contains(warning), "no {warning:?} in {finished:?}");
    assert_eq!((finished.code, finished.stdout), (0, right_output()));
}

#[test]
fn processes_that_fill_one_cache_build_each_kernel_once() {
    let (rig, log) = (Rig::new(Driver::Cuda), "calls");
    let children: Vec<_> = (0..4).map(|_| rig.batch("").env("FAULT_LOG", log).spawn().unwrap()).collect();
    for child in children {
        let output = child.wait_with_output().unwrap();
        assert_eq!((text(&output.stdout), text(&output.stderr)), (&*right_output(), ""));
    }
    let builds = fs::read_to_string(rig.path().join(log)).unwrap().matches("nvrtcCompileProgram").count();
    assert_eq!((builds, kernels(&rig).len()), (1, 1), "{:?}", kernels(&rig));
}

#[test]
fn a_kernel_that_the_driver_refuses_is_built_again() {
    let rig = Rig::new(Driver::Cuda);
    rig.calls("");
    assert_right(rig.batch("").env("FAULT", "cuModuleLoadData 1 once").env("FAULT_LOG", "again"), "");
    assert!(fs::read_to_string(rig.path().join("again")).unwrap().contains("nvrtcCompileProgram"));
}

/// That is also how a full disk looks to a helper.
#[test]
fn a_kernel_that_cannot_be_stored_is_used_all_the_same() {
    let rig = Rig::new(Driver::Cuda);
    rig.calls("");
    let [kernel] = &kernels(&rig)[..] else { panic!("{:?}", kernels(&rig)) };
    fs::remove_file(kernel).and_then(|()| fs::create_dir(kernel)).unwrap();
    assert_right(&mut rig.batch(""), "the kernel was not cached: cannot write");
    assert_eq!(kernels(&rig).len(), 1, "no failure is remembered");
    assert_right(rig.batch("").env("GPUWASM_CACHE_DIR", "guest.wat"), "kernels will not be cached");
}

#[test]
fn a_read_only_cache_gives_what_it_has() {
    let rig = Rig::new(Driver::Cuda);
    rig.calls("");
    let set_mode =
        |mode| fs::set_permissions(rig.path().join("cache/entries"), fs::Permissions::from_mode(mode));
    set_mode(0o500).unwrap();
    let batch = |options| {
        // Modes bind root only without this capability.
        let drops = rustix::process::geteuid().is_root().then_some("--bounding-set=-dac_override");
        let mut command =
            under(&["setpriv"].into_iter().chain(drops).collect::<Vec<_>>(), &rig.batch(options));
        command.env("FAULT_LOG", "later");
        command
    };
    assert_eq!(batch("").finish().parts(), (0, &*right_output(), ""));
    assert!(!fs::read_to_string(rig.path().join("later")).unwrap().contains("nvrtcCompileProgram"));
    assert_right(&mut batch("--tier compile"), "Permission denied");
    set_mode(0o700).unwrap();
}
