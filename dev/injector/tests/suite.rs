//! The compute suite, as the real NVRTC compiles it for Hopper, is open to every defect that can be drawn.

use std::ffi::CString;

use gpufarm_injector::{
    defect::{Defect, Effect, Trigger},
    kinds, nvrtc, plant,
};
use gpufarm_kernels::{Target, hip::Compiler};
use gpufarm_testkit::tools;

#[test]
fn every_kind_of_the_training_step_has_a_place_in_some_compute_kernel() {
    let defect = |(sm, kind): (u32, &kinds::Kind)| Defect {
        sm,
        kind: kind.name.into(),
        effect: Effect::Zero,
        lane: None,
        trigger: Trigger::Always,
    };
    let mut unplanted: Vec<_> = (0..).zip(kinds::of_training_step()).map(defect).collect();
    assert!(!unplanted.is_empty());
    let (target, library) = (Target::hip("sm_90"), tools::nvrtc().join("libnvrtc.so.13"));
    let cases = gpufarm_suites::cases().iter().filter(|case| case.spec().name.suite() == "compute");
    for program in cases.flat_map(|case| case.programs_for(&target)) {
        let options = Compiler::options(&program, &target);
        let options: Vec<_> = options.iter().map(String::as_str).collect();
        let source = CString::new(program.text(&target)).unwrap();
        let planted =
            plant(&nvrtc::compile_to_ptx(&library, &source, &options).unwrap(), &unplanted)
                .unwrap();
        unplanted.retain(|defect| !planted.contains(&format!("$defect_{}:", defect.sm)));
    }
    assert_eq!(unplanted, []);
}
