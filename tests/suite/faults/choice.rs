//! Which device `auto` takes when a GPU's driver cannot build a kernel.

use super::*;

/// Runs the batch on `auto`, and gives the device that ran it and what was said.
fn chosen(rig: &Rig, variables: &[(&str, &str)]) -> (String, String) {
    let mut batch = rig.batch("--stats-json stats.json");
    batch.env_remove("GPUWASM_DEVICE").env_remove("OPENCL_DYLIB_PATH").env("GPUWASM_CACHE_DIR", cache_dir());
    let finished = batch.envs(variables.iter().copied()).finish();
    assert_eq!((finished.code, &finished.stdout), (0, &right_output()), "{}", finished.stderr);
    let stats = &json_lines(&std::fs::read_to_string(rig.path().join("stats.json")).unwrap())[0];
    (stats["device"].as_str().unwrap().split(' ').next().unwrap().into(), finished.stderr)
}

/// PoCL then plays the same card's OpenCL driver.
const AS_GPU: (&str, &str) = ("GPUWASM_TEST_AS_GPU", "1");
const BUILD_FAILS: (&str, &str) = ("FAULT", "nvrtcCompileProgram 1 once");

#[test]
fn cuda_comes_first_and_then_the_cards_other_driver() {
    let rig = Rig::new(Driver::Cuda);
    assert_eq!(chosen(&rig, &[AS_GPU]), ("cuda:0".into(), String::new()));
    assert_eq!(chosen(&rig, &[AS_GPU, BUILD_FAILS]), ("opencl:0".into(), String::new()));
}

#[test]
fn one_line_says_why_a_gpu_is_passed_over_and_what_mends_it() {
    let rig = Rig::new(Driver::Cuda);
    for (fault, cause, remedy) in [
        (BUILD_FAILS.1, "NVRTC could not build", "pip install"),
        ("cuModuleLoadData 1 once", "cannot load the kernel", "nvidia-smi"),
        ("cuDevicePrimaryCtxRetain 1 once", "cannot open device", "nvidia-smi"),
        ("cuInit 1 once", "CUDA does not start", "nvidia-smi"),
        ("cuDeviceGetName 1 once", "does not answer", "nvidia-smi"),
    ] {
        let (device, notice) = chosen(&rig, &[("FAULT", fault)]);
        assert_eq!((&*device, notice.lines().count()), ("cpu", 1), "{fault}: {notice}");
        assert!(["jobs run on the CPU", cause, remedy].iter().all(|part| notice.contains(part)), "{notice}");
    }
}

#[test]
fn an_opencl_gpu_that_cannot_build_is_passed_over_too() {
    let rig = Rig::new(Driver::OpenClAsGpu);
    let finished = rig.batch("").env_remove("GPUWASM_DEVICE").env("FAULT", "clBuildProgram 1 once").finish();
    assert_eq!((finished.code, finished.stdout), (0, right_output()));
    let notice = finished.stderr;
    assert!(notice.starts_with("gpuwasm: jobs run on the CPU (cpu), since opencl:0"), "{notice}");
    assert!(notice.ends_with("reinstall its OpenCL driver\n") && notice.lines().count() == 1, "{notice}");
}

#[test]
fn the_probe_runs_once() {
    let rig = Rig::new(Driver::OpenCl);
    let probes = || rig.calls("").iter().any(|name| name == "clGetKernelWorkGroupInfo");
    assert_eq!([probes(), probes()], [true, false]);
}

#[test]
#[ignore = "waits for the probe's time limit"]
fn a_driver_that_never_finishes_the_probe_is_reported() {
    let (rig, cause) =
        (Rig::new(Driver::OpenClAsGpu), "its driver has not finished a small kernel in 20 seconds");
    let named = rig.batch("").env("FAULT", "clFlush 1 hung").finish();
    assert!(named.code == 125 && named.stderr.contains(cause), "{named:?}");
    let chosen = rig.batch("").env_remove("GPUWASM_DEVICE").env("FAULT", "clFlush 1 hung").finish();
    assert!(
        chosen.stderr.starts_with("gpuwasm: jobs run on the CPU") && chosen.stderr.contains(cause),
        "{chosen:?}"
    );
    assert!(chosen.stderr.contains("`gpuwasm devices` tries it again"), "{chosen:?}");
    assert_eq!((chosen.code, chosen.stdout), (0, right_output()));
}
