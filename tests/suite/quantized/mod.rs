//! Quantised weights in the layer. The kit checks each device's kernels for them.

mod encoding;
mod expansion;
mod observing;
mod refusals;

use tensorhal::{
    Activation, Context, CpuDriver, DType, Fusions, InstructionSet, Precision, Quantization, Tensor,
};
use tensorhal_conformance::{Array, Case};

use crate::support::*;

fn quantized(context: &Context, dtype: DType, shape: &[usize], scheme: Quantization) -> Tensor {
    context.quantize(&random_on(context, dtype, shape, 1), scheme).unwrap()
}

fn download(tensor: &Tensor) -> Array {
    Array::download(tensor).unwrap()
}

/// The sizes are large enough for the work to be shared out.
#[test]
fn products_are_right_and_the_same_with_any_number_of_threads() {
    let sets = InstructionSet::available().into_iter();
    let depth = 512;
    let with_threads = |set| {
        [1, 2, 5]
            .map(|count| cpu_with(CpuDriver::new().with_instruction_set(set).with_threads(count)))
    };
    let cpus: Vec<_> = sets.map(with_threads).collect();
    for (turn, &scheme) in Quantization::ALL.iter().enumerate() {
        let dtype = FLOATS[turn % 3];
        for (rows, width) in [(1, 1031), (3, 301), (50, 99)] {
            let weight = download(&quantized(&cpu(), dtype, &[width, depth], scheme));
            let inputs = [("x", random(dtype, &[rows, depth], 2)), ("weight", weight)];
            let case = Case::new("linear", "{}", inputs).unwrap().with_reference().unwrap();
            for (cpus, &precision) in cpus
                .iter()
                .flat_map(|cpus| Precision::ALL.iter().map(move |precision| (cpus, precision)))
            {
                let replay = |cpu: &Context| {
                    case.replay(&cpu.with_precision(precision), tensorhal::Format::Nd, 0).unwrap()
                };
                let [first, others @ ..] = cpus.each_ref().map(replay);
                let place = format!("{scheme}, {rows} rows, {precision}, {}", cpus[0].info().name);
                assert!(precision != Precision::Full || first.verdict.unwrap().passed(), "{place}");
                assert!(others.iter().all(|other| other.outputs == first.outputs), "{place}");
            }
        }
    }
}

#[test]
fn a_transfer_keeps_every_bit_or_gives_the_decoded_values() {
    let cpu = cpu();
    for (device, &scheme) in devices()
        .iter()
        .flat_map(|device| Quantization::ALL.iter().map(move |scheme| (device, scheme)))
    {
        let weight = quantized(&cpu, DType::F16, &[5, 256], scheme);
        let moved = device.transfer(&weight).unwrap();
        assert_eq!(download(&cpu.transfer(&moved).unwrap()), download(&weight));
        let packed = download(&cpu.transfer(&device.pack(&moved).unwrap()).unwrap());
        assert!(packed.values().eq(download(&weight).values()), "{scheme} on {device:?}");
    }
}

#[test]
fn an_empty_weight_works_as_a_float_one_does() {
    for cpu in [Fusions::all(), Fusions::none()].map(|fusions| cpu().with_fusions(fusions)) {
        for [width, depth] in [[0, 32], [3, 0], [0, 0]] {
            let weight = quantized(&cpu, DType::F32, &[width, depth], Quantization::Q4_0);
            let weight = cpu.pack(&cpu.quantize(&weight, Quantization::Q8_0).unwrap()).unwrap();
            assert!(weight.to_quantized_bytes().unwrap().is_empty() && floats(&weight).is_empty());
            let x = counting(&cpu, &[2, depth]);
            let bias = counting(&cpu, &[width]);
            let y = cpu.linear(&x, &weight).bias(&bias).activation(Activation::Relu).run().unwrap();
            assert_eq!((y.shape(), floats(&y)), (&[2, width][..], floats(&bias).repeat(2)));
            let none = cpu.tensor::<i64>(&[0], &[]).unwrap();
            assert_eq!(cpu.gather(&weight, 0, &none).unwrap().shape(), [0, depth]);
        }
    }
}
