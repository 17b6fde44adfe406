//! The arithmetic of each element-wise operation, on staged tiles.

use tensorhal_hal::{Activation, BinaryOp, MathOp, Op, UnaryOp};

use super::{Inputs, in_f64};
use crate::kernels::unknown;
use crate::simd::philox::Dropout;
use crate::simd::*;

#[derive(Clone, Copy)]
pub(super) enum Formula {
    Copy,
    Fill(f32),
    Unary(UnaryOp),
    Binary(BinaryOp),
    Math(MathOp),
    Select,
    Activation(Activation),
    GatedActivation(Activation),
    ResidualAdd { ranks: f32 },
    RandomUniform,
    RandomKeep(Dropout),
    Dropout(Dropout),
}

impl Formula {
    pub(super) fn of(op: &Op) -> Result<Self, String> {
        use BinaryOp::*;
        use MathOp::*;
        use UnaryOp::*;
        let is_supported = |activation| math::ACTIVATIONS.contains(&activation);
        Ok(match *op {
            Op::Copy => Self::Copy,
            Op::Fill { value, .. } => Self::Fill(value.get() as f32),
            Op::Unary(op @ (Neg | Abs | Sqrt | Exp | Log | Sin | Cos | Tanh | Erf | Erfc)) => {
                Self::Unary(op)
            }
            Op::Binary(op @ (Add | Sub | Mul | Div | Max | Min | Equal | Less | LessEqual)) => {
                Self::Binary(op)
            }
            Op::Math(op @ (Floor | Sigmoid | Pow | Remainder)) => Self::Math(op),
            Op::Select => Self::Select,
            Op::Activation(activation) if is_supported(activation) => Self::Activation(activation),
            Op::GatedActivation(activation) if is_supported(activation) => {
                Self::GatedActivation(activation)
            }
            Op::ResidualAdd { ranks, .. } => Self::ResidualAdd { ranks: ranks as f32 },
            Op::RandomUniform => Self::RandomUniform,
            Op::RandomKeep(p) => Self::RandomKeep(Dropout::new(p)),
            Op::Dropout(p) => Self::Dropout(Dropout::new(p)),
            op => return Err(unknown(op)),
        })
    }

    pub(super) fn seed_slot(self) -> Option<usize> {
        match self {
            Self::RandomUniform | Self::RandomKeep(_) => Some(0),
            Self::Dropout(_) => Some(1),
            _ => None,
        }
    }

    /// A formula that has a seed finds its random words in `y`.
    #[simd]
    pub(super) fn apply<S: Isa>(self, simd: S, inputs: &Inputs<'_>, y: &mut [f32]) {
        let [a, b, c] = [0, 1, 2].map(|slot| inputs[slot].unwrap_or_default());
        macro_rules! set_y {
            (|$span:ident| $value:expr) => {
                each_vector!(simd, 0..y.len(), |$span| {
                    let value = $value;
                    $span.store(y, value)
                })
            };
        }
        match self {
            Self::Copy => y.copy_from_slice(a),
            Self::Fill(value) => y.fill(value),
            Self::Unary(op) => unary(simd, op, a, y),
            Self::Binary(op) => binary(simd, op, [a, b], y),
            Self::Math(op) => function(simd, op, [a, b], y),
            Self::Select => {
                set_y!(|span| span.load(a).simd_eq(0.0).select(span.load(c), span.load(b)))
            }
            Self::Activation(kind) | Self::GatedActivation(kind) => {
                y.copy_from_slice(a);
                math::activate(simd, kind, y);
                if matches!(self, Self::GatedActivation(_)) {
                    set_y!(|span| span.load(y) * span.load(b));
                }
            }
            Self::ResidualAdd { ranks } => {
                let [_, whole, _, shared, attn_bias, final_bias] = *inputs;
                let hidden = a;
                let residual = c;
                set_y!(|span| {
                    let share = span.add(span.load(residual), shared);
                    let share = span.add(span.add(share, attn_bias), final_bias);
                    let undivided = span.add(span.load(hidden), whole);
                    undivided + if ranks == 1.0 { share } else { share / ranks }
                });
            }
            Self::RandomUniform => set_y!(|span| {
                (span.load(y).to_bits() >> 8).cast_signed().to_float::<S::f32s>()
                    * (1.0 / 16_777_216.0)
            }),
            Self::RandomKeep(rule) => set_y!(|span| rule.mask(simd, simd.splat(1.0), span.load(y))),
            Self::Dropout(rule) => set_y!(|span| rule.apply(simd, span.load(a), span.load(y))),
        }
    }
}

#[simd]
fn unary<S: Isa>(simd: S, op: UnaryOp, x: &[f32], y: &mut [f32]) {
    y.copy_from_slice(x);
    match op {
        UnaryOp::Neg => map_batches!(simd, y, |x| lockstep!(|x| -x)),
        UnaryOp::Abs => map_batches!(simd, y, |x| lockstep!(|x| x.abs())),
        UnaryOp::Sqrt => map_batches!(simd, y, |x| lockstep!(|x| x.sqrt())),
        UnaryOp::Exp => map_batches!(simd, y, |x| math::exp(simd, x)),
        UnaryOp::Tanh => math::activate(simd, Activation::Tanh, y),
        UnaryOp::Erf => map_batches!(simd, y, |x| math::erf(simd, x)),
        UnaryOp::Erfc => map_batches!(simd, y, |x| math::erfc(simd, x)),
        UnaryOp::Log => map_batches!(simd, y, 1.0, |x| math::log(simd, x)),
        UnaryOp::Sin => sine::sin(simd, x, y),
        UnaryOp::Cos => sine::cos(simd, x, y),
        _ => unreachable!("`Formula::of` declines {op}"),
    }
}

#[simd]
fn function<S: Isa>(simd: S, op: MathOp, [a, b]: [&[f32]; 2], y: &mut [f32]) {
    match op {
        MathOp::Floor => each_vector!(simd, 0..y.len(), |span| span.store(y, span.load(a).floor())),
        MathOp::Sigmoid => {
            y.copy_from_slice(a);
            map_batches!(simd, y, |x| {
                let odds_against = math::exp(simd, lockstep!(|x| -x));
                lockstep!(|odds_against| simd.splat(1.0) / (odds_against + 1.0))
            })
        }
        MathOp::Pow => in_f64::pow(simd, [a, b], y),
        MathOp::Remainder => in_f64::remainder(simd, [a, b], y),
        _ => unreachable!("`Formula::of` declines {op}"),
    }
}

#[simd]
fn binary<S: Isa>(simd: S, op: BinaryOp, inputs: [&[f32]; 2], y: &mut [f32]) {
    macro_rules! map {
        (|$a:ident, $b:ident| $value:expr) => {
            each_vector!(simd, 0..y.len(), |span| {
                let $a = span.load(inputs[0]);
                let $b = span.load(inputs[1]);
                span.store(y, $value)
            })
        };
    }
    let yes = simd.splat(1.0);
    let no = simd.splat(0.0);
    match op {
        BinaryOp::Add => map!(|a, b| a + b),
        BinaryOp::Sub => map!(|a, b| a - b),
        BinaryOp::Mul => map!(|a, b| a * b),
        BinaryOp::Div => map!(|a, b| a / b),
        BinaryOp::Max => map!(|a, b| math::maximum(a, b)),
        BinaryOp::Min => map!(|a, b| math::minimum(a, b)),
        BinaryOp::Equal => map!(|a, b| a.simd_eq(b).select(yes, no)),
        BinaryOp::Less => map!(|a, b| a.simd_lt(b).select(yes, no)),
        BinaryOp::LessEqual => map!(|a, b| a.simd_le(b).select(yes, no)),
        _ => unreachable!("`Formula::of` declines {op}"),
    }
}
