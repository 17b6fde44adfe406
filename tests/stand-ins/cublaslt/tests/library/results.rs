//! What valid calls compute.

use cudarc::cublaslt::sys::cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32;
use cudarc::cublaslt::sys::cublasLtEpilogue_t::*;
use cudarc::cublaslt::sys::cudaDataType_t::{self, *};
use stand_in_cuda::{Counter, Traffic};

use crate::support::{Library, Matrix, Product, download, upload, with_library};

#[test]
fn every_type_and_transposition_gives_the_exact_small_product() {
    let [batches, m, n, k] = [2, 3, 4, 5];
    let a =
        |batch: usize, row: usize, term: usize| ((batch + row * 2 + term * term) % 5) as f32 - 2.0;
    let b = |batch: usize, term: usize, column: usize| ((batch + term * column) % 7) as f32 - 3.0;
    let c = |batch: usize, row: usize, column: usize| (batch + row * column) as f32;
    let factor =
        |ty, turned, [rows, columns]: [usize; 2], value: &dyn Fn(_, _, _) -> f32| match turned {
            0 => Matrix::new(ty, [batches, rows, columns], value),
            _ => Matrix::new(ty, [batches, columns, rows], |batch, i, j| value(batch, j, i)),
        };
    with_library(|library| {
        for input in [CUDA_R_32F, CUDA_R_16F, CUDA_R_16BF] {
            for (output, transposes) in
                [(input, [0, 0]), (input, [1, 0]), (CUDA_R_32F, [0, 1]), (CUDA_R_32F, [1, 1])]
            {
                let d = Matrix::new(output, [batches, m, n], |_, _, _| f32::NAN);
                let left = factor(input, transposes[0], [m, k], &a);
                let right = factor(input, transposes[1], [k, n], &b);
                let mut product = Product {
                    transposes,
                    epilogue: CUBLASLT_EPILOGUE_RELU_BIAS,
                    bias: Matrix::new(output, [1, m, 1], |_, row, _| row as f32).address,
                    scalars: [2.0, -1.0],
                    ..Product::new(left, right, d)
                };
                product.matrices[2] = Matrix::new(output, [batches, m, n], c);
                library.run(&product).unwrap();
                for (batch, row, column) in
                    (0..batches * m * n).map(|it| (it / m / n, it % m, it / m % n))
                {
                    let sum: f32 =
                        (0..k).map(|term| a(batch, row, term) * b(batch, term, column)).sum();
                    let expected = (2.0 * sum - c(batch, row, column) + row as f32).max(0.0);
                    assert_eq!(d.get(batch, row, column), Ok(expected), "{input:?} {transposes:?}");
                    assert!(d.get(batch, m, column).unwrap().is_nan(), "the gap is left alone");
                }
            }
        }
    });
}

/// A product that adds up `terms`, into an output that starts as NaN.
fn sum_of(ty: cudaDataType_t, terms: &[f32]) -> Product {
    let a = Matrix::new(ty, [1, 1, terms.len()], |_, _, term| terms[term]);
    let ones = Matrix::new(ty, [1, terms.len(), 1], |_, _, _| 1.0);
    Product::new(a, ones, Matrix::new(ty, [1; 3], |_, _, _| f32::NAN))
}

impl Library {
    fn value(&self, product: Product) -> f32 {
        self.run(&product).unwrap();
        product.matrices[3].get(0, 0, 0).unwrap()
    }
}

#[test]
fn tf32_loses_bits_only_when_asked_for() {
    with_library(|library| {
        let product = sum_of(CUDA_R_32F, &[1.0001]);
        assert_eq!(library.value(product), 1.0001);
        assert_eq!(
            library.value(Product { compute: CUBLAS_COMPUTE_32F_FAST_TF32, ..product }),
            1.0
        );
    });
}

#[test]
fn gelu_is_the_tanh_form() {
    with_library(|library| {
        // The erf form gives -0.0093608.
        let gelu = library
            .value(Product { epilogue: CUBLASLT_EPILOGUE_GELU, ..sum_of(CUDA_R_32F, &[-2.7]) });
        assert!((gelu + 0.008_887_6).abs() < 1e-6, "{gelu}");
    });
}

#[test]
fn a_split_sum_loses_precision_unless_it_is_kept_in_the_compute_type() {
    with_library(|library| {
        let workspace = (upload(&[0; 512]), 512);
        let product = Product { workspace, ..sum_of(CUDA_R_16F, &[2048.0, 1.0, -2048.0]) };
        let value = |reduction_schemes| library.value(Product { reduction_schemes, ..product });
        assert_eq!([0, 2, 1, 4, 7].map(value), [1.0, 1.0, 0.0, 0.0, 0.0]);
        assert_eq!(download(workspace.0), Ok([0xff; 512]));
    });
}

#[test]
fn a_product_is_one_deferred_launch() {
    with_library(|library| {
        let product = sum_of(CUDA_R_32F, &[1.0, 2.0]);
        let controls = library.controls;
        let [a, _, _, d] = product.matrices;
        library.run(&product).unwrap();
        let counters =
            [Counter::HeuristicQueries, Counter::Launches, Counter::Matmuls, Counter::BytesRead];
        assert_eq!(counters.map(|counter| controls.count(counter)), [1, 1, 1, 0]);
        assert_eq!(d.get(0, 0, 0), Ok(3.0));
        assert_eq!(controls.traffic(a.address), Some(Traffic { read: 8, written: 0 }));
        assert_eq!(controls.traffic(d.address), Some(Traffic { read: 0, written: 4 }));
    });
}
