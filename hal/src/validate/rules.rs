//! What each operation demands of its shapes, and of the types that the table leaves to it.

use super::gradients;
use super::operands::{Operand, Operands, broadcast_shapes};
use crate::{
    BinaryOp, DType, Error, ErrorKind, MathOp, Op, Probability, Real, Reduction, Result, Sweep,
    slots,
};

pub(super) fn check(op: Op, operands: &Operands<'_>) -> Result<()> {
    let Operands { inputs, outputs } = operands;
    let y = outputs[0];
    match op {
        Op::Fill { value: _ } | Op::RandomKeep(_) => Ok(()),
        Op::RandomUniform => y.expect_dtype(DType::F32),
        Op::Arange => {
            y.expect_dtype_where("i32 or i64", DType::is_index).and(y.sizes::<1>().map(drop))
        }
        Op::Copy | Op::Unary(_) | Op::Activation(_) | Op::Dropout(_) => {
            y.expect_shape(inputs[0].shape())
        }
        Op::GatedActivation(_) => inputs.iter().try_for_each(|input| input.expect_shape(y.shape())),
        Op::Softmax { axis } => y.expect_shape(inputs[0].shape()).and(y.resized(axis, 1).map(drop)),
        Op::Select => broadcast(inputs, y),
        Op::Binary(function) => binary(function, inputs, y),
        Op::Reduce { reduction, axis } => reduce(reduction, axis, inputs[slots::reduce::X], y),
        Op::Gather { axis } => {
            let [count] = inputs[slots::gather::INDICES].sizes()?;
            y.expect_shape(&inputs[slots::gather::X].resized(axis, count)?)
        }
        Op::Scatter { axis } => scatter(axis, inputs, y),
        Op::Matmul { transpose_b } => matmul(transpose_b, inputs, y),
        Op::Linear { activation: _ } => linear(inputs, y),
        Op::LayerNorm { eps: _ } => norm(inputs, outputs),
        Op::RmsNorm { eps: _ } => {
            inputs[slots::rms_norm::BETA].expect_absent()?;
            inputs[slots::rms_norm::BIAS].expect_absent()?;
            norm(inputs, outputs)
        }
        Op::ResidualAdd { ranks } => residual_add(ranks, inputs, y),
        Op::Rope { interleaved: _ } => rope(inputs, y),
        Op::Attention { scale: _, causal: _, dropout, window, soft_cap } => {
            attention_limits(window, soft_cap).and(attention(dropout, inputs, y))
        }
        Op::Math(function) => math(function, inputs, y),
        Op::Convolution { sweeps, groups } => convolution(sweeps, groups, inputs, y),
        Op::Sort { axis, descending: _ } => sort(axis, inputs[slots::sort::X], outputs),
        Op::CumulativeSum { axis } => y
            .expect_numeric()
            .and(y.expect_shape(inputs[0].shape()))
            .and(y.resized(axis, 1).map(drop)),
        Op::ScatterAdd { axis } => {
            y.expect_dtype_where("f32, i32 or i64", |dtype| {
                dtype == DType::F32 || dtype.is_index()
            })?;
            scatter(axis, inputs, y)
        }
        Op::GatherElements { axis } => {
            let count = y.shape().get(axis).copied().unwrap_or(1);
            y.expect_shape(&inputs[slots::gather_elements::X].resized(axis, count)?)?;
            inputs[slots::gather_elements::INDICES].expect_shape(y.shape())
        }
        Op::PagedAttention { scale: _, window, soft_cap } => {
            attention_limits(window, soft_cap).and(paged_attention(inputs, y))
        }
        Op::RopeAndCache { interleaved: _ } => rope_and_cache(inputs, outputs),
        Op::ActivationGradient(_) => gradients::activation(inputs, outputs),
        Op::LayerNormGradient { eps: _ } | Op::RmsNormGradient { eps: _ } => {
            gradients::norm(inputs, y)
        }
        Op::AttentionGradient { scale: _, causal: _, dropout, window, soft_cap } => {
            attention_limits(window, soft_cap)?;
            attention(dropout, inputs, inputs[slots::attention_gradient::DY])?;
            outputs.iter().zip(inputs).try_for_each(|(dx, x)| dx.expect_shape(x.shape()))
        }
        Op::CrossEntropy => gradients::cross_entropy(inputs, outputs),
        Op::Custom { .. } => Ok(()),
    }
}

fn broadcast(inputs: &[Operand<'_>], y: Operand<'_>) -> Result<()> {
    inputs.iter().try_for_each(|input| input.expect_broadcast_to(y.shape()))
}

fn binary(function: BinaryOp, inputs: &[Operand<'_>], y: Operand<'_>) -> Result<()> {
    use BinaryOp::*;
    let a = inputs[slots::binary::A];
    match function {
        Div => a.expect_dtype_where("a float type", DType::is_float)?,
        Add | Sub | Mul => a.expect_numeric()?,
        Max | Min | Equal | Less | LessEqual => {}
    }
    let result = if function.is_comparison() { Some(DType::Bool) } else { a.dtype() };
    result.map_or(Ok(()), |result| y.expect_dtype(result))?;
    broadcast(inputs, y)
}

fn reduce(reduction: Reduction, axis: usize, x: Operand<'_>, y: Operand<'_>) -> Result<()> {
    if reduction == Reduction::Sum {
        x.expect_numeric()?;
    }
    let result = match reduction {
        Reduction::Sum | Reduction::Max | Reduction::Min => x.dtype(),
        Reduction::ArgMax => Some(DType::I64),
    };
    result.map_or(Ok(()), |result| y.expect_dtype(result))?;
    y.expect_shape(&x.resized(axis, 1)?)
}

/// Both scatters have the same slots.
fn scatter(axis: usize, inputs: &[Operand<'_>], y: Operand<'_>) -> Result<()> {
    let [count] = inputs[slots::scatter::INDICES].sizes()?;
    inputs[slots::scatter::X].expect_shape(&y.resized(axis, count)?)
}

fn matmul(transpose_b: bool, inputs: &[Operand<'_>], y: Operand<'_>) -> Result<()> {
    let a = inputs[slots::matmul::A];
    let b = inputs[slots::matmul::B];
    let (a_batch, [rows, depth]) = a.last_sizes()?;
    let (b_batch, [b_rows, b_columns]) = b.last_sizes()?;
    let (b_depth, columns) = if transpose_b { (b_columns, b_rows) } else { (b_rows, b_columns) };
    let batch = broadcast_shapes(a_batch, b_batch).filter(|_| b_depth == depth);
    let batch =
        batch.ok_or_else(|| b.shape_mismatch(format_args!("a match for {:?}", a.shape())))?;
    y.expect_shape(&[&batch[..], &[rows, columns]].concat())
}

fn linear(inputs: &[Operand<'_>], y: Operand<'_>) -> Result<()> {
    use slots::linear::{BIAS, WEIGHT, X};
    let (batch, [rows, depth]) = inputs[X].last_sizes()?;
    let [width, _] = inputs[WEIGHT].sizes()?;
    inputs[WEIGHT].expect_shape(&[width, depth])?;
    inputs[BIAS].expect_shape(&[width])?;
    y.expect_shape(&[batch, &[rows, width]].concat())
}

/// Both norms have the same slots.
fn norm(inputs: &[Operand<'_>], outputs: &[Operand<'_>]) -> Result<()> {
    use slots::layer_norm::{BETA, BIAS, GAMMA, RESIDUAL, X};
    let (_, width) = inputs[X].last_sizes::<1>()?;
    [GAMMA, BETA, BIAS].into_iter().try_for_each(|slot| inputs[slot].expect_shape(&width))?;
    outputs.iter().chain([&inputs[RESIDUAL]]).try_for_each(|it| it.expect_shape(inputs[X].shape()))
}

fn residual_add(ranks: usize, inputs: &[Operand<'_>], y: Operand<'_>) -> Result<()> {
    use slots::residual_add::{ATTN_BIAS, FINAL_BIAS, HIDDEN, RESIDUAL, SHARED, WHOLE};
    if ranks == 0 {
        return Err(Error::mismatch(ErrorKind::InvalidOption, "ranks", "1 or more", ranks));
    }
    let (_, width) = y.last_sizes::<1>()?;
    [ATTN_BIAS, FINAL_BIAS].into_iter().try_for_each(|slot| inputs[slot].expect_shape(&width))?;
    [HIDDEN, WHOLE, RESIDUAL, SHARED]
        .into_iter()
        .try_for_each(|it| inputs[it].expect_shape(y.shape()))
}

fn rope(inputs: &[Operand<'_>], y: Operand<'_>) -> Result<()> {
    use slots::rope::{COS, POSITIONS, SIN, X};
    let [batch, _, length, head_size] = inputs[X].sizes()?;
    rope_tables(inputs[COS], inputs[SIN], head_size)?;
    if inputs[POSITIONS].shape() != [1, length] {
        inputs[POSITIONS].expect_shape(&[batch, length])?;
    }
    y.expect_shape(inputs[X].shape())
}

fn rope_tables(cos: Operand<'_>, sin: Operand<'_>, head_size: usize) -> Result<()> {
    let [_, pairs] = cos.sizes()?;
    if pairs > head_size / 2 {
        return Err(cos.shape_mismatch(format_args!("at most {} columns", head_size / 2)));
    }
    cos.dtype().map_or(Ok(()), |dtype| sin.expect_dtype(dtype))?;
    sin.expect_shape(cos.shape())
}

fn rope_and_cache(inputs: &[Operand<'_>], outputs: &[Operand<'_>]) -> Result<()> {
    use slots::rope_and_cache::{CACHE, COS, K, Q, SIN, SLOTS, V, Y};
    let [tokens, _, head_size] = inputs[Q].sizes()?;
    let [_, slots, key_heads, _] = outputs[CACHE].sizes()?;
    outputs[CACHE].expect_shape(&[2, slots, key_heads, head_size])?;
    inputs[K].expect_shape(&[tokens, key_heads, head_size])?;
    inputs[V].expect_shape(&[tokens, key_heads, head_size])?;
    rope_tables(inputs[COS], inputs[SIN], head_size)?;
    inputs[COS].expect_shape(&inputs[COS].resized(0, tokens)?)?;
    inputs[SLOTS].expect_shape(&[tokens])?;
    outputs[Y].expect_shape(inputs[Q].shape())
}

/// Checks both attentions' `q`, `k`, `v` and `y`, but for the first axis of `k` and `v`.
fn attention_heads([q, k, v, y]: [Operand<'_>; 4]) -> Result<()> {
    let [batch, heads, queries, head_size] = q.sizes()?;
    let [first, key_heads, keys, value_size] = v.sizes()?;
    k.expect_shape(&[first, key_heads, keys, head_size])?;
    if !heads.is_multiple_of(key_heads) {
        return Err(k.shape_mismatch(format_args!("heads that divide {heads}")));
    }
    y.expect_shape(&[batch, heads, queries, value_size])
}

fn paged_attention(inputs: &[Operand<'_>], y: Operand<'_>) -> Result<()> {
    use slots::paged_attention::{K, KEY_LENGTHS, PAGE_TABLE, Q, V};
    attention_heads([inputs[Q], inputs[K], inputs[V], y])?;
    let [batch, _, _, _] = y.sizes()?;
    let [_, pages] = inputs[PAGE_TABLE].sizes()?;
    inputs[PAGE_TABLE].expect_shape(&[batch, pages])?;
    inputs[KEY_LENGTHS].expect_shape(&[batch])
}

fn attention(dropout: Probability, inputs: &[Operand<'_>], y: Operand<'_>) -> Result<()> {
    use slots::attention::{K, KEEP, KEY_LENGTHS, MASK, Q, SEED, V};
    attention_heads([inputs[Q], inputs[K], inputs[V], y])?;
    let [batch, heads, queries, _] = y.sizes()?;
    let [_, _, keys, _] = inputs[K].sizes()?;
    inputs[K].expect_shape(&inputs[K].resized(0, batch)?)?;
    inputs[MASK].expect_broadcast_to(&[batch, heads, queries, keys])?;
    inputs[KEEP].expect_broadcast_to(&[batch, heads, queries, keys])?;
    inputs[KEY_LENGTHS].expect_shape(&[batch])?;
    inputs[SEED].expect_present_if(dropout != Probability::ZERO)
}

fn attention_limits(window: Option<usize>, soft_cap: Option<Real>) -> Result<()> {
    if window == Some(0) {
        return Err(Error::mismatch(ErrorKind::InvalidOption, "window", "1 or more", 0));
    }
    let is_wrong = |cap: &f64| !(*cap > 0.0 && (*cap as f32).is_normal());
    soft_cap.map(Real::get).filter(is_wrong).map_or(Ok(()), |cap| {
        let expected = "a positive number that f32 holds";
        let actual = format!("{cap:?}");
        Err(Error::mismatch(ErrorKind::InvalidOption, "soft_cap", expected, actual))
    })
}

fn math(function: MathOp, inputs: &[Operand<'_>], y: Operand<'_>) -> Result<()> {
    use MathOp::*;
    let a = inputs[slots::math::A];
    match function {
        Floor | Sigmoid | Pow => a.expect_dtype_where("a float type", DType::is_float)?,
        FloorDiv => a.expect_dtype_where("i32 or i64", DType::is_index)?,
        Remainder => a.expect_numeric()?,
    }
    inputs[slots::math::B].expect_present_if(function.is_binary())?;
    broadcast(inputs, y)
}

fn convolution(
    sweeps: [Sweep; 2],
    groups: usize,
    inputs: &[Operand<'_>],
    y: Operand<'_>,
) -> Result<()> {
    use slots::convolution::{BIAS, WEIGHT, X};
    let [batch, channels, height, width] = inputs[X].sizes()?;
    let [filters, group_channels, taps_down, taps_across] = inputs[WEIGHT].sizes()?;
    if group_channels.checked_mul(groups) != Some(channels) || !filters.is_multiple_of(groups) {
        let expected = format!("filters and {channels} channels in {groups} equal groups");
        return Err(inputs[WEIGHT].shape_mismatch(expected));
    }
    inputs[BIAS].expect_shape(&[filters])?;
    let positions =
        sweeps[0].positions(height, taps_down).zip(sweeps[1].positions(width, taps_across));
    let misfit = || inputs[X].shape_mismatch(format_args!("room for the weight under {sweeps:?}"));
    let (rows, columns) = positions.ok_or_else(misfit)?;
    y.expect_shape(&[batch, filters, rows, columns])
}

fn sort(axis: usize, x: Operand<'_>, outputs: &[Operand<'_>]) -> Result<()> {
    let values = outputs[slots::sort::VALUES];
    let indices = outputs[slots::sort::INDICES];
    x.expect_numeric()?;
    indices.expect_dtype(DType::I64)?;
    let kept = values.shape().get(axis).min(x.shape().get(axis)).copied().unwrap_or(1);
    let shape = x.resized(axis, kept)?;
    values.expect_shape(&shape).and(indices.expect_shape(&shape))
}
