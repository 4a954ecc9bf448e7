use gpufarm_testkit::Runtimes;
use opencl3::device::{CL_DEVICE_TYPE_ALL, get_all_devices};
use opencl3::platform::get_platforms;

#[test]
fn none_has_no_opencl_loader() {
    const LOADER_MISSING: i32 = -2000;
    Runtimes::none().isolate(|| assert_eq!(get_platforms().unwrap_err().0, LOADER_MISSING));
}

#[test]
fn pocl_shows_as_many_devices_as_asked() {
    Runtimes::pocl(3).isolate(|| assert_eq!(get_all_devices(CL_DEVICE_TYPE_ALL).unwrap().len(), 3));
}

#[test]
fn intel_shows_its_platform_alone() {
    Runtimes::intel().isolate(|| {
        let names: Vec<_> =
            get_platforms().unwrap().iter().map(|platform| platform.name().unwrap()).collect();
        assert_eq!(names, ["Intel(R) OpenCL"]);
    });
}

#[test]
fn runtimes_combine() {
    Runtimes::pocl(2)
        .and(Runtimes::intel())
        .isolate(|| assert_eq!(get_all_devices(CL_DEVICE_TYPE_ALL).unwrap().len(), 3));
}

#[test]
#[should_panic(expected = "child process ended")]
fn a_failure_in_the_child_fails_the_test() {
    Runtimes::none().isolate(|| std::process::exit(1));
}
