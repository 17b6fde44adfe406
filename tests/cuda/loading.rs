//! Finding the driver, and saying why when it cannot be used.

use std::process::Command;

use tensorhal::{DType, ErrorKind};

use crate::accelerator::{
    assert_absent, assert_agrees_with_the_cpu, in_own_process, own_folder, random,
};
use crate::{OVERLAPPING, gpu, on_stand_ins, write_empty_library};

#[test]
fn a_driver_that_lacks_a_function_is_an_absence_and_not_a_panic() {
    let settings = |child: &mut Command| {
        std::fs::create_dir_all(own_folder()).unwrap();
        write_empty_library(&own_folder().join("libcuda.so.1"));
        child.env("LD_LIBRARY_PATH", own_folder());
    };
    in_own_process(settings, || assert_absent("cuda", &["libcuda.so.1 has no cuInit"]));
}

#[test]
fn a_toolkit_s_stub_does_not_hide_the_driver() {
    let settings = |child: &mut Command| {
        stand_in_cuda::install(&own_folder()).unwrap();
        write_empty_library(&own_folder().join("libcuda.so"));
        child.env("LD_LIBRARY_PATH", own_folder()).env("TENSORHAL_CUBLASLT", "none");
    };
    in_own_process(settings, || assert!(gpu().info().name.contains("(stand-in)")));
}

#[test]
fn a_driver_that_does_not_start_is_explained() {
    on_stand_ins(&[("STAND_IN_CUDA_INIT_STATUS", "100")], |_| {
        assert_absent("cuda", &["CUDA_ERROR_NO_DEVICE", "nvidia-smi"]);
    });
}

#[test]
fn an_old_driver_is_named() {
    on_stand_ins(&[("STAND_IN_CUDA_DRIVER_VERSION", "11080")], |_| {
        assert_absent("cuda", &["12.0", "11.8"])
    });
}

#[test]
fn an_old_card_is_named() {
    on_stand_ins(&[("STAND_IN_CUDA_CAPABILITY", "7.5")], |_| {
        assert_absent("cuda", &["sm_80", "sm_75"])
    });
}

#[test]
fn the_oldest_driver_works_on_a_card_with_little_shared_memory() {
    let variables =
        [("STAND_IN_CUDA_DRIVER_VERSION", "12000"), ("STAND_IN_CUDA_CAPABILITY", "8.6")];
    on_stand_ins(&variables, |_| {
        for (dtype, is_fused) in [(DType::F16, true), (DType::F32, false)] {
            let gpu = gpu();
            assert_agrees_with_the_cpu(&gpu, |on| {
                let q = random(on, dtype, &[1, 1, 3, 256]);
                let mask = random(on, dtype, &[3]);
                on.attention(&q, &q, &q).mask(&mask).run()
            });
            assert_eq!(gpu.routes().decomposed == 0, is_fused);
        }
    });
}

#[test]
fn a_status_newer_than_the_bindings_is_reported_by_its_number() {
    const NOT_YET_INVENTED: u32 = 123_456;
    on_stand_ins(&[], |controls| {
        let gpu = gpu();
        controls.fail_call(1, NOT_YET_INVENTED);
        let error = gpu.synchronize().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::DeviceFault);
        assert_eq!(error.vendor_code(), Some(NOT_YET_INVENTED.into()));
    });
}

#[test]
fn an_invalid_overlap_setting_is_an_error() {
    on_stand_ins(&[(OVERLAPPING.0, "yes")], |_| {
        let error = tensorhal::open("cuda").unwrap_err().to_string();
        assert!(error.contains("TENSORHAL_CUDA_OVERLAP: expected 0 or 1, got yes"), "{error}");
    });
}

#[test]
fn an_older_card_does_without_the_overlap() {
    on_stand_ins(&[OVERLAPPING, ("STAND_IN_CUDA_CAPABILITY", "8.0")], |_| {
        let gpu = gpu();
        let x = gpu.tensor(&[1, 8], &[2.0f32; 8]).unwrap();
        assert_eq!(gpu.linear(&x, &x).run().unwrap().to_vec::<f32>().unwrap(), [32.0]);
    });
}
