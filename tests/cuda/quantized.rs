//! Quantised weights: every route, against the CPU on the same blocks.

use stand_in_cuda::Counter;
use tensorhal::{Activation, Context, DType, Format, Fusions, Quantization, Result, Tensor, f16};

use crate::accelerator::{assert_agrees_with_the_cpu, random};
use crate::coverage::{Family, steps_during};
use crate::{FLOATS, counted, gpu, on_stand_ins, scrambled};

/// Bands are then 512 KiB.
pub(crate) const TINY_CARD: (&str, &str) = ("STAND_IN_CUDA_MULTIPROCESSORS", "1");

pub(crate) type MakeWeight = fn(&Context, Quantization, DType, [usize; 2]) -> Tensor;
type MakeInput<'a> = &'a dyn Fn(&Context) -> Result<Tensor>;
type Use<'a> = &'a dyn Fn(&Context, &Tensor) -> Result<Tensor>;

fn any_bytes(count: usize) -> Vec<u8> {
    scrambled(count, 1 << 20).into_iter().map(|number| number as u8).collect()
}

/// Blocks of any quants and factors, but whose 16-bit floats are small, and of either sign.
pub(crate) fn plain_weight(
    on: &Context,
    scheme: Quantization,
    dtype: DType,
    shape: [usize; 2],
) -> Tensor {
    let scale_offsets: &[usize] = match scheme {
        Quantization::Q8_0 | Quantization::Q4_0 | Quantization::Q5_0 => &[0],
        Quantization::Q6K => &[208],
        _ => &[0, 2],
    };
    let mut bytes = any_bytes(scheme.bytes_for(shape[0] * shape[1]));
    for block in bytes.chunks_mut(scheme.block_bytes()) {
        for &at in scale_offsets {
            let value =
                f32::from(block[at].cast_signed()) / 3001.0 / scheme.block_elements() as f32;
            block[at..at + 2].copy_from_slice(&f16::from_f32(value).to_le_bytes());
        }
    }
    on.quantized_from_bytes(&shape, dtype, scheme, &bytes).unwrap()
}

pub(crate) fn packed_weight(
    on: &Context,
    scheme: Quantization,
    dtype: DType,
    shape: [usize; 2],
) -> Tensor {
    let packed = on.pack(&plain_weight(on, scheme, dtype, shape)).unwrap();
    assert_eq!((packed.format(), packed.quantization()), (Format::Packed, Some(scheme)));
    packed
}

/// A linear layer with a bias.
fn layer(on: &Context, x: &Tensor, weight: &Tensor, activation: Activation) -> Result<Tensor> {
    let bias = random(on, x.dtype(), &weight.shape()[..1]);
    on.linear(x, weight).bias(&bias).activation(activation).run()
}

fn assert_packing_keeps_every_bit(gpu: &Context, scheme: Quantization) {
    let shape = [19, 2 * scheme.block_elements()];
    let bytes = any_bytes(scheme.bytes_for(shape[0] * shape[1]));
    let plain = gpu.quantized_from_bytes(&shape, DType::F16, scheme, &bytes).unwrap();
    assert!(gpu.pack(&plain).unwrap().to_quantized_bytes().unwrap() == bytes, "{scheme}");
}

fn assert_decodes_to_the_same_bits(gpu: &Context, scheme: Quantization, dtype: DType) {
    for make in [plain_weight, packed_weight] {
        let [got, want] = [gpu, &tensorhal::open("cpu").unwrap()].map(|on| {
            let weight = make(on, scheme, dtype, [17, 256]);
            let rows = on.gather(&weight, 0, &on.tensor(&[4], &[16, 0, 9, 16]).unwrap());
            [on.contiguous(&weight), rows].map(|values| values.unwrap().to_bytes().unwrap())
        });
        assert!(got == want, "{scheme} {dtype}");
    }
}

#[test]
fn every_kernel_agrees_with_the_cpu_on_every_scheme() {
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        Family::QUANTIZED.assert_all_launched_by(|| {
            for (number, &scheme) in Quantization::ALL.iter().enumerate() {
                assert_packing_keeps_every_bit(&gpu, scheme);
                assert_decodes_to_the_same_bits(&gpu, scheme, FLOATS[number % 3]);
                for (dtype, rows) in
                    FLOATS.into_iter().flat_map(|it| [(it, 1 + number), (it, 9 + 7 * number)])
                {
                    assert_agrees_with_the_cpu(&gpu, |on| {
                        let depth = 256 + scheme.block_elements();
                        let weight = packed_weight(on, scheme, dtype, [19, depth]);
                        layer(on, &random(on, dtype, &[rows, depth]), &weight, Activation::Silu)
                    });
                }
            }
        });
    });
}

#[test]
fn awkward_sizes_and_strides_take_the_direct_kernel() {
    on_stand_ins(&[TINY_CARD], |_| {
        let gpu = gpu();
        let dtype = DType::F16;
        // The last has three stages for each of its warps, so that a buffer is filled again.
        for shape @ [_, depth] in [[1, 32], [70, 96], [3, 17 * 256 + 32]] {
            let inputs: [MakeInput<'_>; 4] = [
                &|on| Ok(random(on, dtype, &[2, 3, depth])),
                &|on| random(on, dtype, &[2, 3, depth]).transpose(0, 1),
                &|on| random(on, dtype, &[2, depth + 1]).slice(1, 1..),
                &|on| on.to_format(&random(on, dtype, &[5, depth]), Format::Nz),
            ];
            for (x, fusions) in inputs.into_iter().zip([Fusions::all(), Fusions::none()].repeat(2))
            {
                let work = |on: &Context| {
                    let weight = packed_weight(on, Quantization::Q5_1, dtype, shape);
                    layer(&on.with_fusions(fusions), &x(on)?, &weight, Activation::Relu)
                };
                let steps = steps_during(|| assert_agrees_with_the_cpu(&gpu, work));
                assert!(steps.iter().any(|it| it == "quantized_product.narrow_f16"), "{steps:?}");
            }
        }
    });
}

#[test]
fn a_weight_may_have_more_than_65535_rows() {
    on_stand_ins(&[], |_| {
        assert_agrees_with_the_cpu(&gpu(), |on| {
            let weight = packed_weight(on, Quantization::Q4_0, DType::BF16, [65_540, 32]);
            on.linear(&random(on, DType::BF16, &[1, 32]), &weight).run()
        });
    });
}

/// The weight is 1.2 MB as floats.
fn assert_bands_agree(gpu: &Context, rows: usize, make: MakeWeight, activation: Activation) {
    let work = |on: &Context| {
        let weight = make(on, Quantization::Q8_0, DType::F32, [290, 1024]);
        layer(on, &random(on, DType::F32, &[rows, 1024]), &weight, activation)
    };
    let steps = steps_during(|| assert_agrees_with_the_cpu(gpu, work));
    assert_eq!(steps.iter().filter(|it| *it == "quantized_copy.decode").count(), 3, "{steps:?}");
}

#[test]
fn many_rows_or_an_unpacked_weight_go_a_band_at_a_time() {
    on_stand_ins(&[TINY_CARD], |controls| {
        let gpu = gpu();
        let [products] = counted(controls, [Counter::Matmuls], || {
            assert_bands_agree(&gpu, 65, packed_weight, Activation::None);
            assert_bands_agree(&gpu, 2, plain_weight, Activation::Gelu);
            Ok(())
        });
        // The second has few enough rows for our own kernel.
        assert_eq!(products, 3);
    });
}

#[test]
fn bands_share_their_scratch_and_do_without_cublaslt() {
    on_stand_ins(&[TINY_CARD, ("TENSORHAL_CUBLASLT", "none")], |_| {
        let gpu = gpu();
        assert_bands_agree(&gpu, 1, plain_weight, Activation::Gelu);
        let peak = gpu.memory().peak_bytes;
        assert!(peak < DType::F32.bytes_for(290 * 1024), "{peak}");
        assert_agrees_with_the_cpu(&gpu, |on| {
            let weight = packed_weight(on, Quantization::Q4K, DType::F16, [5, 256]);
            layer(on, &random(on, DType::F16, &[65, 256]), &weight, Activation::None)
        });
    });
}

#[test]
fn no_other_kernel_misreads_blocks_as_floats() {
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        let uses: [Use<'_>; 5] = [
            &|on, weight| on.add(weight, weight),
            &|on, weight| on.matmul(weight, weight),
            &|on, weight| on.linear(weight, weight).run(),
            &|on, weight| on.cast(weight, DType::F32),
            &|on, weight| on.gather(weight, 1, &on.tensor(&[2], &[31, 4])?),
        ];
        for (work, make) in
            uses.into_iter().flat_map(|it| [(it, plain_weight as MakeWeight), (it, packed_weight)])
        {
            assert_agrees_with_the_cpu(&gpu, |on| {
                work(on, &make(on, Quantization::Q4_1, DType::F16, [32, 32]))
            });
        }
    });
}
