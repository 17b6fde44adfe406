//! Matrix products, and weights in NZ.

use crate::support::*;

/// Row, column and offset in the NZ storage of a 16-bit `[20, 18]`, as the vendor packs it.
const PINNED: [(usize, usize, usize); 8] = [
    (0, 0, 0),
    (0, 15, 15),
    (1, 0, 16),
    (16, 0, 256),
    (19, 15, 319),
    (0, 16, 512),
    (17, 17, 785),
    (19, 17, 817),
];

fn identity(cann: &Cann, size: i64) -> usize {
    let values: Vec<_> = (0..size * size).map(|i| f64::from(i % (size + 1) == 0)).collect();
    cann.input(F16, &[size, size], &values)
}

#[test]
fn products_broadcast_and_transpose() {
    let cann = Cann::start();
    let left = cann.input(F32, &[2, 1, 2], &[1.0, 2.0, 3.0, 4.0]);
    let right = cann.view(cann.tensor(F32, &[4], &[1.0, 10.0, 100.0, 1000.0]), &[2, 2], &[1, 2], 0);
    let out = cann.blank(F32, &[2, 1, 2]);
    assert_eq!(run!(cann, "Matmul", left, right, out.handle, 0_i8), 0);
    assert_eq!(cann.read(out), [21.0, 2100.0, 43.0, 4300.0]);
    let strided = cann.view(out, &[2, 1, 2], &[1, 1, 2], 0);
    assert_eq!(run!(cann, "Matmul", left, right, strided, 0_i8), 161002);
    assert_eq!(run!(cann, "Matmul", left, cann.any(BF16, &[2, 2]), out.handle, 0_i8), 161002);
    let deep = cann.any(F32, &[1; 7]);
    assert_eq!(run!(cann, "Matmul", deep, deep, deep, 0_i8), 161002);
}

#[test]
fn only_math_type_zero_keeps_precision() {
    let cann = Cann::start();
    let [left, right] = [4097.0, 1.0].map(|value| cann.input(F32, &[1, 1], &[value]));
    let out = cann.blank(F32, &[1, 1]);
    for (math, expected) in [(0_i8, 4097.0), (1, 4096.0), (2, 4096.0), (3, 4096.0)] {
        assert_eq!(run!(cann, "Matmul", left, right, out.handle, math), 0);
        assert_eq!(cann.read(out), [expected]);
    }
}

#[test]
fn only_a_row_of_biases_joins_the_accumulator() {
    let cann = Cann::start();
    let left = cann.input(F16, &[2, 2], &[2048.0, 1.0, 2048.0, 1.0]);
    let right = cann.input(F16, &[2, 1], &[1.0; 2]);
    let out = cann.blank(F16, &[2, 1]);
    let one = cann.scalar(F32, 1.0);
    let biases = cann.tensor(F16, &[1], &[-2048.0]);
    for (bias, expected) in [(biases.handle, 1.0), (cann.view(biases, &[2, 1], &[0, 0], 0), 0.0)] {
        assert_eq!(run!(cann, "Addmm", bias, left, right, one, one, out.handle, 0_i8), 0);
        assert_eq!(cann.read(out), [expected; 2]);
    }
}

#[test]
fn nz_weights_lie_where_the_vendor_packs_them() {
    let cann = Cann::start();
    let mut packed = [0.0; 1024];
    let mut plain = [0.0; 360];
    let mut transposed = [0.0; 360];
    for (row, column, offset) in PINNED {
        let value = (row * 18 + column + 1) as f64;
        packed[offset] = value;
        plain[row * 18 + column] = value;
        transposed[column * 20 + row] = value;
    }
    let packed = cann.tensor(F16, &[1024], &packed);
    let one = cann.scalar(F32, 1.0);
    let zero = cann.input(F16, &[1], &[0.0]);
    for (dims, strides, expected) in [([20, 18], [18, 1], plain), ([18, 20], [1, 18], transposed)] {
        let weight = cann.describe(packed, [&dims, &strides, &[2, 2, 16, 16]], 0, NZ);
        let left = identity(&cann, dims[0]);
        let [a, b] = [(); 2].map(|()| cann.blank(F16, &dims));
        assert_eq!(run!(cann, "AddmmWeightNz", zero, left, weight, one, one, a.handle, 0_i8), 0);
        assert_eq!(run!(cann, "MatmulWeightNz", left, weight, b.handle, 0_i8), 0);
        assert_eq!([cann.read(a), cann.read(b)], [expected; 2]);

        let is_altered = run!(cann, "MatmulWeightNz", left, weight, b.handle, 0_i8) != 0;
        assert_eq!(is_altered, strides[0] == 1);
    }
}

#[test]
fn nz_weights_keep_to_their_limits() {
    let cann = Cann::start();
    let multiply = |operator, dtype, [k, n]: [i64; 2], tiles: [i64; 2]| {
        let storage = [tiles[0], tiles[1], 16, 16];
        let weight =
            cann.describe(cann.blank(dtype, &storage), [&[k, n], &[n, 1], &storage], 0, NZ);
        run!(cann, operator, cann.any(dtype, &[1, k]), weight, cann.any(dtype, &[1, n]), 0_i8)
    };
    assert_eq!(multiply("MatmulWeightNz", BF16, [16, 32], [2, 1]), 0);
    assert_eq!(multiply("MatmulWeightNz", BF16, [16, 32], [1, 2]), 161002);
    assert_eq!(multiply("MatmulWeightNz", F16, [1, 16], [1, 1]), 161002);
    assert_eq!(multiply("MatmulWeightNz", F16, [16, 1], [1, 1]), 161002);
    assert_eq!(multiply("MatmulWeightNz", F32, [16, 16], [1, 1]), 161002);
    assert_eq!(multiply("Matmul", F16, [16, 16], [1, 1]), 161002);
    assert_eq!(multiply("MatmulWeightNz", F16, [15, 16], [1, 1]), 507015);
    cann.assert_violation("padded with NaN");
}
