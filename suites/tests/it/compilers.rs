//! Every program compiles with the vendors' real compilers, which need no GPU.

use std::path::PathBuf;

use gpufarm_kernels::{Program, Target, Vendor, hip::Compiler};
use gpufarm_suites::{cases, framework::Case, programs};
use gpufarm_testkit::{isolate, tools};

const SCRATCH_CASE: &str = "compute/exchange/caches";
const ELF_MAGIC: &[u8] = b"\x7fELF";

/// In a process of its own, since hipRTC can crash and two releases of it cannot share one.
fn assert_compile(library: fn() -> PathBuf, architecture: &str, wanted: impl Fn(&Program) -> bool) {
    let compile_all = || {
        let target = Target::hip(architecture);
        let compiler = Compiler::load(target.vendor, &library()).expect("the compiler loads");
        let programs: Vec<_> = programs(&target).into_iter().filter(wanted).collect();
        assert!(!programs.is_empty());
        let hot = hot_programs(&target);
        for program in programs {
            let code =
                compiler.compile(&program, &target).unwrap_or_else(|error| panic!("{error}"));
            assert!(code.starts_with(ELF_MAGIC), "{program} gave no machine code");
            if hot.contains(&program) {
                assert!(!uses_scratch(&code, target.vendor), "{program} spills to scratch memory");
            }
        }
    };
    isolate(|_| (), compile_all);
}

/// Those of the compute suite, but for the one that tests the path to scratch memory. On MI300 also
/// those of the other suites that are timed.
fn hot_programs(target: &Target) -> Vec<Program> {
    let is_hot = |case: &&Case| match case.spec().name.suite() {
        "compute" => (target.vendor, case.spec().name.as_str()) != (Vendor::Nvidia, SCRATCH_CASE),
        "memory" | "sort" | "rng" => target.architecture == "gfx942",
        _ => false,
    };
    cases().iter().filter(is_hot).flat_map(|case| case.programs_for(target)).collect()
}

/// Whether any kernel of a code object keeps some of its variables in memory.
fn uses_scratch(code: &[u8], vendor: Vendor) -> bool {
    // AMD's metadata is MessagePack, in which 0 is one byte. NVIDIA's has records of a format, an
    // attribute and a length; that of a frame's size holds the kernel's symbol and then the size.
    let (marker, size): (&[u8], _) = match vendor {
        Vendor::Amd => (b".private_segment_fixed_size", 0..1),
        _ => (b"\x04\x11\x08\x00", 4..8),
    };
    let values = (0..code.len()).filter_map(|start| code[start..].strip_prefix(marker));
    let sizes: Vec<_> = values.map(|value| &value[size.clone()]).collect();
    assert!(!sizes.is_empty(), "the code does not state its scratch memory");
    sizes.concat().iter().any(|&byte| byte != 0)
}

/// Picks the programs that are not also built for `architecture`.
fn unlike(architecture: &str) -> impl Fn(&Program) -> bool {
    let others = programs(&Target::hip(architecture));
    move |program| !others.contains(program)
}

fn nvrtc() -> PathBuf {
    tools::nvrtc().join("libnvrtc.so.13")
}

/// It is part of the runtime's library in early ROCm 5.
fn system_hiprtc() -> PathBuf {
    let loads = |library: &PathBuf| Compiler::load(Vendor::Amd, library).is_ok();
    let library = ["libhiprtc.so", "libamdhip64.so"].map(PathBuf::from).into_iter().find(loads);
    library.expect("hipRTC is missing: run `deploy/setup.sh test`")
}

fn hiprtc_6() -> PathBuf {
    tools::rocm6().join("lib/libhiprtc.so.6")
}

#[test]
fn nvrtc_compiles_every_program_for_sm_90() {
    assert_compile(nvrtc, "sm_90", |_| true);
}

#[test]
fn nvrtc_compiles_the_programs_that_differ_for_sm_80() {
    assert_compile(nvrtc, "sm_80", unlike("sm_90"));
}

#[test]
fn nvrtc_compiles_the_programs_that_differ_for_sm_100() {
    assert_compile(nvrtc, "sm_100", unlike("sm_90"));
}

#[test]
fn nvrtc_compiles_the_programs_that_differ_for_sm_75() {
    assert_compile(nvrtc, "sm_75", unlike("sm_90"));
}

#[test]
fn scratch_memory_is_seen_where_it_is_used() {
    isolate(
        |_| (),
        || {
            let target = Target::hip("sm_90");
            let case =
                cases().iter().find(|case| case.spec().name.as_str() == SCRATCH_CASE).unwrap();
            let compiler = Compiler::load(target.vendor, &nvrtc()).unwrap();
            let code = compiler.compile(&case.programs_for(&target)[0], &target).unwrap();
            assert!(uses_scratch(&code, target.vendor));
        },
    );
}

#[test]
fn the_systems_hiprtc_compiles_every_program_for_gfx90a() {
    assert_compile(system_hiprtc, "gfx90a", |_| true);
}

#[test]
#[ignore = "needs ROCm 6 from conda-forge"]
fn hiprtc_6_compiles_every_program_for_gfx942() {
    assert_compile(hiprtc_6, "gfx942", |_| true);
}

#[test]
#[ignore = "needs ROCm 6 from conda-forge"]
fn hiprtc_6_compiles_the_programs_that_differ_for_gfx1100() {
    assert_compile(hiprtc_6, "gfx1100", unlike("gfx942"));
}
