//! Fixed cases, each aimed at one mistake that plausible kernels make and random cases may miss.

use serde_json::{Value, json};
use tensorhal::DType::{self, *};

use super::{CaseBuilder, FLOATS};
use crate::noise::noise;
use crate::{AttentionSettings, AttentionTest, Case, Result};

/// An input: its name, its shape, and its value at each position.
type Input<'a> = (&'static str, &'a [usize], &'a dyn Fn(usize) -> f64);

/// Cases, each with a name that says what it is about.
type Named = Vec<(&'static str, Case)>;

fn case(op: &str, attrs: Value, dtype: DType, inputs: &[Input<'_>]) -> Result<Case> {
    let mut builder = CaseBuilder::default();
    for &(name, shape, value) in inputs {
        let dtype = match name {
            "keep" => Bool,
            "key_lengths" | "positions" => I32,
            _ => dtype,
        };
        builder.fixed(name, dtype, shape, value);
    }
    builder.finish(op, &attrs)
}

fn random(salt: u64) -> impl Fn(usize) -> f64 {
    move |position| noise(salt, position)
}

/// Each case with its name. The caller adds the reference.
pub(crate) fn hard_cases() -> Result<Vec<(String, Case)>> {
    let owned = |(name, case): (&str, Case)| (name.to_owned(), case);
    let in_one_type = [activations()?, norms()?, limits()?];
    let mut cases: Vec<_> = in_one_type.into_iter().flatten().map(owned).collect();
    for dtype in FLOATS {
        for (name, case) in [sums(dtype)?, attention(dtype)?, sizes(dtype)?].into_iter().flatten() {
            cases.push((format!("{name}-{dtype}"), case));
        }
    }
    cases.extend(super::decoding::cases()?);
    cases.extend(attention_test()?.into_iter().map(owned));
    Ok(cases)
}

fn activations() -> Result<Named> {
    /// The two forms of GELU differ by 5% in the tail. Forming 1 + erf costs up to 5e-4 there.
    const TAIL_TOLERANCE: f64 = 5e-4;
    let alone = |kind, x: &dyn Fn(usize) -> f64| {
        case("activation", json!({"kind": kind}), F32, &[("x", &[35], x)])
    };
    let tail = |kind| alone(kind, &|at| -3.2 + at as f64 / 34.0)?.with_tolerance(TAIL_TOLERANCE);
    let far = |kind| alone(kind, &|at| [12.0, -15.0, 120.0, -120.0, 0.0][at % 5]);
    let identity: [Input<'_>; 2] = [
        ("x", &[16, 16], &|at| -3.2 + at as f64 / 255.0),
        ("weight", &[16, 16], &|at| f64::from(at % 17 == 0)),
    ];
    let epilogue_tail = case("linear", json!({"activation": "gelu"}), F32, &identity)?;
    let with_nan: [Input<'_>; 2] = [
        ("x", &[16, 16], &|at| if at == 5 { f64::NAN } else { noise(1, at) }),
        ("weight", &[16, 16], &random(2)),
    ];
    Ok(vec![
        ("gelu-tail", tail("gelu")?),
        ("gelu_tanh-tail", tail("gelu_tanh")?),
        ("epilogue-gelu-tail", epilogue_tail.with_tolerance(TAIL_TOLERANCE)?),
        ("epilogue-relu-keeps-nan", case("linear", json!({"activation": "relu"}), F16, &with_nan)?),
        ("gelu-far", far("gelu")?),
        ("gelu_tanh-far", far("gelu_tanh")?),
        ("silu-far", far("silu")?),
        ("tanh-far", far("tanh")?),
    ])
}

fn norms() -> Result<Named> {
    let norm = |op, eps: f64, dtype, inputs: &[Input<'_>]| {
        let gamma: Input<'_> = ("gamma", &inputs[0].1[1..], &|_| 1.0);
        case(op, json!({"eps": eps}), dtype, &[inputs, &[gamma]].concat())
    };
    let large_mean = norm("layer_norm", 1e-5, F32, &[("x", &[1, 8], &|at| 50_000.0 + at as f64)])?;
    let large_squares: Input<'_> = ("x", &[2, 65], &|at| 3e4 * noise(1, at));
    let fine_residual: [Input<'_>; 2] =
        [("x", &[1, 16], &|_| 2048.0), ("residual", &[1, 16], &|at| at as f64 / 16.0)];
    Ok(vec![
        // A mean near 50,000 is itself rounded by up to 1e-3 of the deviations.
        ("variance-under-large-mean", large_mean.with_tolerance(1e-3)?),
        ("squares-overflow-f16", norm("rms_norm", 1e-5, F16, &[large_squares])?),
        ("eps-matters", norm("rms_norm", 3e-5, F32, &[("x", &[1, 33], &|_| 0.002)])?),
        ("sum-stays-unrounded", norm("layer_norm", 1e-5, F16, &fine_residual)?),
    ])
}

/// Numbers beyond what a 16-bit type or a launch grid holds.
fn limits() -> Result<Named> {
    let large_scores: [Input<'_>; 3] = [
        ("q", &[1, 1, 1, 64], &|_| 40.0),
        ("k", &[1, 1, 3, 64], &|at| 40.0 + (at / 64) as f64),
        // As wide as the keys, or a flash kernel may decline and leave the case to the
        // decomposition.
        ("v", &[1, 1, 3, 64], &random(1)),
    ];
    let far_position: [Input<'_>; 4] = [
        ("x", &[1, 1, 3, 4], &random(1)),
        ("cos", &[1100, 2], &random(2)),
        ("sin", &[1100, 2], &random(3)),
        ("positions", &[1, 3], &|at| [257.0, 1025.0, 1099.0][at]),
    ];
    let many_rows: Input<'_> = ("x", &[70_000, 2], &random(1));
    Ok(vec![
        ("scores-overflow-f16", case("attention", json!({"scale": 1.0}), F16, &large_scores)?),
        ("position-beyond-bf16", case("rope", json!({}), BF16, &far_position)?),
        ("more-rows-than-a-grid", case("softmax", json!({}), F16, &[many_rows])?),
    ])
}

/// Long sums of positive terms, which stall in a 16-bit accumulator.
fn sums(dtype: DType) -> Result<Named> {
    let positive: &dyn Fn(usize) -> f64 = &|at| 0.75 + noise(1, at) / 4.0;
    let of = |op, attrs, shapes: &[(&'static str, &[usize])]| {
        let inputs: Vec<_> = shapes.iter().map(|&(name, shape)| (name, shape, positive)).collect();
        case(op, attrs, dtype, &inputs)
    };
    let linear =
        |rows, width| of("linear", json!({}), &[("x", &[rows, 6000]), ("weight", &[width, 6000])]);
    let norm = of("layer_norm", json!({"eps": 1e-5}), &[("x", &[1, 6000]), ("gamma", &[6000])])?;
    Ok(vec![
        ("long-linear", linear(16, 16)?),
        ("long-linear-one-row", linear(1, 3)?),
        ("long-matmul", of("matmul", json!({}), &[("a", &[2, 6000]), ("b", &[6000, 3])])?),
        ("long-sum", of("reduce", json!({"kind": "sum"}), &[("x", &[2, 6000])])?),
        ("long-softmax", of("softmax", json!({}), &[("x", &[1, 5000])])?),
        ("long-norm", norm),
    ])
}

fn attention(dtype: DType) -> Result<Named> {
    const KEYS: usize = 300;
    let q: Input<'_> = ("q", &[2, 2, 3, 16], &random(1));
    let k: Input<'_> = ("k", &[2, 1, KEYS, 16], &random(2));
    let v: Input<'_> = ("v", &[2, 1, KEYS, 16], &random(3));
    let with = |attrs, extra: Input<'_>| case("attention", attrs, dtype, &[q, k, v, extra]);
    let middle_row = |name, value: f64| {
        let mask = |at| if at / KEYS == 1 { value } else { noise(4, at) };
        with(json!({}), (name, &[3, KEYS], &mask))
    };
    let wide_mask: Input<'_> = ("mask", &[2, 2, 3, KEYS], &|at| 3.0 * noise(4, at));
    let decoding = || json!({"causal": "bottom_right"});
    let lengths = [5, 270];
    let poisoned =
        &|at| if at / 16 % KEYS < lengths[at / 16 / KEYS] { noise(5, at) } else { f64::NAN };
    let cache: [Input<'_>; 4] = [
        q,
        ("k", &[2, 1, KEYS, 16], poisoned),
        ("v", &[2, 1, KEYS, 16], poisoned),
        ("key_lengths", &[2], &|at| lengths[at] as f64),
    ];
    // With equal scores and the identity as values, the result is the dropout mask itself.
    let mask_shown: [Input<'_>; 3] = [
        ("q", &[2, 3, 17, 16], &|_| 0.0),
        ("k", &[2, 1, 35, 16], &random(2)),
        ("v", &[2, 1, 35, 35], &|at| f64::from(at % 35 == at / 35 % 35)),
    ];
    let dropout = json!({"dropout": 0.4, "seed": 1u64 << 40 | 9, "offset": 1u64 << 35 | 2});
    let mut cases = vec![
        ("row-hidden-by-infinity", middle_row("mask", f64::NEG_INFINITY)?),
        ("row-hidden-by-keep", middle_row("keep", 0.0)?),
        ("first-keys-hidden", with(json!({}), ("keep", &[KEYS], &|at| f64::from(at >= 280)))?),
        ("mask-after-scale", with(json!({"scale": 0.02}), wide_mask)?),
        ("queries-before-the-first-key", with(decoding(), ("key_lengths", &[2], &|at| at as f64))?),
        ("nan-in-unused-slots", case("attention", decoding(), dtype, &cache)?),
        ("attention-dropout-mask", case("attention", dropout, dtype, &mask_shown)?),
    ];
    if dtype == F32 {
        cases.push(("row-of-lowest-float", middle_row("mask", f32::MIN.into())?));
    }
    Ok(cases)
}

/// Sizes for which accelerators keep kernels of their own, and which random cases seldom have.
fn sizes(dtype: DType) -> Result<Named> {
    let causal = |queries, keys, head| {
        let inputs: [Input<'_>; 3] = [
            ("q", &[1, 2, queries, head], &|at| 2.0 * noise(1, at)),
            ("k", &[1, 1, keys, head], &|at| 2.0 * noise(2, at)),
            ("v", &[1, 1, keys, head], &random(3)),
        ];
        case("attention", json!({"causal": "bottom_right"}), dtype, &inputs)
    };
    let of = |op, shapes: &[(&'static str, &[usize])]| {
        let values: &dyn Fn(usize) -> f64 = &|at| 0.5 + noise(1, at);
        let inputs: Vec<_> = shapes.iter().map(|&(name, shape)| (name, shape, values)).collect();
        case(op, json!({}), dtype, &inputs)
    };
    let norm = |width| {
        let inputs: [Input<'_>; 2] =
            [("x", &[2, width], &random(1)), ("gamma", &[width], &random(2))];
        case("rms_norm", json!({"eps": 1e-5}), dtype, &inputs)
    };
    Ok(vec![
        ("short-prompt-head-64", causal(70, 70, 64)?),
        ("short-prompt-head-128", causal(70, 70, 128)?),
        ("long-prompt-head-64", causal(70, 400, 64)?),
        ("long-prompt-head-128", causal(70, 400, 128)?),
        ("prompt-head-256", causal(9, 70, 256)?),
        ("decoding-head-64", causal(1, 700, 64)?),
        ("decoding-head-128", causal(1, 700, 128)?),
        ("two-queries-head-128", causal(2, 600, 128)?),
        ("narrow-norm", norm(512)?),
        ("wide-norm", norm(9000)?),
        ("linear-of-one-row", of("linear", &[("x", &[1, 2056]), ("weight", &[19, 2056])])?),
        ("batches-with-no-stride", of("matmul", &[("a", &[2, 1, 3, 5]), ("b", &[1, 3, 5, 4])])?),
        ("softmax-of-whole-vectors", of("softmax", &[("x", &[2, 1032])])?),
    ])
}

/// The multi-head attention test, at a small size.
fn attention_test() -> Result<Named> {
    let test = AttentionTest::new(AttentionSettings {
        embed_dim: 128,
        heads: 2,
        batch: 2,
        query_length: 32,
        key_length: 48,
        ..AttentionSettings::default()
    })?;
    Ok(vec![
        ("attention-test-huge-mask", test.huge_mask_case().clone()),
        ("attention-test-small-mask", test.small_mask_case().clone()),
    ])
}
