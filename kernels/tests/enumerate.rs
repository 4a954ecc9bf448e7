//! What a newcomer is told on a node that lacks something.

use std::{env, fs, os::unix::fs::symlink, path::Path, process::Command};

use gpufarm_kernels::{Backend, DeviceInfo, enumerate, open};
use gpufarm_testkit::{Runtimes, isolate, tools};

/// As much of NVIDIA's driver as listing one device takes.
const LISTING_DRIVER: &str = r#"
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = VERSION; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int length, int device) { *name = 'G'; return 0; }
int cuDeviceTotalMem_v2(unsigned long *bytes, int device) { *bytes = 1 << 30; return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) {
    *value = which == 75 ? MAJOR : which == 76 ? 0 : 1024;
    return 0;
}
"#;

/// Builds a `libcuda.so.1` in which every other function of our table answers "not supported".
fn build_driver(folder: &Path, version: u32, major: u32) {
    let words = include_str!("../src/hip/api.rs").split(|c: char| !c.is_alphanumeric() && c != '_');
    let is_cuda = |word: &&str| {
        word.strip_prefix("cu").is_some_and(|rest| rest.starts_with(char::is_uppercase))
    };
    let mut names: Vec<_> = words
        .filter(is_cuda)
        .filter(|name| !LISTING_DRIVER.contains(&format!("{name}(")))
        .collect();
    names.sort_unstable();
    names.dedup();
    let stubs: String =
        names.iter().map(|name| format!("int {name}() {{ return 801; }}\n")).collect();
    let source =
        format!("#define VERSION {version}\n#define MAJOR {major}\n{LISTING_DRIVER}{stubs}");
    fs::write(folder.join("cuda.c"), source).expect("write the driver");
    let mut compiler = Command::new("cc");
    compiler.current_dir(folder).args(["-shared", "-fPIC", "-o", "libcuda.so.1", "cuda.c"]);
    assert!(compiler.status().expect("start cc").success());
}

/// Surveys a node whose virtual environment holds NVRTC 13 where pip puts it.
fn on_nvidia_node(driver_version: u32, major: u32, check: impl FnOnce(&DeviceInfo)) {
    let folder = tempfile::tempdir().expect("a folder");
    let configure = |command: &mut Command| {
        build_driver(folder.path(), driver_version, major);
        let wheel = folder.path().join("lib/python3.12/site-packages/nvidia/cu13");
        fs::create_dir_all(&wheel).expect("make the wheel's folder");
        symlink(tools::nvrtc(), wheel.join("lib")).expect("link it");
        Runtimes::none().apply(command);
        let hidden = command
            .get_envs()
            .find(|(name, _)| *name == "LD_LIBRARY_PATH")
            .and_then(|(_, path)| path);
        let hidden = env::split_paths(hidden.expect("the hidden libraries' folder"));
        let path =
            env::join_paths([folder.path().to_owned()].into_iter().chain(hidden)).expect("a path");
        command.env("LD_LIBRARY_PATH", path).env("VIRTUAL_ENV", folder.path());
    };
    isolate(configure, || check(&enumerate(Backend::Hip).devices[0]));
}

#[test]
fn nvrtc_is_found_where_pip_puts_it() {
    on_nvidia_node(13_000, 9, |device| {
        assert!(device.unusable.is_none() && device.compiler.starts_with("NVRTC 13"), "{device:?}");
        assert_eq!((&*device.target.architecture, &*device.runtime), ("sm_90", "CUDA 13.0"));
    });
}

#[test]
fn a_gpu_with_no_nvrtc_is_listed_with_the_command_that_adds_one() {
    // Too old for any NVRTC that this machine may have.
    on_nvidia_node(10_020, 7, |device| {
        let hint = &device.unusable.as_ref().unwrap().hint;
        assert!(
            hint.contains("site-packages nvidia-cuda-nvrtc") && hint.contains("cuda-nvrtc-10-2")
        );
        let refusal = open(Backend::Hip, 0, None).err().unwrap().to_string();
        assert!(refusal.contains(hint), "{refusal}");
    });
}

#[test]
fn a_gpu_that_nvrtc_does_not_know_is_unusable_and_not_broken() {
    on_nvidia_node(13_000, 2, |device| {
        assert!(
            device.unusable.as_ref().unwrap().reason.ends_with("does not know sm_20"),
            "{device:?}"
        );
    });
}

#[test]
fn with_no_library_each_one_tried_comes_with_its_cure() {
    Runtimes::none().isolate(|| {
        for found in [Backend::Hip, Backend::OpenCl].map(enumerate) {
            assert!(!found.answered && found.devices.is_empty() && !found.probes.is_empty());
            assert!(found.probes.iter().all(|probe| probe.hint.is_some()), "{found:?}");
        }
    });
}
