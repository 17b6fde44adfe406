//! Weights of eight and four bits.

use crate::support::*;

/// A call of the weight-only product.
#[derive(Clone, Copy)]
struct Product {
    x: usize,
    weight: usize,
    scale: usize,
    offset: usize,
    bias: usize,
    group: i32,
    y: Tensor,
}

impl Product {
    /// A valid call in `f16`, by groups of 32, on values that do not matter.
    fn of(cann: &Cann, [m, k, n]: [i64; 3]) -> Self {
        Self {
            x: cann.any(F16, &[m, k]),
            weight: cann.any(I8, &[k, n]),
            scale: cann.any(F16, &[(k + 31) / 32, n]),
            offset: NULL,
            bias: NULL,
            group: 32,
            y: cann.blank(F16, &[m, n]),
        }
    }

    fn plan(self, cann: &Cann) -> Result<PlannedCall, i32> {
        let Self { x, weight, scale, offset, bias, group, y } = self;
        let name = "WeightQuantBatchMatmulV2";
        plan!(cann, name, x, weight, scale, offset, NULL, NULL, bias, group, y.handle)
    }

    fn run(self, cann: &Cann) -> Vec<f64> {
        assert_eq!(cann.finish(self.plan(cann).unwrap()), 0);
        cann.read(self.y)
    }
}

fn transposed(cann: &Cann, stored: Tensor, [rows, columns]: [i64; 2]) -> usize {
    cann.view(stored, &[rows, columns], &[1, rows], 0)
}

/// Four-bit values that fill `bytes`.
fn half_bytes(cann: &Cann, bytes: &[u8]) -> Tensor {
    let tensor = cann.blank(I4, &[2 * bytes.len() as i64]);
    assert_eq!(cann.upload(tensor.address, bytes), 0);
    tensor
}

#[test]
fn the_offset_is_added_before_each_group_is_scaled() {
    let cann = Cann::start();
    let product = Product {
        x: cann.input(F16, &[1, 64], &[1.0; 64]),
        weight: cann.input(I8, &[64, 2], &[-3.0, 2.0].repeat(64)),
        scale: cann.input(F16, &[2, 2], &[1.0, 2.0, 4.0, 8.0]),
        ..Product::of(&cann, [1, 64, 2])
    };
    assert_eq!(product.run(&cann), [-480.0, 640.0]);
    let offset = cann.input(F16, &[2, 2], &[3.0, 0.0, 0.0, -2.0]);
    let bias = cann.input(F16, &[2], &[1.0, 2.0]);
    assert_eq!(Product { offset, bias, ..product }.run(&cann), [-383.0, 130.0]);
    let by_channel = Product { scale: cann.input(F16, &[2], &[1.0, 2.0]), group: 0, ..product };
    assert_eq!(by_channel.run(&cann), [-192.0, 256.0]);
}

#[test]
fn scales_are_read_as_transposed_whenever_the_weight_is() {
    let cann = Cann::start();
    let scales = cann.tensor(F16, &[2, 2], &[1.0, 2.0, 4.0, 8.0]);
    let plain = Product {
        x: cann.input(F16, &[1, 64], &[1.0; 64]),
        scale: transposed(&cann, scales, [2, 2]),
        ..Product::of(&cann, [1, 64, 2])
    };
    assert_eq!(plain.plan(&cann).err(), Some(161002));
    let weight = transposed(&cann, cann.tensor(I8, &[128], &[1.0; 128]), [64, 2]);
    for scale in [plain.scale, scales.handle] {
        assert_eq!(Product { weight, scale, ..plain }.run(&cann), [96.0, 384.0]);
    }
}

#[test]
fn four_bit_values_are_signed_and_begin_in_the_low_half() {
    let cann = Cann::start();
    let stored = half_bytes(&cann, &[0x78, 0x1F]);
    let product = Product {
        x: cann.input(F16, &[1, 2], &[1.0, 100.0]),
        weight: transposed(&cann, stored, [2, 2]),
        scale: cann.input(F16, &[1], &[1.0]),
        group: 0,
        ..Product::of(&cann, [1, 2, 2])
    };
    assert_eq!(product.run(&cann), [692.0, 99.0]);
    let two = cann.input(F32, &[1], &[2.0]);
    let y = cann.blank(F16, &[4]);
    assert_eq!(run!(cann, "AscendAntiQuant", stored.handle, two, NULL, 1_i64, false, y.handle), 0);
    assert_eq!(cann.read(y), [-16.0, 14.0, -2.0, 2.0]);
}

#[test]
fn the_weight_is_rounded_to_sixteen_bits_before_the_product() {
    let cann = Cann::start();
    let product = Product {
        x: cann.input(F16, &[1, 2], &[1.0, -1.0]),
        weight: cann.input(I8, &[2, 1], &[3.0, 2.0]),
        scale: cann.input(F16, &[1], &[1025.0]),
        group: 0,
        ..Product::of(&cann, [1, 2, 1])
    };
    assert_eq!(product.run(&cann), [3076.0 - 2050.0]);
}

#[test]
fn the_product_keeps_to_the_vendors_limits() {
    let cann = Cann::start();
    let good = Product::of(&cann, [2, 64, 3]);
    let all_in = |dtype, bias| Product {
        x: cann.any(dtype, &[2, 64]),
        scale: cann.any(dtype, &[2, 3]),
        bias: cann.any(bias, &[1, 3]),
        y: cann.blank(dtype, &[2, 3]),
        ..good
    };
    let odd_width = |strides| cann.view(cann.blank(I4, &[192]), &[64, 3], strides, 0);
    let accepted = [
        all_in(F16, F16),
        all_in(BF16, F32),
        Product { weight: odd_width(&[1, 64]), ..good },
        Product::of(&cann, [1, 33, 65_535]),
    ];
    assert_eq!(accepted.map(|product| product.plan(&cann).err()), [None; 4]);
    let mut strided_y = good.y;
    strided_y.handle = transposed(&cann, good.y, [2, 3]);
    let refused = [
        all_in(F32, F32),
        all_in(F16, F32),
        all_in(BF16, BF16),
        Product { scale: good.scale, ..all_in(BF16, F32) },
        Product { y: cann.blank(F32, &[2, 3]), ..good },
        Product { y: strided_y, ..good },
        Product { x: cann.any(F16, &[1, 2, 64]), ..good },
        Product { x: cann.view(cann.blank(F16, &[256]), &[2, 64], &[128, 1], 0), ..good },
        Product { weight: cann.any(U8, &[64, 3]), ..good },
        Product { weight: odd_width(&[3, 1]), ..good },
        Product { offset: cann.any(F16, &[3]), ..good },
        Product { bias: cann.any(F16, &[2, 3]), ..good },
        Product { group: 0, ..good },
        Product { group: 48, ..good },
        Product { group: 16, scale: cann.any(F16, &[4, 3]), ..good },
        Product::of(&cann, [1, 32, 3]),
        Product::of(&cann, [0, 64, 3]),
        Product::of(&cann, [1, 64, 65_536]),
        Product::of(&cann, [1, 65_536, 1]),
    ];
    assert_eq!(refused.map(|product| product.plan(&cann).err()), [Some(161002); 19]);
}

#[test]
fn values_are_decoded_only_to_sixteen_bits_and_along_the_last_axis() {
    let cann = Cann::start();
    let x = cann.input(I8, &[2, 3], &[-128.0, 0.0, 127.0, 1.0, 2.0, 3.0]);
    let decode = |scale: usize, code: i32, dtype| {
        let y = cann.blank(dtype, &[2, 3]);
        let status =
            run!(cann, "AscendAntiQuant", x, scale, scale, i64::from(code), false, y.handle);
        if status == 0 { Ok(cann.read(y)) } else { Err(status) }
    };
    let scale = cann.input(F32, &[3], &[1.0, 2.0, -1.0]);
    assert_eq!(decode(scale, BF16, BF16).unwrap(), [-127.0, 4.0, -126.0, 2.0, 8.0, -2.0]);
    assert_eq!(decode(scale, F32, F32), Err(161002));
    assert_eq!(decode(scale, BF16, F16), Err(161002));
    for (dtype, dims) in [(F16, &[3][..]), (F32, &[2]), (F32, &[2, 1])] {
        assert_eq!(decode(cann.any(dtype, dims), F16, F16), Err(161002));
    }
    let odd = cann.any(I4, &[2, 3]);
    let y = cann.any(F16, &[2, 3]);
    assert_eq!(run!(cann, "AscendAntiQuant", odd, scale, NULL, 1_i64, false, y), 161002);
}
