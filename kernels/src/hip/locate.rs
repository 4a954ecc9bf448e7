//! Where the vendors' libraries may be.

use std::{
    env,
    path::{Path, PathBuf},
};

use libloading::Library;

const ROCM_SUFFIXES: [&str; 4] = [".7", ".6", ".5", ""];

/// Loads a library for the rest of the process, since GPU runtimes do not survive unloading.
pub fn load(path: &Path) -> Result<&'static Library, String> {
    // SAFETY: loading runs the library's initialisers, which we must trust as we do its functions.
    match unsafe { Library::new(path) } {
        Ok(library) => Ok(Box::leak(Box::new(library))),
        Err(error) => Err(std::error::Error::source(&error).unwrap_or(&error).to_string()),
    }
}

/// Whether a loader's message says only that this very file does not exist.
pub fn is_absent(path: &Path, message: &str) -> bool {
    message.starts_with(&*path.to_string_lossy()) && message.contains("No such file")
}

/// `ROCM_PATH` comes first, then the loader's own path, then the usual place.
fn rocm_folders() -> impl Iterator<Item = PathBuf> {
    let chosen = env::var_os("ROCM_PATH").map(|root| Path::new(&root).join("lib"));
    chosen.into_iter().chain([PathBuf::new(), PathBuf::from("/opt/rocm/lib")])
}

pub fn rocm_runtimes() -> Vec<PathBuf> {
    rocm_folders()
        .flat_map(|folder| ROCM_SUFFIXES.map(|end| folder.join(format!("libamdhip64.so{end}"))))
        .collect()
}

pub fn rccls() -> Vec<PathBuf> {
    rocm_folders().map(|folder| folder.join("librccl.so.1")).collect()
}

/// The loader's own comes first, since that is the one that the site's jobs get.
pub fn nccls() -> Vec<PathBuf> {
    let folders = [PathBuf::new()].into_iter().chain(cuda_folders("nccl"));
    folders.map(|folder| folder.join("libnccl.so.2")).collect()
}

/// hipRTC of the same install: a library of its own, or part of the runtime in early ROCm 5.
pub fn hiprtc_beside(runtime: &Path) -> Vec<PathBuf> {
    let name = runtime.file_name().unwrap_or_default().to_string_lossy();
    vec![runtime.with_file_name(name.replace("libamdhip64", "libhiprtc")), runtime.to_owned()]
}

/// Container runtimes mount the driver in a folder that the loader is not always told of.
pub fn cuda_drivers() -> Vec<PathBuf> {
    ["libcuda.so.1", "/usr/local/nvidia/lib64/libcuda.so.1"].map(PathBuf::from).into()
}

/// Every NVRTC whose code a driver of this major version can load, the newest first.
pub fn nvrtcs(driver_major: i32) -> Vec<PathBuf> {
    let folders = cuda_folders("cu*");
    let mut paths = Vec::new();
    for major in (11..=driver_major).rev() {
        let name =
            if major == 11 { "libnvrtc.so.11.2".into() } else { format!("libnvrtc.so.{major}") };
        paths.extend(folders.iter().map(|folder| folder.join(&name)).filter(|path| path.exists()));
        paths.push(name.into());
    }
    paths
}

/// NVRTC loads this part of itself by bare name, which fails outside the loader's path.
pub fn nvrtc_builtins(nvrtc: &Path) -> Vec<PathBuf> {
    let folder = nvrtc.parent().filter(|folder| !folder.as_os_str().is_empty());
    folder.map(|folder| matching(folder, "libnvrtc-builtins.so.*")).unwrap_or_default()
}

/// The library folders of CUDA toolkits and of those of NVIDIA's Python wheels that match `wheel`.
fn cuda_folders(wheel: &str) -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).map(PathBuf::from);
    let mut toolkits: Vec<_> =
        ["CUDA_PATH", "CUDA_HOME", "CONDA_PREFIX"].into_iter().filter_map(variable).collect();
    toolkits.extend(matching(Path::new("/usr/local"), "cuda*"));
    toolkits.push("/opt/cuda".into());

    let mut pythons: Vec<_> =
        ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable).collect();
    pythons.extend(variable("HOME").map(|home| home.join(".local")));
    let search_path = env::var_os("PATH").unwrap_or_default();
    let with_python = env::split_paths(&search_path)
        .filter(|bin| bin.is_absolute() && bin.join("python3").exists());
    pythons.extend(with_python.filter_map(|bin| Some(bin.parent()?.to_owned())));
    pythons.extend(["/usr/local", "/usr"].map(PathBuf::from));

    let pattern = format!("lib*/python3*/*-packages/nvidia/{wheel}/lib");
    let wheels = pythons.iter().flat_map(|root| matching(root, &pattern));
    toolkits.iter().flat_map(|root| [root.join("lib64"), root.join("lib")]).chain(wheels).collect()
}

fn matching(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(&folder.to_string_lossy()));
    glob::glob(&pattern).into_iter().flatten().flatten().collect()
}
