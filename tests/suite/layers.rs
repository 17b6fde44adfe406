//! The simple layers: their parameters, and who owns them.

use tensorhal::layers::{Embedding, LayerNorm, Linear, RmsNorm};
use tensorhal::{DType, Format, Generator};

use crate::support::*;

#[test]
fn the_simple_layers_compute_with_their_parameters() {
    for context in contexts() {
        let tensor = |shape: &[usize], values: &[f32]| context.tensor(shape, values).unwrap();
        let x = tensor(&[1, 2], &[1.0, 7.0]);
        let linear = Linear::from_tensors(
            &context,
            &counting(&context, &[2, 2]),
            Some(&tensor(&[2], &[0.5, -1.0])),
        )
        .unwrap();
        assert_eq!(floats(&linear.forward(&context, &x).unwrap()), [7.5, 22.0]);
        let layer_norm = LayerNorm::new(&context, 2, DType::F32, 0.0).unwrap();
        assert_close(&layer_norm.forward(&context, &x).unwrap(), &tensor(&[1, 2], &[-1.0, 1.0]));
        let rms_norm = RmsNorm::new(&context, 2, DType::F32, 0.0).unwrap();
        assert_close(&rms_norm.forward(&context, &x).unwrap(), &tensor(&[1, 2], &[0.2, 1.4]));
        let embedding = Embedding::from_tensors(&context, linear.weight()).unwrap();
        assert_eq!(
            floats(
                &embedding.forward(&context, &context.tensor(&[1, 2], &[1, 0]).unwrap()).unwrap()
            ),
            [2.0, 3.0, 0.0, 1.0]
        );
    }
}

#[test]
fn a_packed_weight_keeps_its_type_and_can_be_replaced_in_place() {
    let cpu = cpu();
    let layer = Linear::builder(3, 64)
        .bias(false)
        .dtype(DType::F16)
        .build(&cpu, &mut Generator::new(1))
        .unwrap();
    assert_eq!((layer.weight().format(), layer.weight().dtype()), (Format::Packed, DType::F16));
    cpu.assign(layer.weight(), &counting(&cpu, &[64, 3])).unwrap();
    let y = floats(&layer.forward(&cpu, &cpu.ones(&[3], DType::F16).unwrap()).unwrap());
    assert!((0u16..).zip(y).all(|(row, sum)| sum == f32::from(9 * row + 3)));
}

#[test]
fn a_layer_keeps_its_own_copies_on_every_device_and_in_every_format() {
    for context in devices() {
        let x = counting(context, &[2]);
        let matrix = || counting(context, &[64, 2]);
        let nz = context.to_format(&matrix(), Format::Nz).unwrap();
        for weight in [matrix(), nz, context.pack(&matrix()).unwrap()] {
            let vector = counting(context, &[64]);
            let linear = Linear::from_tensors(context, &weight, Some(&vector)).unwrap();
            let layer_norm = LayerNorm::from_tensors(context, &vector, Some(&vector), 0.0).unwrap();
            let rms_norm = RmsNorm::from_tensors(context, &vector, 0.0).unwrap();
            let result = || {
                let y = layer_norm.forward(context, &linear.forward(context, &x).unwrap()).unwrap();
                floats(&rms_norm.forward(context, &y).unwrap())
            };
            let before = result();
            context.fill(&weight, 0.0).unwrap();
            context.fill(&vector, 0.0).unwrap();
            assert_eq!(result(), before, "{weight:?}");
        }
    }
}
