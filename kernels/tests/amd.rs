//! The AMD half of the HIP table, with no AMD GPU: against the real libraries, `hip-sys` and the
//! stand-in. Run it with and without the feature `hip-sys`.

use gpufarm_kernels::{Backend, enumerate};
use gpufarm_testkit::isolate;

/// A runtime names its version only once every function of the table has been found and called.
fn assert_runtime_answers(version: &str) {
    let enumerate = enumerate(Backend::Hip);
    let probe = &enumerate.probes[0];
    assert!(
        probe.library.contains("libamdhip64") && probe.answer.starts_with(version),
        "{probe:?}"
    );
    assert!(enumerate.answered);
}

#[test]
fn the_table_resolves_against_the_systems_runtime() {
    isolate(|command| _ = command.env_remove("ROCM_PATH"), || assert_runtime_answers("HIP "));
}

#[cfg(not(feature = "hip-sys"))]
mod loaded {
    use gpufarm_kernels::{Error, Grid, Program, Source, args, open};
    use gpufarm_testkit::{Runtimes, tools};

    use super::*;

    #[test]
    #[ignore = "needs ROCm 6 from conda-forge"]
    fn the_table_resolves_against_rocm_6() {
        isolate(
            |command| _ = command.env("ROCM_PATH", tools::rocm6()),
            || assert_runtime_answers("HIP 6."),
        );
    }

    #[test]
    fn devices_are_described_through_the_real_headers_layouts() {
        Runtimes::hip_stand_in(2).isolate(|| {
            let [first, second] = &enumerate(Backend::Hip).devices[..] else {
                panic!("not two devices")
            };
            assert_eq!(second.target.architecture, "gfx90a:sramecc+:xnack-");
            assert_eq!(second.pci_address.as_deref(), Some("fffe:02:00.0"));
            assert_eq!((second.memory_bytes, second.compute_units), (128 << 20, 4));
            assert_eq!(
                (second.target.largest_group, second.target.local_memory_bytes),
                (1024, 64 << 10)
            );
            assert!(first.uuid.is_some() && second.uuid.is_some() && first.uuid != second.uuid);
        });
    }

    #[test]
    fn a_kernel_runs_and_its_output_reaches_a_peer() {
        const REVERSE: &str = "KERNEL_OF(64) reverse(GLOBAL u64 *out, u32 step, u64 first) {
            SHARED u64 values[64];
            values[get_local_id(0)] = first + step * get_global_id(0);
            local_barrier();
            out[get_global_id(0)] = values[63 - get_local_id(0)];
        }";
        Runtimes::hip_stand_in(2).isolate(|| {
            let [here, there] = [0, 1].map(|index| open(Backend::Hip, index, None).unwrap());
            let [from, to] =
                [&here, &there].map(|device| device.allocate(128 * size_of::<u64>()).unwrap());
            let kernel = here
                .kernel(&Program::new(Source { name: "reverse", text: REVERSE }), "reverse")
                .unwrap();
            here.stream()
                .launch(&kernel, Grid::groups(2, 64), args![&from, 3u32, 1u64 << 40])
                .unwrap();
            here.stream().finish().unwrap();
            assert!(there.connect(&here).unwrap());
            there.stream().copy_from_peer((&to).into(), (&from).into(), here.stream()).unwrap();

            let mut values = [0u64; 128];
            there.stream().read(&mut values, &to).unwrap();
            assert_eq!(values, std::array::from_fn(|index| (1 << 40) + 3 * (index as u64 ^ 63)));
            assert!(matches!(there.allocate(1 << 30), Err(Error::OutOfMemory { .. })));
        });
    }
}

#[cfg(feature = "hip-sys")]
mod linked {
    use std::mem::offset_of;

    use gpufarm_kernels::hip::abi;
    use hip_sys::hiprt::{
        self, hipDeviceAttribute_t::*, hipDeviceProp_t, hipError_t::*, hipFunction_attribute::*,
        hipLimit_t::*,
    };

    macro_rules! assert_agree {
        ($($ours:expr => $theirs:expr,)*) => { $(assert_eq!($ours as i64, $theirs as i64, stringify!($ours));)* };
    }

    #[test]
    fn our_constants_agree_with_hip_sys() {
        assert_agree! {
            abi::SUCCESS => hipSuccess,
            abi::ERROR_OUT_OF_MEMORY => hipErrorOutOfMemory,
            abi::ERROR_NO_DEVICE => hipErrorNoDevice,
            abi::ERROR_INVALID_DEVICE => hipErrorInvalidDevice,
            abi::ERROR_ECC_NOT_CORRECTABLE => hipErrorECCNotCorrectable,
            abi::ERROR_OPERATING_SYSTEM => hipErrorOperatingSystem,
            abi::ERROR_ILLEGAL_STATE => hipErrorIllegalState,
            abi::ERROR_NOT_READY => hipErrorNotReady,
            abi::ERROR_ILLEGAL_ADDRESS => hipErrorIllegalAddress,
            abi::ERROR_LAUNCH_TIMEOUT => hipErrorLaunchTimeOut,
            abi::ERROR_PEER_ACCESS_ALREADY_ENABLED => hipErrorPeerAccessAlreadyEnabled,
            abi::ERROR_LAUNCH_FAILURE => hipErrorLaunchFailure,
            abi::ERROR_UNKNOWN => hipErrorUnknown,

            abi::HOST_MALLOC_PORTABLE => hiprt::hipHostMallocPortable,
            abi::HOST_MALLOC_MAPPED => hiprt::hipHostMallocMapped,
            abi::HOST_MALLOC_COHERENT => hiprt::hipHostMallocCoherent,
            abi::STREAM_NON_BLOCKING => hiprt::hipStreamNonBlocking,
            abi::LIMIT_PRINTF_FIFO_SIZE => hipLimitPrintfFifoSize,

            abi::FUNCTION_MAX_THREADS_PER_BLOCK => HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
            abi::FUNCTION_SHARED_SIZE_BYTES => HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
            abi::FUNCTION_MAX_DYNAMIC_SHARED_SIZE_BYTES => HIP_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,

            abi::CAN_MAP_HOST_MEMORY.hip => hipDeviceAttributeCanMapHostMemory,
            abi::HOST_NATIVE_ATOMIC_SUPPORTED.hip => hipDeviceAttributeHostNativeAtomicSupported,
            abi::INTEGRATED.hip => hipDeviceAttributeIntegrated,
            abi::COMPUTE_CAPABILITY_MAJOR.hip => hipDeviceAttributeComputeCapabilityMajor,
            abi::COMPUTE_CAPABILITY_MINOR.hip => hipDeviceAttributeComputeCapabilityMinor,
            abi::MAX_BLOCK_DIM_X.hip => hipDeviceAttributeMaxBlockDimX,
            abi::MAX_BLOCK_DIM_Y.hip => hipDeviceAttributeMaxBlockDimY,
            abi::MAX_BLOCK_DIM_Z.hip => hipDeviceAttributeMaxBlockDimZ,
            abi::MAX_THREADS_PER_BLOCK.hip => hipDeviceAttributeMaxThreadsPerBlock,
            abi::MULTIPROCESSOR_COUNT.hip => hipDeviceAttributeMultiprocessorCount,
            abi::MAX_SHARED_MEMORY_PER_BLOCK.hip => hipDeviceAttributeMaxSharedMemoryPerBlock,

            abi::ARCH_NAME_OFFSET => offset_of!(hipDeviceProp_t, gcnArchName),
        }
        assert!(abi::PROPERTIES_BUFFER_BYTES >= size_of::<hipDeviceProp_t>());
    }
}
