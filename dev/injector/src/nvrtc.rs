//! NVRTC's interface, as far as gpufarm uses it, in front of the real library.

use std::{
    env,
    ffi::{CStr, CString, c_char, c_int, c_void},
    fs,
    path::{Path, PathBuf},
    process::Command,
    ptr, slice,
};

use anyhow::{Context, Result, ensure};
use libloading::Library;
use serde::{Deserialize, Serialize};

use crate::{defect::Defect, plant};

/// The variable that names a file with the [`Settings`], which is read for each program.
pub const SETTINGS: &str = "GPUFARM_INJECTOR";

const SUCCESS: c_int = 0;
const COMPILATION_FAILED: c_int = 6;
const ARCHITECTURE_OPTION: &str = "--gpu-architecture=sm_";

#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    /// The real `libnvrtc.so`.
    pub nvrtc: PathBuf,
    pub ptxas: PathBuf,
    pub defects: Vec<Defect>,
}

impl Settings {
    pub fn from_environment() -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(Self::file()?)?)?)
    }

    /// The file that this process's settings are in.
    pub fn file() -> Result<PathBuf> {
        env::var_os(SETTINGS).map(PathBuf::from).with_context(|| format!("{SETTINGS} is not set"))
    }

    pub fn save(&self, file: &Path) -> Result<()> {
        Ok(fs::write(file, serde_json::to_vec(self)?)?)
    }

    /// Compiles a program, with the defects in it.
    fn compile(&self, source: &CStr, options: &[&str]) -> Result<Vec<u8>> {
        let architecture =
            options.iter().find_map(|option| option.strip_prefix(ARCHITECTURE_OPTION));
        let architecture =
            format!("sm_{}", architecture.context("the options name no architecture")?);
        let folder = tempfile::tempdir()?;
        let (input, output) =
            (folder.path().join("planted.ptx"), folder.path().join("planted.cubin"));
        fs::write(&input, plant(&compile_to_ptx(&self.nvrtc, source, options)?, &self.defects)?)?;
        let mut ptxas = Command::new(&self.ptxas);
        ptxas
            .args(["--gpu-name", &architecture, "--fmad=false", "--output-file"])
            .args([&output, &input]);
        let assembled =
            ptxas.output().with_context(|| format!("cannot start {}", self.ptxas.display()))?;
        ensure!(
            assembled.status.success(),
            "ptxas failed: {}",
            String::from_utf8_lossy(&assembled.stderr)
        );
        Ok(fs::read(output)?)
    }
}

/// Has the real NVRTC at `path` compile a program, and stop at PTX.
pub fn compile_to_ptx(path: &Path, source: &CStr, options: &[&str]) -> Result<String> {
    type Handle = *mut c_void;
    type Strings = *const *const c_char;
    type Create = unsafe extern "C" fn(
        *mut Handle,
        *const c_char,
        *const c_char,
        c_int,
        Strings,
        Strings,
    ) -> c_int;

    let to_virtual = |option: &&str| {
        CString::new(option.replace(ARCHITECTURE_OPTION, "--gpu-architecture=compute_"))
    };
    let options = options.iter().map(to_virtual).collect::<Result<Vec<_>, _>>()?;
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    let builtins = path.with_file_name("libnvrtc-builtins.so.*");
    // SAFETY: the functions have the signatures of nvrtc.h, the strings outlive the program, and
    // each buffer has the size that NVRTC asked for. The libraries are never unloaded.
    unsafe {
        // NVRTC loads this part of itself by bare name.
        for part in glob::glob(&builtins.to_string_lossy())?.flatten() {
            std::mem::forget(Library::new(part));
        }
        let library = Box::leak(Box::new(
            Library::new(path).with_context(|| format!("cannot load {}", path.display()))?,
        ));
        let mut program = ptr::null_mut();
        let create = library.get::<Create>("nvrtcCreateProgram")?;
        let status = create(
            &raw mut program,
            source.as_ptr(),
            c"gpufarm.cu".as_ptr(),
            0,
            ptr::null(),
            ptr::null(),
        );
        ensure!(status == SUCCESS, "nvrtcCreateProgram gave {status}");
        let compile = library
            .get::<unsafe extern "C" fn(Handle, c_int, Strings) -> c_int>("nvrtcCompileProgram")?;
        let status = compile(program, options.len() as c_int, options.as_ptr());

        let getter = if status == SUCCESS { "nvrtcGetPTX" } else { "nvrtcGetProgramLog" };
        let mut size = 0;
        library.get::<unsafe extern "C" fn(Handle, *mut usize) -> c_int>(
            format!("{getter}Size").as_str(),
        )?(program, &raw mut size);
        let mut text = vec![0; size + 1];
        library.get::<unsafe extern "C" fn(Handle, *mut u8) -> c_int>(getter)?(
            program,
            text.as_mut_ptr(),
        );
        library.get::<unsafe extern "C" fn(*mut Handle) -> c_int>("nvrtcDestroyProgram")?(
            &raw mut program,
        );
        let text = CStr::from_bytes_until_nul(&text)?.to_string_lossy().into_owned();
        ensure!(status == SUCCESS, "NVRTC failed: {text}");
        Ok(text)
    }
}

struct Program {
    source: CString,
    code: Vec<u8>,
    log: Vec<u8>,
}

/// Version 0.0 keeps what is compiled here apart from sound kernels in any cache.
#[unsafe(no_mangle)]
extern "C" fn nvrtcVersion(major: &mut c_int, minor: &mut c_int) -> c_int {
    (*major, *minor) = (0, 0);
    SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvrtcCreateProgram(
    program: *mut *mut Program,
    source: *const c_char,
    _name: *const c_char,
    _header_count: c_int,
    _headers: *const c_void,
    _header_names: *const c_void,
) -> c_int {
    // SAFETY: the caller gives a string, and room for a pointer.
    unsafe {
        let source = CStr::from_ptr(source).to_owned();
        program.write(Box::into_raw(Box::new(Program {
            source,
            code: Vec::new(),
            log: Vec::new(),
        })));
    }
    SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvrtcCompileProgram(
    program: &mut Program,
    count: c_int,
    options: *const *const c_char,
) -> c_int {
    // SAFETY: the caller gives `count` strings.
    let options: Vec<_> = unsafe {
        slice::from_raw_parts(options, count as usize)
            .iter()
            .filter_map(|&option| CStr::from_ptr(option).to_str().ok())
            .collect()
    };
    match Settings::from_environment()
        .and_then(|settings| settings.compile(&program.source, &options))
    {
        Ok(code) => program.code = code,
        Err(error) => program.log = format!("{error:#}\0").into_bytes(),
    }
    if program.log.is_empty() { SUCCESS } else { COMPILATION_FAILED }
}

macro_rules! getters {
    ($size:ident, $get:ident, $field:ident) => {
        #[unsafe(no_mangle)]
        extern "C" fn $size(program: &Program, size: &mut usize) -> c_int {
            *size = program.$field.len();
            SUCCESS
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $get(program: &Program, bytes: *mut u8) -> c_int {
            // SAFETY: the caller has made room for the size that it was told.
            unsafe {
                bytes.copy_from_nonoverlapping(program.$field.as_ptr(), program.$field.len())
            };
            SUCCESS
        }
    };
}

getters!(nvrtcGetCUBINSize, nvrtcGetCUBIN, code);
getters!(nvrtcGetProgramLogSize, nvrtcGetProgramLog, log);

#[unsafe(no_mangle)]
extern "C" fn nvrtcDestroyProgram(program: &mut Option<Box<Program>>) -> c_int {
    *program = None;
    SUCCESS
}
