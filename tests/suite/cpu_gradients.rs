//! The CPU's kernels for a backward pass against their decompositions, at sizes that cross its
//! vectors, tiles, bands and blocks.

use tensorhal::{Activation, Causal, Context, CpuDriver, DType, Fusions, Seed, Tensor};
use tensorhal_conformance::Array;

use crate::cpu_edges::CPUS;
use crate::support::*;

/// How the matrices of an upstream gradient lie in memory.
#[derive(Clone, Copy)]
enum Layout {
    RowMajor,
    ColumnMajor,
}

/// The gradients of `inputs`, with noise as the upstream gradient of each result of `forward`. It
/// asserts that the backward pass is decomposed only when fusions are off.
fn gradients<const N: usize>(
    cpu: &Context,
    inputs: [&Tensor; N],
    layout: Layout,
    forward: impl Fn(&Context) -> Vec<Tensor>,
) -> Vec<Tensor> {
    let (taped, tape) = cpu.with_tape();
    inputs.iter().for_each(|input| tape.watch(input).unwrap());
    let results = forward(&taped);
    let transposed = |it: &Tensor| it.transpose(-2, -1).unwrap();
    let noise = results.iter().zip(10..).map(|(y, salt)| match layout {
        Layout::RowMajor => random_on(cpu, y.dtype(), y.shape(), salt),
        Layout::ColumnMajor => transposed(&random_on(cpu, y.dtype(), transposed(y).shape(), salt)),
    });
    let noise: Vec<_> = noise.collect();
    let decomposed_forward = taped.routes().decomposed;
    let gradients = tape.backward_from(&results.iter().zip(&noise).collect::<Vec<_>>()).unwrap();
    let is_native = taped.routes().decomposed == decomposed_forward;
    assert_eq!(is_native, cpu.fusions() == Fusions::all(), "{:?}", taped.declines());
    inputs.map(|input| gradients.of(input).unwrap()).into()
}

/// Asserts that each instruction set gives what the decompositions give, and that the bits do not
/// depend on the threads.
#[track_caller]
fn assert_fused_equals_decomposed(compute: impl Fn(&Context) -> Vec<Tensor>) {
    let wanted = compute(&cpu().with_fusions(Fusions::none()));
    for cpu in CPUS.iter() {
        compute(cpu).iter().zip(&wanted).for_each(|(got, want)| assert_close(got, want));
    }
    let [alone, shared] = [1, 5].map(|threads| {
        let results = compute(&cpu_with(CpuDriver::new().with_threads(threads)));
        results.iter().map(|it| Array::download(it).unwrap()).collect::<Vec<_>>()
    });
    assert!(alone == shared, "the results depend on the threads");
}

fn scaled_noise(cpu: &Context, dtype: DType, shape: &[usize], [mean, spread]: [f64; 2]) -> Tensor {
    array(dtype, shape, noise(1).map(|unit| mean + unit * spread)).upload(cpu).unwrap()
}

#[test]
fn activations_are_differentiated_in_halves_of_one_projection() {
    use Activation::*;
    for (turn, kind) in [None, Relu, Gelu, GeluTanh, Silu, Tanh].into_iter().enumerate() {
        let [rows, width] = [[9, 2083], [70, 37]][turn % 2];
        let layout = if turn < 3 { Layout::ColumnMajor } else { Layout::RowMajor };
        assert_fused_equals_decomposed(|cpu| {
            let both = scaled_noise(cpu, FLOATS[turn % 3], &[rows, 2 * width], [0.0, 7.0]);
            gradients(cpu, [&both], layout, |cpu| {
                let [gate, up] = [0, width].map(|at| both.slice(1, at..at + width).unwrap());
                let gated = cpu.gated_activation(&gate, &up, kind).unwrap();
                vec![gated, cpu.activation(&up, kind).unwrap()]
            })
        });
    }
}

#[test]
fn norms_are_differentiated_with_and_without_the_sum() {
    let shapes = [[2, 41, 7], [1, 40, 576], [3, 2, 2051], [1, 150, 33]];
    for (turn, shape) in shapes.into_iter().enumerate() {
        let dtype = FLOATS[turn % 3];
        let layout = [Layout::ColumnMajor, Layout::RowMajor][turn % 2];
        let is_sum_in_rms_norm = turn < 2;
        assert_fused_equals_decomposed(|cpu| {
            let x = scaled_noise(cpu, dtype, &shape, [3.0, 2.0]);
            let gamma = random_on(cpu, dtype, &shape[2..], 2);
            let residual = random_on(cpu, dtype, &shape, 3);
            let layer = gradients(cpu, [&x], layout, |cpu| {
                let call = cpu.layer_norm(&x, &gamma, 1e-2);
                if is_sum_in_rms_norm {
                    return vec![call.run().unwrap()];
                }
                let (y, sum) = call.residual(&residual).run_with_sum().unwrap();
                vec![y, sum]
            });
            let rms = gradients(cpu, [&x], layout, |cpu| {
                let call = cpu.rms_norm(&x, &gamma, 1e-2);
                if !is_sum_in_rms_norm {
                    return vec![call.run().unwrap()];
                }
                let (y, sum) = call.residual(&residual).run_with_sum().unwrap();
                vec![y, sum]
            });
            [layer, rms].concat()
        });
    }
}

#[test]
fn cross_entropy_crosses_chunks_and_skips_masked_classes() {
    for [tokens, classes] in [[300, 5], [9, 2048], [7, 6151]] {
        assert_fused_equals_decomposed(|cpu| {
            // In the longest rows, a whole chunk is masked.
            let values = noise(1).enumerate().map(|(at, unit)| match at % classes {
                2 | 2000..4100 => f64::NEG_INFINITY,
                class => 900.0 + unit + (class / 2048) as f64 * 0.5,
            });
            let logits = array(DType::F32, &[tokens, classes], values).upload(cpu).unwrap();
            let last = if classes == 2048 { 1999 } else { classes - 1 };
            let labels = integers(cpu, (0..tokens).map(|token| [0, last, 3][token % 3]));
            let losses = |cpu: &Context| vec![cpu.cross_entropy(&logits, &labels).unwrap()];
            [losses(cpu), gradients(cpu, [&logits], Layout::RowMajor, losses)].concat()
        });
    }
}

#[test]
fn a_small_loss_is_accurate_and_a_row_with_nan_or_infinity_is_nan() {
    let inf = f32::INFINITY;
    let nan = f32::NAN;
    let rows =
        [[30.0, 0.0], [1.0, -inf], [-inf, 1.0], [0.0, nan], [nan, 0.0], [inf, 0.0], [0.0, inf]];
    for cpu in CPUS.iter() {
        let logits = cpu.tensor(&[rows.len(), 2], rows.as_flattened()).unwrap();
        let labels = integers(cpu, rows.map(|_| 0));
        let losses = floats(&cpu.cross_entropy(&logits, &labels).unwrap());
        assert!((losses[0] / (-30f32).exp() - 1.0).abs() < 1e-6, "{losses:?}");
        assert_eq!(losses[1..3], [0.0, inf]);
        assert!(losses[3..].iter().all(|loss| loss.is_nan()), "{losses:?}");
    }
}

#[test]
fn attention_is_differentiated_in_views_of_one_projection() {
    for (dtype, [tokens, size]) in FLOATS.into_iter().zip([[260, 24], [50, 70], [1, 3]]) {
        assert_fused_equals_decomposed(|cpu| {
            let all = random_on(cpu, dtype, &[1, tokens, 10, size], 1);
            gradients(cpu, [&all], Layout::RowMajor, |cpu| {
                let [q, k, v] = [0..6, 6..8, 8..10]
                    .map(|heads| all.slice(2, heads).unwrap().transpose(1, 2).unwrap());
                let call = cpu.attention(&q, &k, &v).causal(Causal::TopLeft);
                vec![call.run_merging_heads().unwrap()]
            })
        });
    }
}

#[test]
fn attention_is_differentiated_with_every_option_and_hidden_keys_are_never_read() {
    let cases = [
        ([390, 300], Causal::BottomRight, Some(70), [300, 130]),
        ([100, 1030], Causal::BottomRight, None, [1030, 61]),
        ([150, 290], Causal::None, Some(33), [0, 290]),
        ([53, 270], Causal::None, None, [269, 1]),
        ([130, 45], Causal::TopLeft, Some(9), [45, 17]),
        ([1, 300], Causal::BottomRight, Some(7), [300, 4]),
    ];
    for (turn, ([queries, keys], causal, window, lengths)) in cases.into_iter().enumerate() {
        let dtype = FLOATS[turn % 3];
        let [k, v] = [(2, 5), (3, 17)].map(|(salt, size)| {
            let values = noise(salt).enumerate().map(move |(at, value)| {
                if at / size % keys < lengths[at / size / keys] { value } else { f64::NAN }
            });
            array(dtype, &[2, 1, keys, size], values.take(2 * keys * size))
        });
        // Every seventh query keeps no key.
        let kept = noise(5).enumerate().map(|(at, it)| f64::from(at / keys % 7 != 6 && it > -0.5));
        let keep = array(DType::Bool, &[queries, keys], kept);
        assert_fused_equals_decomposed(|cpu| {
            let q = random_on(cpu, dtype, &[2, 2, queries, 5], 1);
            let lengths = integers(cpu, lengths);
            let [k, v, keep] = [&k, &v, &keep].map(|it| it.upload(cpu).unwrap());
            let mask = random_on(cpu, dtype, &[2, 1, keys], 4);
            gradients(cpu, [&q, &k, &v], Layout::ColumnMajor, |cpu| {
                let call = cpu.attention(&q, &k, &v).causal(causal).window(window).scale(0.7);
                let call = call.key_lengths(&lengths).soft_cap((turn % 2 == 0).then_some(0.8));
                let call = call.mask((turn < 3).then_some(&mask)).keep((turn > 1).then_some(&keep));
                vec![call.dropout([0.3, 0.0, 0.5][turn % 3], Seed::new(7)).run().unwrap()]
            })
        });
    }
}
