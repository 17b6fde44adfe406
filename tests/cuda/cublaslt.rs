//! Finding cuBLASLt, doing without it, and surviving its refusals.

use std::path::Path;
use std::process::Command;

use stand_in_cuda::{Controls, Counter};
use tensorhal::{DType, Drivers, ErrorKind, Fallback};
use tensorhal_conformance::Kit;

use crate::accelerator::{assert_agrees_with_the_cpu, in_own_process, own_folder, random};
use crate::{CUDA_ERROR_UNKNOWN, counted, gpu, on_altered, on_stand_ins, write_empty_library};

const OVERRIDE: &str = "TENSORHAL_CUBLASLT";
const PIP_13: &str = "lib/python3.12/site-packages/nvidia/cu13/lib/libcublasLt.so.13";
const PIP_12: &str = "lib/python3.9/site-packages/nvidia/cublas/lib/libcublasLt.so.12";

/// Checks the end of the device's name, where the library path has a cuBLASLt that is no use, and
/// the one that works is `file` under a root. `ROOT` in a variable stands for that root.
#[track_caller]
fn assert_name_ends(file: &str, variables: &[(&str, &str)], ending: &str) {
    let settings = |child: &mut Command| {
        let on_path = own_folder().join("on-path");
        let root = own_folder().join("root");
        _ = std::fs::remove_dir_all(own_folder());
        stand_in_cuda::install(&on_path).unwrap();
        for release in [12, 13] {
            write_empty_library(&on_path.join(format!("libcublasLt.so.{release}")));
        }
        let file = root.join(file);
        stand_in_cublaslt::install(file.parent().unwrap()).unwrap();
        std::fs::rename(file.with_file_name("libcublasLt.so.13"), &file).unwrap();
        child.env("LD_LIBRARY_PATH", on_path);
        for (name, value) in variables {
            child.env(name, value.replace("ROOT", root.to_str().unwrap()));
        }
    };
    in_own_process(settings, || {
        let name = gpu().info().name.clone();
        assert!(name.ends_with(ending), "{name}");
    });
}

#[test]
fn it_is_found_in_a_toolkit() {
    assert_name_ends("lib64/libcublasLt.so.13", &[("CUDA_HOME", "ROOT")], "cuBLASLt 13.1.0");
}

#[test]
fn it_is_found_in_a_conda_environment() {
    assert_name_ends("lib/libcublasLt.so.12", &[("CONDA_PREFIX", "ROOT")], "cuBLASLt 13.1.0");
}

#[test]
fn it_is_found_where_pip_put_it() {
    assert_name_ends(PIP_13, &[("VIRTUAL_ENV", "ROOT")], "cuBLASLt 13.1.0");
}

#[test]
fn it_is_found_in_an_environment_that_is_only_on_the_path() {
    assert_name_ends(PIP_12, &[("PATH", "ROOT/bin")], "cuBLASLt 13.1.0");
}

#[test]
fn it_is_found_where_the_user_says() {
    assert_name_ends("any/name.so", &[(OVERRIDE, "ROOT/any/name.so")], "cuBLASLt 13.1.0");
}

#[test]
fn a_library_newer_than_the_driver_is_skipped() {
    let variables = [("VIRTUAL_ENV", "ROOT"), ("STAND_IN_CUDA_DRIVER_VERSION", "12080")];
    assert_name_ends(PIP_13, &variables, "without cuBLASLt");
}

#[test]
fn a_library_that_is_too_old_is_skipped() {
    let variables = [("VIRTUAL_ENV", "ROOT"), ("STAND_IN_CUDA_BLAS_VERSION", "111103")];
    assert_name_ends(PIP_12, &variables, "without cuBLASLt");
}

#[test]
fn a_chosen_file_that_cannot_be_used_is_an_error() {
    on_stand_ins(&[(OVERRIDE, "/nowhere/libcublasLt.so")], |_| {
        let error = tensorhal::open("cuda").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidOption);
        assert!(
            error.to_string().contains("TENSORHAL_CUBLASLT: /nowhere/libcublasLt.so"),
            "{error}"
        );
    });
}

#[test]
fn a_library_that_fails_to_start_is_skipped_for_the_next() {
    let add_release_12 = |folder: &Path| {
        std::fs::rename(folder.join("libcublasLt.so"), folder.join("libcublasLt.so.12")).unwrap();
    };
    on_altered(add_release_12, &[], |controls| {
        // Until a copy has started, each opening searches. Failing each call in turn comes to
        // release 13's `cublasLtCreate` as the first that an opening survives.
        let opened = (1..).find_map(|nth| {
            controls.fail_call(nth, CUDA_ERROR_UNKNOWN);
            tensorhal::open("cuda").ok()
        });
        assert!(opened.unwrap().info().name.ends_with("cuBLASLt 13.1.0"));
    });
}

/// Returns how many products cuBLASLt ran.
fn assert_products_conform(controls: Controls) -> u64 {
    let kit = Kit::default().with_fallback(Fallback::Deny).with_checks(["matmul", "linear"]);
    let report = kit.check(&Drivers::new(), "cuda").unwrap();
    assert!(report.conforms() && report.passed > 100, "{report}");
    controls.count(Counter::Matmuls)
}

#[test]
fn without_it_products_run_on_our_own_kernels() {
    on_stand_ins(&[(OVERRIDE, "none")], |controls| {
        assert!(gpu().info().name.ends_with("(stand-in), sm_90, without cuBLASLt"));
        assert_eq!(assert_products_conform(controls), 0);
    });
}

#[test]
#[ignore = "slow, so .ci/run runs it"]
fn products_fall_back_when_it_has_no_algorithm() {
    on_stand_ins(&[("STAND_IN_CUDA_NO_ALGORITHMS", "1")], |controls| {
        assert_eq!(assert_products_conform(controls), 0);
        assert!(controls.count(Counter::HeuristicQueries) > 0);
    });
}

#[test]
#[ignore = "slow, so .ci/run runs it"]
fn products_fall_back_when_its_heuristic_refuses_a_vector() {
    on_stand_ins(&[("STAND_IN_CUDA_HEURISTIC_REFUSES_VECTORS", "1")], |controls| {
        assert!(assert_products_conform(controls) > 0);
    });
}

#[test]
#[ignore = "slow, so .ci/run runs it"]
fn products_fall_back_when_it_refuses_the_algorithm_that_it_chose() {
    on_stand_ins(&[("STAND_IN_CUDA_MATMUL_REFUSES_ALGORITHMS", "1")], |controls| {
        assert_eq!(assert_products_conform(controls), 0);
    });
}

#[test]
fn an_unaligned_bias_is_added_by_a_separate_kernel() {
    on_stand_ins(&[("STAND_IN_CUDA_UNALIGNED_BIAS_FAULTS", "1")], |controls| {
        for (skipped, launches) in [(1, 2), (4, 2), (8, 1)] {
            let gpu = gpu();
            let linear = |on: &tensorhal::Context| {
                let bias = random(on, DType::F16, &[skipped + 24]).slice(0, skipped..)?;
                let [x, weight] = [65, 24].map(|rows| random(on, DType::F16, &[rows, 16]));
                let [launched] = counted(controls, [Counter::Launches], || {
                    on.linear(&x, &weight).bias(&bias).run()
                });
                assert!(on.device() == "cpu" || launched == launches, "{skipped}: {launched}");
                on.linear(&x, &weight).bias(&bias).run()
            };
            assert_agrees_with_the_cpu(&gpu, linear);
        }
    });
}
