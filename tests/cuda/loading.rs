//! Doing without cuBLASLt, and saying why when the driver cannot be used.

use std::path::Path;
use std::process::Command;

use stand_in_cuda::Counter;
use tensorhal::{DType, Drivers, ErrorKind, Fallback};
use tensorhal_conformance::Kit;

use crate::accelerator::{
    assert_absent, assert_agrees_with_the_cpu, in_own_process, own_folder, random,
};
use crate::{counted, gpu, on_altered, on_stand_ins};

/// Puts a library with no functions at `path`. Merely removing one would let a real one be found.
fn hollow_out(path: &Path) {
    _ = std::fs::remove_file(path);
    let made =
        Command::new("cc").args(["-shared", "-x", "c", "/dev/null", "-o"]).arg(path).status();
    assert!(made.unwrap().success());
}

fn assert_products_conform() {
    let kit = Kit::default().with_fallback(Fallback::Deny).with_checks(["matmul", "linear"]);
    let report = kit.check(&Drivers::new(), "cuda").unwrap();
    assert!(report.conforms() && report.passed > 100, "{report}");
}

#[test]
fn without_cublaslt_products_run_on_our_own_kernel() {
    on_altered(
        |folder| hollow_out(&folder.join("libcublasLt.so")),
        &[],
        |controls| {
            assert!(gpu().info().name.ends_with("(stand-in), sm_90, without cuBLASLt"));
            assert_products_conform();
            assert_eq!(controls.count(Counter::Matmuls), 0);
        },
    );
}

#[test]
fn so_they_do_when_it_has_no_algorithm() {
    on_stand_ins(&[("STAND_IN_CUDA_NO_ALGORITHMS", "1")], |controls| {
        assert_products_conform();
        assert!(
            controls.count(Counter::HeuristicQueries) > 0 && controls.count(Counter::Matmuls) == 0
        );
    });
}

#[test]
fn a_cublaslt_that_does_not_start_is_done_without() {
    const CUDA_ERROR_UNKNOWN: u32 = 999;
    on_stand_ins(&[], |controls| {
        // Making cuBLASLt's handle is the last call of an opening.
        let mut opened = None;
        let [calls] = counted(controls, [Counter::Calls], || Ok(opened.insert(gpu()).clone()));
        controls.fail_call(calls, CUDA_ERROR_UNKNOWN);
        assert!(gpu().info().name.ends_with("without cuBLASLt"));
    });
}

#[test]
fn a_driver_that_lacks_a_function_is_an_absence_and_not_a_panic() {
    let settings = |child: &mut Command| {
        std::fs::create_dir_all(own_folder()).unwrap();
        hollow_out(&own_folder().join("libcuda.so"));
        child.env("LD_LIBRARY_PATH", own_folder());
    };
    in_own_process(settings, || assert_absent("cuda", &["libcuda.so has no cuInit"]));
}

#[test]
fn a_driver_that_does_not_start_is_explained() {
    on_stand_ins(&[("STAND_IN_CUDA_INIT_STATUS", "100")], |_| {
        assert_absent("cuda", &["CUDA_ERROR_NO_DEVICE", "nvidia-smi"]);
    });
}

#[test]
fn an_old_driver_is_named() {
    on_stand_ins(&[("STAND_IN_CUDA_DRIVER_VERSION", "12040")], |_| {
        assert_absent("cuda", &["12.8", "12.4"])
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
        [("STAND_IN_CUDA_DRIVER_VERSION", "12080"), ("STAND_IN_CUDA_CAPABILITY", "8.6")];
    on_stand_ins(&variables, |_| {
        for (dtype, is_fused) in [(DType::F16, true), (DType::F32, false)] {
            let gpu = gpu();
            assert_agrees_with_the_cpu(&gpu, |on| {
                let (q, mask) = (random(on, dtype, &[1, 1, 3, 256]), random(on, dtype, &[3]));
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
