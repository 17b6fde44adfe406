//! Fixed cases, each aimed at one mistake that plausible kernels make and random cases may miss.

use serde_json::{Value, json};
use tensorhal::DType::{self, *};

use super::{Draft, FLOATS, noise};
use crate::{AttentionSettings, AttentionTest, Case, Result};

/// An input: its name, its shape, and its value at each position.
type Input<'a> = (&'static str, &'a [usize], &'a dyn Fn(usize) -> f64);

fn case(op: &str, attrs: Value, dtype: DType, inputs: &[Input<'_>]) -> Result<Case> {
    let mut draft = Draft::default();
    for &(name, shape, value) in inputs {
        let dtype = match name {
            "keep" => Bool,
            "key_lengths" | "positions" => I32,
            _ => dtype,
        };
        draft.fixed(name, dtype, shape, value);
    }
    draft.finish(op, &attrs)
}

fn random(salt: u64) -> impl Fn(usize) -> f64 {
    move |position| noise(salt, position)
}

/// Each case with a name that says what it is about. The caller adds the reference.
pub(crate) fn hard_cases() -> Result<Vec<(String, Case)>> {
    let mut cases = Vec::new();
    for (name, case) in in_one_type()? {
        cases.push((name.to_owned(), case));
    }
    for dtype in FLOATS {
        for (name, case) in sums(dtype)?.into_iter().chain(attention(dtype)?) {
            cases.push((format!("{name}-{dtype}"), case));
        }
    }
    let test = AttentionTest::new(AttentionSettings {
        embed_dim: 128,
        heads: 2,
        batch: 2,
        query_length: 32,
        key_length: 48,
        ..AttentionSettings::default()
    })?;
    cases.push(("attention-test-huge-mask".to_owned(), test.huge_mask_case().clone()));
    cases.push(("attention-test-small-mask".to_owned(), test.small_mask_case().clone()));
    Ok(cases)
}

fn in_one_type() -> Result<Vec<(&'static str, Case)>> {
    let (eps, one) = (|| json!({"eps": 1e-5}), &|_| 1.0);
    // The two forms of GELU differ by 5% here. Forming 1 + erf costs up to 5e-4 of that.
    let tail = |kind| {
        case(
            "activation",
            json!({"kind": kind}),
            F32,
            &[("x", &[35], &|at| -3.2 + at as f64 / 34.0)],
        )?
        .with_tolerance(5e-4)
    };
    let identity: [Input<'_>; 2] = [
        ("x", &[16, 16], &|at| -3.2 + at as f64 / 255.0),
        ("weight", &[16, 16], &|at| f64::from(at % 17 == 0)),
    ];
    let epilogue_tail = case("linear", json!({"activation": "gelu"}), F32, &identity)?;
    let with_nan: [Input<'_>; 2] = [
        ("x", &[16, 16], &|at| if at == 5 { f64::NAN } else { noise(1, at) }),
        ("weight", &[16, 16], &random(2)),
    ];
    let far = |kind| {
        case(
            "activation",
            json!({"kind": kind}),
            F32,
            &[("x", &[35], &|at| [12.0, -15.0, 120.0, -120.0, 0.0][at % 5])],
        )
    };
    let large_mean: [Input<'_>; 2] =
        [("x", &[1, 8], &|at| 50_000.0 + at as f64), ("gamma", &[8], one)];
    let large_scores: [Input<'_>; 3] = [
        ("q", &[1, 1, 1, 64], &|_| 40.0),
        ("k", &[1, 1, 3, 64], &|at| 40.0 + (at / 64) as f64),
        ("v", &[1, 1, 3, 8], &random(1)),
    ];
    let far_position: [Input<'_>; 4] = [
        ("x", &[1, 1, 3, 4], &random(1)),
        ("cos", &[1100, 2], &random(2)),
        ("sin", &[1100, 2], &random(3)),
        ("positions", &[1, 3], &|at| [257.0, 1025.0, 1099.0][at]),
    ];
    Ok(vec![
        ("gelu-tail", tail("gelu")?),
        ("gelu_tanh-tail", tail("gelu_tanh")?),
        ("epilogue-gelu-tail", epilogue_tail.with_tolerance(5e-4)?),
        ("epilogue-relu-keeps-nan", case("linear", json!({"activation": "relu"}), F16, &with_nan)?),
        ("gelu-far", far("gelu")?),
        ("gelu_tanh-far", far("gelu_tanh")?),
        ("silu-far", far("silu")?),
        ("tanh-far", far("tanh")?),
        // A mean near 50,000 is itself rounded by up to 1e-3 of the deviations.
        (
            "variance-under-large-mean",
            case("layer_norm", eps(), F32, &large_mean)?.with_tolerance(1e-3)?,
        ),
        (
            "squares-overflow-f16",
            case(
                "rms_norm",
                eps(),
                F16,
                &[("x", &[2, 65], &|at| 3e4 * noise(1, at)), ("gamma", &[65], one)],
            )?,
        ),
        (
            "eps-matters",
            case(
                "rms_norm",
                json!({"eps": 3e-5}),
                F32,
                &[("x", &[1, 33], &|_| 0.002), ("gamma", &[33], one)],
            )?,
        ),
        (
            "sum-stays-unrounded",
            case(
                "layer_norm",
                eps(),
                F16,
                &[
                    ("x", &[1, 16], &|_| 2048.0),
                    ("residual", &[1, 16], &|at| at as f64 / 16.0),
                    ("gamma", &[16], one),
                ],
            )?,
        ),
        ("scores-overflow-f16", case("attention", json!({"scale": 1.0}), F16, &large_scores)?),
        ("position-beyond-bf16", case("rope", json!({}), BF16, &far_position)?),
        (
            "more-rows-than-a-grid",
            case("softmax", json!({}), F16, &[("x", &[70_000, 2], &random(1))])?,
        ),
    ])
}

/// Long sums of positive terms, which stall in a 16-bit accumulator.
fn sums(dtype: DType) -> Result<Vec<(&'static str, Case)>> {
    let positive = &|at| 0.75 + noise(1, at) / 4.0;
    Ok(vec![
        (
            "long-linear",
            case(
                "linear",
                json!({}),
                dtype,
                &[("x", &[16, 6000], positive), ("weight", &[16, 6000], positive)],
            )?,
        ),
        (
            "long-linear-one-row",
            case(
                "linear",
                json!({}),
                dtype,
                &[("x", &[1, 6000], positive), ("weight", &[3, 6000], positive)],
            )?,
        ),
        (
            "long-matmul",
            case(
                "matmul",
                json!({}),
                dtype,
                &[("a", &[2, 6000], positive), ("b", &[6000, 3], positive)],
            )?,
        ),
        (
            "long-sum",
            case("reduce", json!({"kind": "sum"}), dtype, &[("x", &[2, 6000], positive)])?,
        ),
        ("long-softmax", case("softmax", json!({}), dtype, &[("x", &[1, 5000], positive)])?),
        (
            "long-norm",
            case(
                "layer_norm",
                json!({"eps": 1e-5}),
                dtype,
                &[("x", &[1, 6000], positive), ("gamma", &[6000], positive)],
            )?,
        ),
    ])
}

fn attention(dtype: DType) -> Result<Vec<(&'static str, Case)>> {
    const KEYS: usize = 300;
    let (q, k, v) = (random(1), random(2), random(3));
    let with = |attrs, extra: Input<'_>| {
        case(
            "attention",
            attrs,
            dtype,
            &[
                ("q", &[2, 2, 3, 16], &q),
                ("k", &[2, 1, KEYS, 16], &k),
                ("v", &[2, 1, KEYS, 16], &v),
                extra,
            ],
        )
    };
    let middle_row = |value: f64| move |at| if at / KEYS == 1 { value } else { noise(4, at) };
    let lengths = [5, 270];
    let poisoned =
        &|at| if at / 16 % KEYS < lengths[at / 16 / KEYS] { noise(5, at) } else { f64::NAN };
    let cache: [Input<'_>; 4] = [
        ("q", &[2, 2, 3, 16], &q),
        ("k", &[2, 1, KEYS, 16], poisoned),
        ("v", &[2, 1, KEYS, 16], poisoned),
        ("key_lengths", &[2], &|at| lengths[at] as f64),
    ];
    // With equal scores and the identity as values, the result is the dropout mask itself.
    let mask_shown: [Input<'_>; 3] = [
        ("q", &[2, 3, 17, 16], &|_| 0.0),
        ("k", &[2, 1, 35, 16], &k),
        ("v", &[2, 1, 35, 35], &|at| f64::from(at % 35 == at / 35 % 35)),
    ];
    let mut cases = vec![
        (
            "row-hidden-by-infinity",
            with(json!({}), ("mask", &[3, KEYS], &middle_row(f64::NEG_INFINITY)))?,
        ),
        ("row-hidden-by-keep", with(json!({}), ("keep", &[3, KEYS], &middle_row(0.0)))?),
        ("first-keys-hidden", with(json!({}), ("keep", &[KEYS], &|at| f64::from(at >= 280)))?),
        (
            "mask-after-scale",
            with(json!({"scale": 0.02}), ("mask", &[2, 2, 3, KEYS], &|at| 3.0 * noise(4, at)))?,
        ),
        (
            "queries-before-the-first-key",
            with(json!({"causal": "bottom_right"}), ("key_lengths", &[2], &|at| at as f64))?,
        ),
        (
            "nan-in-unused-slots",
            case("attention", json!({"causal": "bottom_right"}), dtype, &cache)?,
        ),
        (
            "attention-dropout-mask",
            case(
                "attention",
                json!({"dropout": 0.4, "seed": 1u64 << 40 | 9, "offset": 1u64 << 35 | 2}),
                dtype,
                &mask_shown,
            )?,
        ),
    ];
    if dtype == F32 {
        cases.push((
            "row-of-lowest-float",
            with(json!({}), ("mask", &[3, KEYS], &middle_row(f32::MIN.into())))?,
        ));
    }
    Ok(cases)
}
