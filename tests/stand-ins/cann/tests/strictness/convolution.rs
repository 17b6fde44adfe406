//! Convolution.

use crate::support::*;

const NCHW: i32 = 0;
const ND: i32 = 2;

#[derive(Clone, Copy)]
struct Call {
    /// Of the input, the weight and the output.
    dims: [[i64; 4]; 3],
    format: i32,
    bias: usize,
    stride: [i64; 2],
    padding: [i64; 2],
    dilation: [i64; 2],
    groups: i64,
    math: i8,
}

const ONE_PRODUCT: Call = Call {
    dims: [[1; 4]; 3],
    format: NCHW,
    bias: NULL,
    stride: [1, 1],
    padding: [0, 0],
    dilation: [1, 1],
    groups: 1,
    math: 0,
};

impl Call {
    /// The values of the input and of the weight repeat to fill them.
    fn run(self, cann: &Cann, x: &[f64], weight: &[f64]) -> Result<Vec<f64>, i32> {
        let [(x, _), (weight, _), (out, tensor)] =
            [(0, x), (1, weight), (2, x)].map(|(slot, values)| {
                let dims @ [batch, channels, height, width] = self.dims[slot];
                let count = batch * channels * height * width;
                let values: Vec<_> = values.iter().copied().cycle().take(count as usize).collect();
                let tensor = cann.tensor(F32, &dims, &values);
                let strides = [count / batch, height * width, width, 1];
                (cann.describe(tensor, [&dims, &strides, &[count]], 0, self.format), tensor)
            });
        let [stride, padding, dilation] =
            [self.stride, self.padding, self.dilation].map(|values| cann.array(&values));
        #[rustfmt::skip]
        let code = run!(
            cann, "Convolution", x, weight, self.bias, stride, padding, dilation, false, NULL,
            self.groups, out, self.math
        );
        if code == 0 { Ok(cann.read(tensor)) } else { Err(code) }
    }
}

#[test]
fn options_go_down_and_then_across() {
    let cann = Cann::start();
    let call = Call {
        dims: [[1, 1, 3, 3], [1, 1, 1, 2], [1, 1, 2, 3]],
        bias: cann.input(F32, &[1], &[0.5]),
        stride: [2, 1],
        padding: [0, 1],
        dilation: [1, 2],
        ..ONE_PRODUCT
    };
    let x: Vec<_> = (1..=9).map(f64::from).collect();
    assert_eq!(call.run(&cann, &x, &[10.0, 1.0]).unwrap(), [2.5, 13.5, 20.5, 8.5, 79.5, 80.5]);
    assert_eq!(Call { stride: [1, 2], ..call }.run(&cann, &x, &[1.0]), Err(161002));
}

#[test]
fn only_the_first_math_type_keeps_f32() {
    let cann = Cann::start();
    let fine = 1.0 + 2_f64.powi(-20);
    for (math, expected) in [(0, fine), (1, 1.0), (2, 1.0), (3, 1.0)] {
        assert_eq!(Call { math, ..ONE_PRODUCT }.run(&cann, &[fine], &[1.0]).unwrap(), [expected]);
    }
}

#[test]
fn an_infinity_spoils_the_neighbours_of_a_narrow_group() {
    let cann = Cann::start();
    let two_groups = |channels: i64, filters: i64| {
        let dims = [[1, 2 * channels, 1, 1], [2 * filters, channels, 1, 1], [1, 2 * filters, 1, 1]];
        let mut x = vec![1.0; 2 * channels as usize];
        x[0] = INF;
        let y = Call { dims, groups: 2, ..ONE_PRODUCT }.run(&cann, &x, &[1.0]).unwrap();
        assert_eq!(y[0], INF);
        y[filters as usize]
    };
    assert_eq!(two_groups(8, 16), 8.0);
    assert!(two_groups(4, 16).is_nan() && two_groups(8, 8).is_nan());
}

#[test]
fn formats_and_sizes_keep_to_their_limits() {
    let cann = Cann::start();
    let status = |call: Call| call.run(&cann, &[1.0], &[1.0]).err();
    let padded = |padding| {
        let dims = [[1; 4], [1; 4], [1, 1, 1, 1 + 2 * padding]];
        Call { dims, padding: [0, padding], ..ONE_PRODUCT }
    };
    assert_eq!((status(padded(255)), status(padded(256))), (None, Some(561103)));
    let long = [1, 1, 1, 1_000_001];
    assert_eq!(status(Call { dims: [long, [1; 4], long], ..ONE_PRODUCT }), Some(561103));
    assert_eq!(status(Call { format: ND, ..ONE_PRODUCT }), Some(161002));
    assert_eq!(status(Call { groups: 2, ..ONE_PRODUCT }), Some(161002));
    assert_eq!(status(Call { stride: [0, 1], ..ONE_PRODUCT }), Some(161002));
}
