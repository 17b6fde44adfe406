//! Products of 16-bit operands into `f32`.

use stand_in_cann::Arrangement;

use crate::support::*;

/// Each 16-bit type, with the power of two to which it cannot add 1.
const LIMITS: [(i32, f64); 2] = [(F16, 2048.0), (BF16, 256.0)];

/// Operands of every product here, each of whose results is `limit + 1` before any rounding.
struct Operands<'a> {
    cann: &'a Cann,
    dtype: i32,
    limit: f64,
}

impl Operands<'_> {
    fn left(&self, dims: &[i64]) -> usize {
        self.cann.input(self.dtype, dims, &[self.limit, 1.0])
    }

    fn ones(&self, dims: &[i64]) -> usize {
        self.cann.input(self.dtype, dims, &vec![1.0; dims.iter().product::<i64>() as usize])
    }

    /// A `[2, 2]` of ones in NZ.
    fn nz_ones(&self) -> usize {
        let tile: Vec<_> = (0..256).map(|i| f64::from(i / 16 < 2 && i % 16 < 2)).collect();
        let tile = self.cann.tensor(self.dtype, &[256], &tile);
        self.cann.describe(tile, [&[2, 2], &[2, 1], &[1, 1, 16, 16]], 0, NZ)
    }

    /// By how much the product of these shapes exceeds the limit.
    fn matmul_excess(&self, [left, right, out]: [&[i64]; 3], math: i8) -> f64 {
        let out = self.cann.blank(F32, out);
        let code = run!(self.cann, "Matmul", self.left(left), self.ones(right), out.handle, math);
        assert_eq!(code, 0);
        self.cann.read(out)[0] - self.limit
    }

    /// By how much a `[1, 2]` product with `bias` added exceeds the limit.
    fn addmm_excess(&self, operator: &'static str, bias: usize) -> f64 {
        let right = if operator == "Addmm" { self.ones(&[2, 2]) } else { self.nz_ones() };
        let one = self.cann.scalar(F32, 1.0);
        let out = self.cann.blank(F32, &[1, 2]);
        let left = self.left(&[1, 2]);
        assert_eq!(run!(self.cann, operator, bias, left, right, one, one, out.handle, 0_i8), 0);
        self.cann.read(out)[0] - self.limit
    }
}

#[test]
fn only_a_product_with_one_matrix_keeps_the_accumulator() {
    let cann = Cann::start();
    for (dtype, limit) in LIMITS {
        let operands = Operands { cann: &cann, dtype, limit };
        assert_eq!(operands.matmul_excess([&[1, 2], &[2, 1], &[1, 1]], 0), 1.0);
        assert_eq!(operands.matmul_excess([&[1, 1, 2], &[2, 1], &[1, 1, 1]], 1), 1.0);
        assert_eq!(operands.matmul_excess([&[1, 2], &[2], &[1]], 0), 1.0);
        assert_eq!(operands.matmul_excess([&[1, 1, 2], &[1, 2, 1], &[1, 1, 1]], 0), 0.0);
    }
    let halves = Operands { cann: &cann, dtype: F16, limit: 2048.0 };
    assert_eq!(halves.matmul_excess([&[1, 2], &[2, 1], &[1, 1]], 2), 0.0);
}

#[test]
fn a_row_of_biases_or_an_nz_weight_rounds_the_result() {
    let cann = Cann::start();
    for (dtype, limit) in LIMITS {
        let operands = Operands { cann: &cann, dtype, limit };
        for bias_dtype in [F32, dtype] {
            let row = cann.input(bias_dtype, &[2], &[0.5; 2]);
            assert_eq!(operands.addmm_excess("Addmm", row), 2.0);
            assert_eq!(operands.addmm_excess("AddmmWeightNz", row), 2.0);
            assert_eq!(operands.addmm_excess("Addmm", cann.input(bias_dtype, &[1], &[0.5])), 1.5);
        }
        assert_eq!(operands.addmm_excess("AddmmWeightNz", cann.input(F32, &[1], &[0.5])), 0.5);
    }
    let operands = Operands { cann: &cann, dtype: BF16, limit: 256.0 };
    assert_eq!(operands.addmm_excess("Addmm", cann.input(F16, &[2], &[0.5; 2])), 1.5);
}

#[test]
fn release_8_1_rounds_every_product() {
    let cann = Cann::start_as(Arrangement::Single);
    for (dtype, limit) in LIMITS {
        let operands = Operands { cann: &cann, dtype, limit };
        assert_eq!(operands.matmul_excess([&[1, 2], &[2, 1], &[1, 1]], 0), 0.0);
        assert_eq!(operands.addmm_excess("Addmm", cann.input(F32, &[1], &[0.5])), 0.5);
    }
}

#[test]
fn other_mixtures_of_types_are_refused() {
    let cann = Cann::start();
    let [single, half, brain, integer] = [F32, F16, BF16, I32].map(|t| cann.any(t, &[2, 2]));
    let weight = Operands { cann: &cann, dtype: F16, limit: 2048.0 }.nz_ones();
    let one = cann.scalar(F32, 1.0);
    assert_eq!(run!(cann, "MatmulWeightNz", half, weight, single, 0_i8), 161002);
    assert_eq!(run!(cann, "Matmul", half, half, brain, 0_i8), 161002);
    assert_eq!(run!(cann, "Matmul", single, single, half, 0_i8), 161002);
    assert_eq!(run!(cann, "Addmm", integer, half, half, one, one, single, 0_i8), 161002);
    assert_eq!(run!(cann, "Addmm", half, single, single, one, one, single, 0_i8), 561000);
}
