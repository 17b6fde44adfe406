//! The misbehaviour of real releases, which settings turn on.

use cudarc::cublaslt::result::CublasError;
use cudarc::cublaslt::sys::cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS;
use cudarc::cublaslt::sys::cublasLtGetVersion;
use cudarc::cublaslt::sys::cublasStatus_t::*;
use cudarc::cublaslt::sys::cudaDataType_t::CUDA_R_32F;
use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult::CUDA_ERROR_MISALIGNED_ADDRESS;
use stand_in_cuda::{Counter, Fault};

use crate::support::{Matrix, Product, with_library, with_settings};

fn ones(rows: usize, columns: usize) -> Matrix {
    Matrix::new(CUDA_R_32F, [1, rows, columns], |_, _, _| 1.0)
}

fn product_of_ones([m, n, k]: [usize; 3]) -> Product {
    Product::new(ones(m, k), ones(k, n), ones(m, n))
}

fn biased(offset: u64) -> Product {
    let bias = ones(8, 1).address + offset;
    Product { epilogue: CUBLASLT_EPILOGUE_BIAS, bias, ..product_of_ones([2, 3, 4]) }
}

fn first_result(product: &Product) -> Result<f32, DriverError> {
    product.matrices[3].get(0, 0, 0)
}

fn version() -> usize {
    // SAFETY: The function takes nothing.
    unsafe { cublasLtGetVersion() }
}

#[test]
fn there_are_none_by_default() {
    with_library(|library| {
        assert_eq!(version(), 130_100);
        assert_eq!(library.run(&product_of_ones([1, 1, 1])), Ok(()));
        let product = biased(4);
        library.run(&product).unwrap();
        assert_eq!(first_result(&product), Ok(5.0));
    });
}

#[test]
fn the_version_can_be_chosen() {
    with_settings(&[("STAND_IN_CUDA_BLAS_VERSION", "120803")], |_| assert_eq!(version(), 120_803));
}

#[test]
fn the_heuristic_can_refuse_vectors() {
    with_settings(&[("STAND_IN_CUDA_HEURISTIC_REFUSES_VECTORS", "1")], |library| {
        for sides in [[1, 2, 2], [2, 1, 2], [2, 2, 1]] {
            let refusal = library.choose(&product_of_ones(sides)).err();
            assert_eq!(refusal, Some(CublasError(CUBLAS_STATUS_INVALID_VALUE)), "{sides:?}");
        }
        assert_eq!(library.run(&product_of_ones([2, 2, 2])), Ok(()));
    });
}

#[test]
fn a_product_can_refuse_the_chosen_algorithm() {
    with_settings(&[("STAND_IN_CUDA_MATMUL_REFUSES_ALGORITHMS", "1")], |library| {
        let mut product = product_of_ones([2, 3, 4]);
        let algorithm = library.choose(&product).unwrap();
        let outcome = library.run_with(&product, algorithm);
        assert_eq!(outcome, Err(CublasError(CUBLAS_STATUS_NOT_SUPPORTED)));
        assert_eq!(first_result(&product), Ok(1.0));
        assert_eq!(library.controls.count(Counter::Matmuls), 0);

        // The refusal hides no mistake of the caller.
        product.matrices[0].address += 4;
        assert!(library.run_with(&product, algorithm).is_err());
        library.expect_report(Fault::Misaligned, "A at");
    });
}

#[test]
fn an_unaligned_bias_can_ruin_the_context() {
    with_settings(&[("STAND_IN_CUDA_UNALIGNED_BIAS_FAULTS", "1")], |library| {
        let [aligned, unaligned] = [16, 8].map(biased);
        library.run(&aligned).unwrap();
        assert_eq!(first_result(&aligned), Ok(5.0));

        library.run(&unaligned).unwrap();
        let misaligned = Err(DriverError(CUDA_ERROR_MISALIGNED_ADDRESS));
        assert_eq!([&unaligned, &aligned].map(first_result), [misaligned; 2]);
        library.expect_report(Fault::Misaligned, "the bias at");
    });
}
