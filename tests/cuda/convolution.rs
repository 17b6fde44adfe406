//! Each way to run a convolution, and when it is taken.

use tensorhal::{Context, DType, Format, Result, Tensor};

use crate::accelerator::{assert_agrees_with_the_cpu, random};
use crate::coverage::{Family, steps_during};
use crate::{FLOATS, gpu, on_stand_ins};

const ONE: &str = "convolution.convolve_one_filter";
const FOUR: &str = "convolution.convolve_four_filters";
const UNFOLDED: &str = "convolution.unfold cublaslt";

#[derive(Clone, Copy, Debug)]
struct Layer {
    x: [usize; 4],
    weight: [usize; 4],
    /// The stride, the padding and the dilation, down and across.
    sweeps: [[usize; 2]; 3],
    has_bias: bool,
}

const PLAIN: [[usize; 2]; 3] = [[1, 1], [0, 0], [1, 1]];
const AWKWARD: [[usize; 2]; 3] = [[2, 3], [1, 4], [3, 2]];

impl Layer {
    fn new(x: [usize; 4], weight: [usize; 4], sweeps: [[usize; 2]; 3]) -> Self {
        Self { x, weight, sweeps, has_bias: false }
    }

    fn with_bias(self) -> Self {
        Self { has_bias: true, ..self }
    }

    fn run(self, on: &Context, x: &Tensor, weight: &Tensor) -> Result<Tensor> {
        let [stride, padding, dilation] = self.sweeps;
        let bias = self.has_bias.then(|| random(on, x.dtype(), &self.weight[..1]));
        let call = on.conv2d(x, weight).bias(bias.as_ref()).groups(self.x[1] / self.weight[1]);
        call.stride(stride).padding(padding).dilation(dilation).run()
    }

    /// Returns the steps, without the casts that made the inputs.
    fn check(self, gpu: &Context, lay_out: impl Fn(&Context, &[usize]) -> Tensor) -> String {
        let mut steps = steps_during(|| {
            assert_agrees_with_the_cpu(gpu, |on| {
                let [x, weight] = [self.x, self.weight].map(|shape| lay_out(on, &shape));
                self.run(on, &x, &weight)
            });
        });
        steps.retain(|step| step != "copy.cast");
        steps.join(" ")
    }
}

fn layers() -> [(Layer, &'static str); 12] {
    [
        (Layer::new([2, 5, 9, 31], [5, 1, 3, 3], AWKWARD).with_bias(), ONE),
        (Layer::new([1, 40, 1, 4], [80, 1, 1, 4], PLAIN), ONE),
        (Layer::new([2, 6, 9, 31], [14, 3, 2, 3], AWKWARD).with_bias(), FOUR),
        (Layer::new([1, 9, 5, 5], [3, 9, 3, 3], PLAIN), FOUR),
        (Layer::new([2, 3, 9, 31], [20, 3, 3, 3], AWKWARD).with_bias(), UNFOLDED),
        // A weight that serves as it is, and the same with a bias, which needs a chunk of its own.
        (Layer::new([2, 8, 9, 31], [9, 8, 2, 3], AWKWARD), UNFOLDED),
        (Layer::new([2, 8, 9, 31], [9, 8, 2, 3], PLAIN).with_bias(), UNFOLDED),
        (Layer::new([1, 16, 4, 5], [34, 8, 2, 2], PLAIN), UNFOLDED),
        (Layer::new([3, 16, 4, 5], [34, 8, 2, 2], PLAIN), UNFOLDED),
        (Layer::new([2, 300, 3, 3], [1, 300, 3, 3], PLAIN).with_bias(), UNFOLDED),
        (Layer::new([2, 16, 3, 5], [9, 16, 1, 1], PLAIN), "cublaslt"),
        (Layer::new([2, 16, 3, 5], [9, 16, 1, 1], AWKWARD), UNFOLDED),
    ]
}

#[test]
fn small_groups_are_one_launch_and_dense_layers_two() {
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        Family::CONVOLUTION.assert_all_launched_by(|| {
            for dtype in FLOATS {
                for (layer, steps) in layers() {
                    let found = layer.check(&gpu, |on, shape| random(on, dtype, shape));
                    assert_eq!(found, steps, "{layer:?}");
                }
            }
        });
    });
}

fn check_layouts(gpu: &Context) {
    type Layout = fn(&Context, &[usize]) -> Result<Tensor>;
    let layouts: [Layout; 3] = [
        |on, shape| {
            random(on, DType::F16, &[shape[0], shape[2], shape[3], shape[1]]).permute(&[0, 3, 1, 2])
        },
        |on, shape| {
            random(on, DType::F16, &[shape[0], shape[1], shape[2], shape[3] + 1]).slice(3, 1..)
        },
        |on, shape| on.to_format(&random(on, DType::F16, shape), Format::Nz),
    ];
    for (layer, _) in layers() {
        for layout in layouts {
            layer.check(gpu, |on, shape| layout(on, shape).unwrap());
        }
    }
    assert_eq!(gpu.routes().decomposed, 0);
}

#[test]
fn operands_may_have_any_layout() {
    on_stand_ins(&[], |_| check_layouts(&gpu()));
}

#[test]
fn a_convolution_needs_no_cublaslt() {
    on_stand_ins(&[("TENSORHAL_CUBLASLT", "none")], |_| check_layouts(&gpu()));
}

#[test]
fn padding_is_multiplied_like_any_other_value() {
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        for filters in [1, 8] {
            let x = gpu.ones(&[1, 1, 2], DType::F32).unwrap();
            let weight = gpu.full(&[filters, 1, 1], DType::F32, f64::INFINITY).unwrap();
            let y = gpu.conv1d(&x, &weight).padding([1]).run().unwrap().to_vec::<f32>().unwrap();
            let is_nan: Vec<_> = y.iter().map(|value| value.is_nan()).collect();
            assert_eq!(is_nan, [true, false, false, true].repeat(filters));
        }
    });
}
