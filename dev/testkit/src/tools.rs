//! Where `deploy/setup.sh test` puts what it installs. A tool that is missing fails the test.

use std::env;
use std::path::PathBuf;

pub(crate) const FOLDER_VARIABLE: &str = "GPUFARM_TEST_TOOLS";

pub(crate) fn folder() -> PathBuf {
    let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    path(FOLDER_VARIABLE).unwrap_or_else(|| {
        let cache = path("XDG_CACHE_HOME").or_else(|| Some(path("HOME")?.join(".cache")));
        cache.expect("HOME is set").join("gpufarm/test-tools")
    })
}

pub(crate) fn installed(path: impl Into<PathBuf>) -> PathBuf {
    let path = path.into();
    assert!(path.exists(), "{} is missing: run `deploy/setup.sh test`", path.display());
    path
}

/// From conda-forge, so a test that uses it is `#[ignore]`d.
pub fn grpcurl() -> PathBuf {
    installed(folder().join("grpcurl/bin/grpcurl"))
}

/// The folder with a Python that has the packages of `proto/python`.
pub fn python() -> PathBuf {
    installed(folder().join("python/bin"))
}

/// The folder with etcd, kube-apiserver and kubectl, from `deploy/setup.sh clusters`.
pub fn kubernetes() -> PathBuf {
    installed(folder().join("kubernetes/bin"))
}

/// gcc and glibc 2.28, from `deploy/setup.sh portable`.
pub fn portable_toolchain() -> PathBuf {
    installed(folder().join("glibc-2.28"))
}

/// The folder that holds Intel's OpenCL runtime, and a loader.
pub fn intel_opencl() -> PathBuf {
    installed(folder().join("intel-opencl/lib"))
}

/// The root of ROCm 6. From conda-forge, so a test that uses it is `#[ignore]`d.
pub fn rocm6() -> PathBuf {
    installed(folder().join("rocm"))
}

/// The folder that holds NVRTC's libraries.
pub fn nvrtc() -> PathBuf {
    installed(folder().join("nvrtc/cuda-lib"))
}

/// The folder that holds NVIDIA's nvml.h.
pub(crate) fn nvml_headers() -> PathBuf {
    installed(folder().join("nvml/cuda-include"))
}

/// The folder that holds the programs of the newest PostgreSQL.
pub(crate) fn postgres() -> PathBuf {
    let versions = installed("/usr/lib/postgresql").read_dir().expect("list PostgreSQL's versions");
    let folders = versions.flatten().map(|version| version.path().join("bin"));
    installed(
        folders
            .filter(|folder| folder.join("initdb").exists())
            .max()
            .unwrap_or_else(|| "initdb".into()),
    )
}

/// `prometheus` or `promtool`.
pub fn prometheus(program: &str) -> PathBuf {
    installed(folder().join("prometheus/usr/bin").join(program))
}

pub(crate) fn chromedriver() -> PathBuf {
    let on_path = env::var_os("PATH").and_then(|path| {
        env::split_paths(&path).map(|folder| folder.join("chromedriver")).find(|file| file.exists())
    });
    installed(on_path.unwrap_or("/usr/bin/chromedriver".into()))
}

pub(crate) fn intel_icd() -> PathBuf {
    installed(folder().join("intel-opencl/intel.icd"))
}

pub(crate) fn pocl_icd() -> PathBuf {
    installed("/etc/OpenCL/vendors/pocl.icd")
}

/// Debian's loader. The one that comes with CUDA knows no layers.
pub(crate) fn opencl_loader() -> PathBuf {
    installed("/usr/lib/x86_64-linux-gnu/libOpenCL.so.1")
}
