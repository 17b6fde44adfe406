//! Sorting.

use crate::support::*;

/// The indices of a sorted vector.
fn order(cann: &Cann, dtype: i32, values: &[f64], is_stable: bool, descending: bool) -> Vec<f64> {
    let dims = [values.len() as i64];
    let x = cann.input(dtype, &dims, values);
    let indices = cann.blank(I64, &dims);
    let sorted = cann.any(dtype, &dims);
    assert_eq!(run!(cann, "Sort", x, is_stable, 0_i64, descending, sorted, indices.handle), 0);
    cann.read(indices)
}

#[test]
fn ties_keep_their_order_only_when_asked() {
    let cann = Cann::start();
    for dtype in [F16, I64] {
        let values = [2.0, -1.0, 2.0, -3.0];
        assert_eq!(order(&cann, dtype, &values, true, false), [3.0, 1.0, 0.0, 2.0]);
        assert_eq!(order(&cann, dtype, &values, true, true), [0.0, 2.0, 1.0, 3.0]);
        assert_eq!(order(&cann, dtype, &values, false, true), [2.0, 0.0, 1.0, 3.0]);
    }
}

#[test]
fn the_zeros_differ_and_nan_is_at_neither_end() {
    let values = [INF, 0.0, f64::NAN, -0.0, -INF];
    assert_eq!(order(&Cann::start(), F32, &values, true, false), [4.0, 3.0, 2.0, 1.0, 0.0]);
}

#[test]
fn any_axis_is_sorted_whole_and_with_wide_indices() {
    let cann = Cann::start();
    let x = cann.input(F32, &[2, 2], &[4.0, 1.0, 3.0, 2.0]);
    let sorted = cann.blank(F32, &[2, 2]);
    let sort = |x, values, indices| run!(cann, "Sort", x, true, -2_i64, false, values, indices);
    assert_eq!(sort(x, sorted.handle, cann.any(I64, &[2, 2])), 0);
    assert_eq!(cann.read(sorted), [3.0, 1.0, 4.0, 2.0]);
    assert_eq!(sort(x, sorted.handle, cann.any(I32, &[2, 2])), 161002);
    assert_eq!(sort(x, cann.any(F32, &[1, 2]), cann.any(I64, &[1, 2])), 161002);
    let row = cann.any(BF16, &[1, 2]);
    assert_eq!(sort(row, row, cann.any(I64, &[1, 2])), 161002);
}
