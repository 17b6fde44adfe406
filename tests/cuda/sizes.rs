//! Beyond what a grid's y axis, or a 32-bit offset, can reach.

use tensorhal::hal::{
    BinaryOp, Driver, Launch, MathOp, Offer, Op, OpDesc, Packing, Probability, Region, TensorDesc,
};
use tensorhal::{Causal, DType, f16};
use tensorhal_cuda::CudaDriver;

use crate::accelerator::{assert_agrees_with_the_cpu, random};
use crate::{gpu, on_stand_ins};

const MANY: usize = 70_000;

#[test]
fn seventy_thousand_rows() {
    on_stand_ins(&[], |_| {
        assert_agrees_with_the_cpu(&gpu(), |on| {
            let [x, gamma, weight] =
                [&[MANY, 8][..], &[8], &[3, 8]].map(|shape| random(on, DType::F32, shape));
            on.linear(&on.rms_norm(&x, &gamma, 1e-6).run()?, &weight).run()
        });
    });
}

#[test]
#[ignore = "slow, so .ci/run runs it"]
fn seventy_thousand_batches() {
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        assert_agrees_with_the_cpu(&gpu, |on| {
            let x = random(on, DType::F16, &[MANY, 1, 2, 8]);
            on.matmul(&on.attention(&x, &x, &x).run()?, &x.transpose(2, 3)?)
        });
        assert_eq!(gpu.routes().decomposed, 0);
    });
}

/// Runs `op` with every input the same two rows of 8, `gap` elements apart. Going to the device
/// directly leaves the gigabytes between them untouched.
fn on_distant_rows(op: Op, inputs: usize, gap: usize) -> Vec<u8> {
    let device = CudaDriver::new().open(0).unwrap();
    let rows = TensorDesc::strided(DType::F16, &[1, 1, 2, 8], &[0, 0, gap, 1]).unwrap();
    let result = TensorDesc::contiguous(DType::F16, rows.shape()).unwrap();
    let [x, y] = [&rows, &result]
        .map(|desc| Region::new(device.alloc(desc.span_bytes()).unwrap(), 0, desc.span_bytes()));
    let offer = device.prepare(&OpDesc::new(op, vec![Some(rows); inputs], vec![result])).unwrap();
    let Offer::Kernel(kernel) = offer else { panic!("{op:?} was declined") };
    let mut bytes = vec![0; y.bytes()];
    let mut blocks = vec![x.memory(), y.memory()];
    // SAFETY: The regions are live and as described, and are freed after the download has waited.
    unsafe {
        for row in 0..2 {
            let values =
                (0..8).flat_map(|at| f16::from_f32((row * 8 + at) as f32 / 8.0).to_le_bytes());
            device
                .upload(Region::new(x.memory(), 2 * row * gap, 16), &values.collect::<Vec<_>>())
                .unwrap();
        }
        let mut scratch = |bytes| {
            blocks.push(device.alloc(bytes)?);
            Ok(Region::new(blocks[blocks.len() - 1], 0, bytes))
        };
        kernel.launch(&mut Launch::new(&vec![Some(x); inputs], &[y], &mut scratch)).unwrap();
        device.download(y, &mut bytes).unwrap();
        blocks.into_iter().for_each(|block| device.free(block));
    }
    bytes
}

#[test]
fn a_view_may_reach_past_two_to_the_31_elements() {
    on_stand_ins(&[], |_| {
        let attention = Op::attention(0.5, Causal::None, Probability::ZERO);
        for (op, inputs) in [
            (Op::Copy, 1),
            (Op::Binary(BinaryOp::Mul), 2),
            (Op::softmax(2), 1),
            (Op::softmax(3), 1),
            (attention, 3),
            (
                Op::attention_with_window_and_cap(
                    0.5,
                    Causal::None,
                    Probability::ZERO,
                    Some(1),
                    Some(2.0),
                ),
                3,
            ),
            (Op::Math(MathOp::Pow), 2),
            (Op::cumulative_sum(2), 1),
            (Op::cumulative_sum(3), 1),
        ] {
            let near = on_distant_rows(op, inputs, 8);
            assert!(near.chunks(2).all(|bits| f16::from_le_bytes([bits[0], bits[1]]).is_finite()));
            for gap in [(1 << 31) + 8, (1 << 32) + 8] {
                assert_eq!(on_distant_rows(op, inputs, gap), near, "{op:?}");
            }
        }
    });
}

fn reason_for_declining(op: Op, inputs: &[&TensorDesc], output: &TensorDesc) -> String {
    let inputs = inputs.iter().map(|&input| Some(input.clone())).collect();
    let device = CudaDriver::new().open(0).unwrap();
    match device.prepare(&OpDesc::new(op, inputs, vec![output.clone()])) {
        Ok(Offer::Declined(reason)) => reason,
        _ => panic!("{op:?} was not declined"),
    }
}

#[test]
fn more_heads_than_the_kernel_can_index_are_declined() {
    on_stand_ins(&[], |_| {
        let [q, k] = [1 << 32, 1 << 16]
            .map(|heads| TensorDesc::contiguous(DType::F16, &[1, heads, 1, 1]).unwrap());
        let attention = Op::attention(1.0, Causal::None, Probability::ZERO);
        assert!(reason_for_declining(attention, &[&q, &k, &k], &q).contains("heads"));
    });
}

#[test]
fn a_packing_too_small_for_its_weight_is_declined() {
    on_stand_ins(&[], |_| {
        let plain = TensorDesc::contiguous(DType::F32, &[8, 8]).unwrap();
        let packed = TensorDesc::packed(DType::F32, &[8, 8], Packing::new(0, 4)).unwrap();
        assert!(reason_for_declining(Op::Copy, &[&plain], &packed).contains("format"));
    });
}
