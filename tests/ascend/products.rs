//! 16-bit products whose sums must reach an activation unrounded.

use stand_in_cann::{Arrangement, Installer};
use tensorhal::{Activation, Context, DType, Fusions, Result, Tensor};

use crate::warnings::Warnings;
use crate::{npu, on_installation, on_stand_in, operators_during};

/// `relu(2048 + 1 - 2048)`, which is 0 if the product is rounded before the bias is added.
struct Layer {
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
}

impl Layer {
    fn new(on: &Context, dtype: DType) -> Self {
        let tensor = |shape: &[usize], values: &[f32]| {
            on.cast(&on.tensor(shape, values).unwrap(), dtype).unwrap()
        };
        Self {
            x: tensor(&[1, 2], &[2048.0, 1.0]),
            weight: tensor(&[2, 2], &[1.0; 4]),
            bias: tensor(&[2], &[-2048.0; 2]),
        }
    }

    fn run(&self, on: &Context) -> Result<Tensor> {
        on.linear(&self.x, &self.weight).bias(&self.bias).activation(Activation::Relu).run()
    }
}

fn casts(operators: &[&str]) -> usize {
    operators.iter().filter(|&&name| name == "Cast").count()
}

#[test]
fn neither_side_of_a_product_is_cast() {
    on_stand_in(|cann| {
        let warnings = Warnings::collect();
        let npu = npu();
        for dtype in [DType::F16, DType::BF16] {
            let layer = Layer::new(&npu, dtype);
            assert_eq!(layer.run(&npu).unwrap().to_f32_vec().unwrap(), [1.0; 2]);
            // The bias is widened and the result is rounded.
            assert_eq!(casts(&operators_during(cann, || layer.run(&npu))), 2);
        }
        assert_eq!(warnings.containing(""), 0);
    });
}

#[test]
fn a_release_that_rounds_its_products_is_warned_of_and_gets_f32_operands() {
    on_installation(Installer::new(Arrangement::Single), &[], |cann| {
        let warnings = Warnings::collect();
        let npu = npu();
        for dtype in [DType::F16, DType::BF16] {
            let layer = Layer::new(&npu, dtype);
            for on in [npu.clone(), npu.with_fusions(Fusions::none())] {
                assert_eq!(layer.run(&on).unwrap().to_f32_vec().unwrap(), [1.0; 2]);
            }
            assert_eq!(casts(&operators_during(cann, || layer.run(&npu))), 4);
            assert_eq!(warnings.containing(&format!("the product of {dtype} into f32")), 1);
        }
    });
}
