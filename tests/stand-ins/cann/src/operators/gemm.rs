//! The cube unit: a matrix product accumulated in `f32`.

/// Multiplies row-major matrices of `[m, k]` and `[k, n]`.
pub(super) fn product(left: &[f32], right: &[f32], [m, k, n]: [usize; 3]) -> Vec<f32> {
    assert!(left.len() == m * k && right.len() == k * n, "the operands fit their dimensions");
    let mut out = vec![0.0; m * n];
    let a = left.as_ptr();
    let b = right.as_ptr();
    let c = out.as_mut_ptr();
    let k_step = k as isize;
    let n_step = n as isize;
    // SAFETY: each matrix is dense, row-major and of the size just checked or allocated.
    unsafe { matrixmultiply::sgemm(m, k, n, 1.0, a, k_step, 1, b, n_step, 1, 0.0, c, n_step, 1) };
    out
}
