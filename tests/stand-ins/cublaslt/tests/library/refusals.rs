//! What is refused, and what can be made to fail.

use cudarc::cublaslt::result::{self as lt, CublasError};
use cudarc::cublaslt::sys::cublasLtEpilogue_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::*;
use cudarc::cublaslt::sys::cublasStatus_t::*;
use cudarc::cublaslt::sys::cudaDataType_t::*;
use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult::{CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_OUT_OF_MEMORY};
use stand_in_cuda::Fault::{Context, InvalidCall, Misaligned, OutOfBounds};
use stand_in_cuda::Object;

use crate::support::{Matrix, Product, raw, upload, with_library};

fn valid() -> Product {
    let ones = |rows, columns| Matrix::new(CUDA_R_16F, [1, rows, columns], |_, _, _| 1.0);
    Product {
        epilogue: CUBLASLT_EPILOGUE_BIAS,
        bias: ones(2, 1).address,
        workspace: (upload(&[0; 512]), 256),
        ..Product::new(ones(2, 4), ones(4, 3), ones(2, 3))
    }
}

type Change = fn(&mut Product);

fn changed(mut product: Product, change: Change) -> Product {
    change(&mut product);
    product
}

#[test]
fn descriptors_must_agree() {
    let cases: [(Change, _, _); _] = [
        (|it| it.matrices[0].ld = 1, CUBLAS_STATUS_INVALID_VALUE, "leading dimension"),
        (|it| it.matrices[1].columns = 0, CUBLAS_STATUS_INVALID_VALUE, "B is empty"),
        (|it| it.matrices[1].batches = 2, CUBLAS_STATUS_INVALID_VALUE, "batch count"),
        (|it| it.transposes[0] = 1, CUBLAS_STATUS_INVALID_VALUE, "shapes"),
        (|it| it.matrices[0].ty = CUDA_R_16BF, CUBLAS_STATUS_INVALID_VALUE, "types"),
        (|it| it.matrices[2].ty = CUDA_R_32F, CUBLAS_STATUS_NOT_SUPPORTED, "types"),
        (|it| it.matrices[0].ty = CUDA_R_64F, CUBLAS_STATUS_NOT_SUPPORTED, "data type 1"),
        (|it| it.epilogue = CUBLASLT_EPILOGUE_GELU_AUX, CUBLAS_STATUS_INVALID_VALUE, "attribute 7"),
        (|it| it.alignment_of_a = 24, CUBLAS_STATUS_INVALID_VALUE, "attribute 5"),
    ];
    with_library(|library| {
        for (change, status, words) in cases {
            assert_eq!(library.run(&changed(valid(), change)), Err(CublasError(status)), "{words}");
            library.expect_report(InvalidCall, words);
        }
    });
}

#[test]
fn a_call_must_keep_the_promises_made_to_the_heuristic() {
    let cases: [(Change, _, _); _] = [
        (|it| it.matrices[0].address += 2, Misaligned, "A at"),
        (|it| it.bias += 2, Misaligned, "the bias at"),
        (|it| it.workspace.0 += 128, Misaligned, "the workspace at"),
        (|it| it.workspace.1 = 255, InvalidCall, "256 bytes of workspace needed"),
        (|it| it.matrices[0].ld = 2, InvalidCall, "chosen for other descriptors"),
        (|it| it.epilogue = CUBLASLT_EPILOGUE_RELU_BIAS, InvalidCall, "chosen for other"),
        (|it| it.epilogue = CUBLASLT_EPILOGUE_RELU, InvalidCall, "goes with a bias epilogue"),
        (|it| it.bias = 0, InvalidCall, "goes with a bias epilogue"),
    ];
    with_library(|library| {
        let product = valid();
        let algorithm = library.choose(&product).unwrap();
        for (change, fault, words) in cases {
            assert!(library.run_with(&changed(product, change), algorithm).is_err(), "{words}");
            library.expect_report(fault, words);
        }
        let mut honest = Product { alignment_of_a: 2, bias: product.bias + 2, ..product };
        honest.matrices[0].address += 2;
        assert_eq!(library.run(&honest), Ok(()));
    });
}

#[test]
fn attributes_must_be_known_and_of_the_exact_size() {
    with_library(|library| {
        let desc = lt::create_matmul_desc(valid().compute, CUDA_R_32F).unwrap();
        for (attribute, (value, bytes), words) in [
            (CUBLASLT_MATMUL_DESC_EPILOGUE, raw(&1u64), "has 4 bytes, not 8"),
            (CUBLASLT_MATMUL_DESC_BIAS_POINTER, raw(&0u32), "has 8 bytes, not 4"),
            (CUBLASLT_MATMUL_DESC_TRANSC, raw(&0u32), "attribute 5 is unknown"),
        ] {
            // SAFETY: The value has this size.
            let outcome = unsafe { lt::set_matmul_desc_attribute(desc, attribute, value, bytes) };
            assert_eq!(outcome, Err(CublasError(CUBLAS_STATUS_INVALID_VALUE)));
            library.expect_report(InvalidCall, words);
        }
        assert_eq!(library.controls.live(Object::MatmulDesc), 1);
        // SAFETY: The stand-in checks every handle.
        let twice = unsafe { [lt::destroy_matmul_desc(desc), lt::destroy_matmul_desc(desc)] };
        assert_eq!(twice, [Ok(()), Err(CublasError(CUBLAS_STATUS_INVALID_VALUE))]);
        library.expect_report(InvalidCall, "no live MatmulDesc");
        assert_eq!(library.controls.live(Object::MatmulDesc), 0);
    });
}

#[test]
fn an_operand_past_its_allocation_ruins_the_context() {
    with_library(|library| {
        let product = changed(valid(), |it| it.matrices[1].ld += 1);
        library.run(&product).unwrap();
        assert_eq!(product.matrices[3].get(0, 0, 0), Err(DriverError(CUDA_ERROR_ILLEGAL_ADDRESS)));
        library.expect_report(OutOfBounds, "8 bytes of B");
        assert_eq!(library.run(&product), Err(CublasError(CUBLAS_STATUS_EXECUTION_FAILED)));
    });
}

#[test]
fn the_context_of_the_handle_must_be_bound() {
    with_library(|library| {
        let product = valid();
        // SAFETY: A null context only unbinds.
        unsafe { cudarc::driver::result::ctx::set_current(std::ptr::null_mut()) }.unwrap();
        assert_eq!(library.run(&product), Err(CublasError(CUBLAS_STATUS_NOT_INITIALIZED)));
        library.expect_report(Context, "not bound");
        assert_eq!(lt::create_handle(), Err(CublasError(CUBLAS_STATUS_NOT_INITIALIZED)));
        library.expect_report(Context, "no context");
    });
}

#[test]
fn the_heuristic_can_come_up_empty_and_any_call_can_fail() {
    with_library(|library| {
        let product = valid();
        library.controls.withhold_algorithms(true);
        // This is how cudarc reports success with no result.
        assert_eq!(library.run(&product), Err(CublasError(CUBLAS_STATUS_NOT_SUPPORTED)));
        library.controls.withhold_algorithms(false);
        library.controls.fail_call(3, CUDA_ERROR_OUT_OF_MEMORY as u32);
        assert_eq!(library.run(&product), Err(CublasError(CUBLAS_STATUS_ALLOC_FAILED)));
        assert_eq!(library.run(&product), Ok(()));
    });
}
