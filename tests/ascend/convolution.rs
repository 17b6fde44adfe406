//! Convolution.

use tensorhal::{Context, DType, Precision};

use crate::accelerator::random;
use crate::{assert_decomposed, assert_runs_on, npu, on_stand_in};

#[test]
fn a_convolution_with_its_bias_is_one_operator() {
    on_stand_in(|cann| {
        for dtype in [DType::F32, DType::F16, DType::BF16] {
            let of = |shapes: [&'static [usize]; 3]| {
                move |on: &Context| shapes.map(|shape| random(on, dtype, shape))
            };
            let images = of([&[2, 3, 7, 9], &[5, 3, 2, 3], &[5]]);
            assert_runs_on(cann, &["Convolution"], images, |on, [x, weight, bias]| {
                let call = on.conv2d(x, weight).bias(bias);
                call.stride([2, 1]).padding([0, 2]).dilation([1, 3]).run()
            });
            let signals = of([&[1, 32, 9], &[32, 16, 3], &[32]]);
            assert_runs_on(cann, &["Convolution"], signals, |on, [x, weight, bias]| {
                on.conv1d(x, weight).bias(bias).groups(2).padding([255]).run()
            });
        }
    });
}

#[test]
fn f32_is_rounded_only_on_request() {
    on_stand_in(|_| {
        let npu = npu();
        let fine = 1.0 + 2f32.powi(-20);
        let [x, weight] = [fine, 1.0].map(|value| npu.tensor(&[1, 1, 1], &[value]).unwrap());
        let results = [Precision::Full, Precision::Reduced].map(|precision| {
            npu.with_precision(precision)
                .conv1d(&x, &weight)
                .run()
                .unwrap()
                .to_vec::<f32>()
                .unwrap()
        });
        assert_eq!(results, [[fine], [1.0]]);
    });
}

#[test]
fn narrow_groups_are_decomposed_so_that_an_infinity_stays_in_its_group() {
    on_stand_in(|_| {
        assert_decomposed("a multiple of 8 input channels and of 16 output channels", |on| {
            let x = on.tensor(&[1, 2, 1], &[f32::INFINITY, 2.0])?;
            on.conv1d(&x, &on.ones(&[2, 1, 1], DType::F32)?).groups(2).run()
        });
    });
}

#[test]
fn sizes_beyond_the_vendors_limits_never_reach_its_operator() {
    on_stand_in(|cann| {
        let convolve = |length, padding, stride| {
            move |on: &Context| {
                let [x, weight] = [length, 2].map(|size| random(on, DType::F32, &[1, 1, size]));
                on.conv1d(&x, &weight).padding([padding]).stride([stride]).run()
            }
        };
        assert_decomposed("call pad first", convolve(4, 256, 1));
        assert_decomposed("above a million", convolve(1_000_001, 0, 1000));
        assert_decomposed("above a million", convolve(4, 0, usize::MAX));
        assert_eq!(cann.calls_to("aclnnConvolutionGetWorkspaceSize"), 0);
    });
}
