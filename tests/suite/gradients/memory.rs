//! What a tape keeps, and what a backward pass takes.

use tensorhal::{Causal, Context, CpuDriver, DType, Fusion, Fusions, Quantization};

use super::gradient_by;
use crate::support::{cpu, cpu_with};

const MIB: usize = 1 << 20;

/// The pool keeps what it was given back, so on a new device this is at least the peak.
fn ever_taken(context: &Context) -> usize {
    let usage = context.memory();
    usage.used_bytes + usage.idle_bytes
}

#[test]
fn frozen_layers_keep_no_inputs_and_recomputed_ones_only_their_own() {
    let cpu = cpu();
    let x = cpu.ones(&[MIB / 16, 4], DType::F32).unwrap();
    let weight = cpu.ones(&[4, 4], DType::F32).unwrap();
    let (taped, mut tape) = cpu.with_tape();
    tape.watch(&x).unwrap();
    let held = || cpu.memory().used_bytes / MIB;

    let y = (0..8).fold(x.clone(), |x, _| taped.linear(&x, &weight).run().unwrap());
    assert_eq!(held(), 2);
    let z = tape.recomputed(|| Ok(vec![(0..8).try_fold(x.clone(), |x, _| taped.sin(&x))?]));
    assert_eq!(held(), 3);
    drop((0..8).fold(x.clone(), |x, _| taped.sin(&x).unwrap()));
    assert_eq!(held(), 10);
    drop((y, z, tape));
    assert_eq!(held(), 1);
}

#[test]
fn a_frozen_weight_is_never_widened_or_expanded() {
    for scheme in [None, Some(Quantization::Q4_0)] {
        let cpu = cpu_with(CpuDriver::new().with_threads(1));
        let mut weight = cpu.ones(&[2048, 2048], DType::F16).unwrap();
        if let Some(scheme) = scheme {
            weight = cpu.quantize(&weight, scheme).unwrap();
        }
        weight = cpu.pack(&weight).unwrap();
        let x = cpu.ones(&[2, 2048], DType::F16).unwrap();
        cpu.release_memory().unwrap();
        let before = ever_taken(&cpu);
        let gradient = gradient_by(&cpu, &x, |taped| taped.linear(&x, &weight).run());
        assert_eq!(gradient.unwrap(), [2048.0; 4096]);
        // A copy would take 8 MiB or 16, and the kernel has room for a few blocks.
        assert!(ever_taken(&cpu) - before < 6 * MIB, "{scheme:?}: {:?}", cpu.memory());
    }
}

#[test]
fn the_backward_pass_of_attention_never_holds_the_whole_score_matrix() {
    const LENGTH: usize = 10 << 10;
    let cpu = cpu().with_fusions(Fusions::all().without(Fusion::AttentionGradient));
    let [q, v] = [(); 2].map(|()| cpu.ones(&[1, 1, LENGTH, 1], DType::F32).unwrap());
    let attend = |taped: &Context| taped.attention(&q, &q, &v).causal(Causal::TopLeft).run();
    let gradient = gradient_by(&cpu, &v, attend).unwrap();
    // Every query from its own on gives a key an equal share.
    let harmonic: f64 = (1..=LENGTH).map(|keys| 1.0 / keys as f64).sum();
    assert!((f64::from(gradient[0]) / harmonic - 1.0).abs() < 1e-5);
    assert!(ever_taken(&cpu) < LENGTH * LENGTH * size_of::<f32>() * 2 / 3, "{:?}", cpu.memory());
}

#[test]
fn the_logits_never_exist_whole() {
    // Powers of two, so that every probability and every sum is exact.
    const TOKENS: usize = 1 << 13;
    const CLASSES: usize = 1 << 13;
    let cpu = cpu();
    let [x, weight] = [TOKENS, CLASSES].map(|rows| cpu.ones(&[rows, 1], DType::F32).unwrap());
    let labels = cpu.zeros(&[TOKENS], DType::I32).unwrap();
    let loss = |taped: &Context| taped.linear_cross_entropy(&x, &weight, &labels).run();
    assert_eq!(gradient_by(&cpu, &x, loss).unwrap(), [0.0; TOKENS]);
    assert_eq!(gradient_by(&cpu, &weight, loss).unwrap()[..2], [1.0 - TOKENS as f32, 1.0]);
    assert!(ever_taken(&cpu) < TOKENS * CLASSES * size_of::<f32>(), "{:?}", cpu.memory());
}
