//! Convolutions at the edges of what is valid. The kit and `cpu_edges` cover the rest.

use tensorhal::{DType, ErrorKind};

use crate::support::*;

#[test]
fn strides_paddings_and_dilations_far_beyond_the_input_are_right() {
    let attrs = [
        r#"{"stride": [1000, 1], "padding": [1000, 9]}"#,
        r#"{"stride": [1, 9223372036854775807], "padding": [0, 1]}"#,
        r#"{"dilation": [40, 1], "padding": [40, 0], "groups": 1}"#,
    ];
    for (attrs, filters) in attrs.into_iter().flat_map(|attrs| [(attrs, 1), (attrs, 5)]) {
        let x = random(DType::F32, &[1, 2, 4, 5], 1);
        let weight = random(DType::F32, &[filters, 2, 3, 2], 2);
        assert_matches_reference("convolution", attrs, [("x", x), ("weight", weight)]);
    }
}

#[test]
fn with_nothing_to_sum_the_result_is_the_bias() {
    for context in contexts() {
        let bias = context.tensor(&[2], &[3.0f32, 4.0]).unwrap();
        for (x, weight) in [([1, 0, 3], [2, 0, 3]), ([1, 1, 0], [2, 1, 2])] {
            let [x, weight] = [x, weight].map(|shape| context.ones(&shape, DType::F32).unwrap());
            let padding = x.shape()[1];
            let y = context.conv1d(&x, &weight).bias(&bias).padding([padding]).run().unwrap();
            assert_eq!(floats(&y), [3.0, 4.0]);
        }
    }
}

#[test]
fn what_does_not_fit_is_refused_by_name() {
    use ErrorKind::{InvalidOption, InvalidShape};
    let cpu = cpu();
    let [x, weight] = [[1, 4, 5], [6, 2, 3]].map(|shape| cpu.ones(&shape, DType::F32).unwrap());
    let call = cpu.conv1d(&x, &weight).groups(2);
    assert_eq!(call.run().unwrap().shape(), [1, 6, 3]);
    let refusals = [
        (call.groups(1).run(), InvalidShape, "conv1d on cpu: weight: expected shape [O, 4, K]"),
        (call.groups(3).run(), InvalidShape, "C a multiple of 3"),
        (call.groups(0).run(), InvalidOption, "groups"),
        (call.stride([0]).run(), InvalidOption, "stride"),
        (call.dilation([0]).run(), InvalidOption, "dilation"),
        (call.dilation([3]).run(), InvalidShape, "room on axis 2 for 3 taps 3 apart"),
        (call.padding([usize::MAX]).run(), InvalidShape, "room on axis 2"),
        (call.bias(&x).run(), InvalidShape, "bias: expected shape [6]"),
        (cpu.conv2d(&x, &weight).run(), InvalidShape, "[B, C, H, W]"),
    ];
    for (result, kind, words) in refusals {
        assert_refused(result, kind, words);
    }
}
