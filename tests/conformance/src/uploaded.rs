//! Turns a case into tensors on a device and a call of the library.

use std::collections::BTreeMap;

use tensorhal::hal::{BinaryOp, Reduction, UnaryOp};
use tensorhal::layers::{Linear, MultiheadAttention};
use tensorhal::{Context, DType, ErrorKind, Format, Seed, Tensor};

use crate::operation::{Attention, Operation};
use crate::setup::Placement;
use crate::{Array, Case, Result};

/// A case's inputs, ready on a device.
pub(crate) struct Uploaded<'a> {
    case: &'a Case,
    tensors: BTreeMap<&'a str, Tensor>,
    layer: Option<MultiheadAttention>,
}

impl<'a> Uploaded<'a> {
    pub(crate) fn new(case: &'a Case, context: &Context, format: Format) -> Result<Self> {
        let mut tensors = BTreeMap::new();
        for (name, array) in case.inputs() {
            let tensor = match case.setup.layouts.get(name) {
                Some(placement) => placement.place(context, array)?,
                None => place_by_default(context, name, array, format)?,
            };
            tensors.insert(name, tensor);
        }
        for (name, placement) in &case.setup.layouts {
            if let Placement::SameAs(other) = placement {
                tensors.insert(name, tensors[other.as_str()].clone());
            }
        }
        let layer = match case.operation {
            Operation::MultiHeadAttention(options) => {
                Some(attention_layer(context, &tensors, options)?)
            }
            _ => None,
        };
        Ok(Self { case, tensors, layer })
    }

    pub(crate) fn call(&mut self, context: &Context) -> tensorhal::Result<Vec<Tensor>> {
        // `Case::new` saw to it that required inputs are there.
        let input = |name: &str| &self.tensors[name];
        let optional = |name: &str| self.tensors.get(name);
        let written = |()| input("destination").clone();
        let y = match self.case.operation {
            Operation::Linear { activation } => context
                .linear(input("x"), input("weight"))
                .bias(optional("bias"))
                .activation(activation)
                .run(),
            Operation::Matmul {} => context.matmul(input("a"), input("b")),
            Operation::Activation { kind } => context.activation(input("x"), kind),
            Operation::Softmax { axis } => context.softmax(input("x"), axis),
            Operation::LayerNorm(options) => {
                let call = context
                    .layer_norm(input("x"), input("gamma"), options.eps)
                    .beta(optional("beta"));
                let call = call.input_bias(optional("bias")).residual(optional("residual"));
                if options.store_sum {
                    return call.run_with_sum().map(|(y, sum)| vec![y, sum]);
                }
                call.run()
            }
            Operation::RmsNorm(options) => {
                let call = context
                    .rms_norm(input("x"), input("gamma"), options.eps)
                    .residual(optional("residual"));
                if options.store_sum {
                    return call.run_with_sum().map(|(y, sum)| vec![y, sum]);
                }
                call.run()
            }
            Operation::ResidualAdd(options) => {
                let call = context
                    .residual_add(input("hidden"), input("residual"))
                    .attn_output(optional("attn_output"))
                    .attn_bias(optional("attn_bias"))
                    .final_bias(optional("final_bias"))
                    .mp_size(options.mp_size)
                    .mlp_after_attn(options.mlp_after_attn)
                    .pre_layer_norm(options.pre_layer_norm)
                    .add_bias(options.add_bias);
                if self.case.setup.in_place { call.run_in_place() } else { call.run() }
            }
            Operation::Rope { interleaved } => context
                .rope(input("x"), input("cos"), input("sin"), input("positions"))
                .interleaved(interleaved)
                .run(),
            Operation::Dropout { p, seed, offset } => {
                context.dropout(input("x"), p, Seed::new(seed).with_offset(offset))
            }
            Operation::Attention(options) => context
                .attention(input("q"), input("k"), input("v"))
                .mask(optional("mask"))
                .keep(optional("keep"))
                .key_lengths(optional("key_lengths"))
                .scale(options.scale)
                .causal(options.causal)
                .dropout(options.dropout, Seed::new(options.seed).with_offset(options.offset))
                .run(),
            Operation::MultiHeadAttention(options) => {
                let layer = self.layer.as_mut().expect("the layer was made with the inputs");
                layer.set_dropout_seed(Seed::new(options.seed).with_offset(options.offset));
                let call = layer
                    .call(context, input("query"), input("key"), input("value"))
                    .batch(options.batch);
                call.mask(optional("mask"))
                    .keep(optional("keep"))
                    .scale(options.scale)
                    .causal(options.causal)
                    .run()
            }
            Operation::ToNz {} => context.nz_storage(input("x")),
            Operation::GatedActivation { kind } => {
                context.gated_activation(input("gate"), input("up"), kind)
            }
            Operation::Copy {} => {
                context.assign(input("destination"), input("source")).map(written)
            }
            Operation::Fill { value } => context.fill(input("destination"), value).map(written),
            Operation::Scatter { axis } => context
                .scatter(input("destination"), axis, input("indices"), input("source"))
                .map(written),
            Operation::Arange { start, end } => context.arange(start..end),
            Operation::Unary { kind } => unary(context, kind, input("x")),
            Operation::Binary { kind } => binary(context, kind, input("a"), input("b")),
            Operation::Select {} => {
                context.select(input("condition"), input("if_true"), input("if_false"))
            }
            Operation::Reduce { kind, axis } => reduce(context, kind, input("x"), axis),
            Operation::Gather { axis } => context.gather(input("x"), axis, input("indices")),
            Operation::Uniform { ref shape, seed, offset } => {
                context.uniform(shape, DType::F32, 0.0..1.0, Seed::new(seed).with_offset(offset))
            }
        };
        Ok(vec![y?])
    }
}

fn attention_layer(
    context: &Context,
    tensors: &BTreeMap<&str, Tensor>,
    options: Attention,
) -> tensorhal::Result<MultiheadAttention> {
    let features = |name: &str| tensors[name].shape().last().copied().unwrap_or(0);
    let projection = |prefix: &str| {
        let (weight, bias) = (format!("{prefix}_weight"), format!("{prefix}_bias"));
        Linear::from_tensors(context, &tensors[&*weight], tensors.get(&*bias))
            .map_err(|error| about(&format!("{weight} or {bias}"), error))
    };
    let projections = [projection("q")?, projection("k")?, projection("v")?, projection("out")?];
    let mut layer = MultiheadAttention::builder(features("query"), options.heads)
        .kdim(features("key"))
        .vdim(features("value"))
        .dropout(options.dropout)
        .build_from(context, projections)?;
    layer.set_training(true);
    Ok(layer)
}

/// Renames the subject of a mismatch: a layer says only "weight" or "bias", and a case has four.
fn about(subject: &str, error: tensorhal::Error) -> tensorhal::Error {
    let kind = error.kind();
    match error.expected().zip(error.actual()) {
        Some((expected, actual))
            if matches!(kind, ErrorKind::InvalidShape | ErrorKind::InvalidDType) =>
        {
            tensorhal::Error::mismatch(kind, subject, expected, actual)
        }
        _ => error,
    }
}

/// The layout of an input that the case does not place itself.
fn place_by_default(
    context: &Context,
    name: &str,
    array: &Array,
    format: Format,
) -> Result<Tensor> {
    let tensor = array.upload(context)?;
    if !tensor.dtype().is_float() || tensor.rank() < 2 {
        return Ok(tensor);
    }
    let tensor = context.to_format(&tensor, format)?;
    Ok(if name.ends_with("weight") && tensor.rank() == 2 { context.pack(&tensor)? } else { tensor })
}

fn unary(context: &Context, kind: UnaryOp, x: &Tensor) -> tensorhal::Result<Tensor> {
    match kind {
        UnaryOp::Neg => context.neg(x),
        UnaryOp::Abs => context.abs(x),
        UnaryOp::Sqrt => context.sqrt(x),
        UnaryOp::Exp => context.exp(x),
        UnaryOp::Log => context.log(x),
        UnaryOp::Sin => context.sin(x),
        UnaryOp::Cos => context.cos(x),
        UnaryOp::Tanh => context.tanh(x),
        UnaryOp::Erf => context.erf(x),
        UnaryOp::Erfc => context.erfc(x),
        _ => Err(unknown(kind)),
    }
}

fn binary(context: &Context, kind: BinaryOp, a: &Tensor, b: &Tensor) -> tensorhal::Result<Tensor> {
    match kind {
        BinaryOp::Add => context.add(a, b),
        BinaryOp::Sub => context.sub(a, b),
        BinaryOp::Mul => context.mul(a, b),
        BinaryOp::Div => context.div(a, b),
        BinaryOp::Max => context.maximum(a, b),
        BinaryOp::Min => context.minimum(a, b),
        BinaryOp::Equal => context.equal(a, b),
        BinaryOp::Less => context.less(a, b),
        BinaryOp::LessEqual => context.less_equal(a, b),
        _ => Err(unknown(kind)),
    }
}

fn reduce(
    context: &Context,
    kind: Reduction,
    x: &Tensor,
    axis: isize,
) -> tensorhal::Result<Tensor> {
    match kind {
        Reduction::Sum => context.sum(x, axis),
        Reduction::Max => context.max(x, axis),
        Reduction::Min => context.min(x, axis),
        Reduction::ArgMax => context.argmax(x, axis),
        _ => Err(unknown(kind)),
    }
}

fn unknown(kind: impl std::fmt::Display) -> tensorhal::Error {
    tensorhal::Error::new(ErrorKind::Unsupported, format_args!("{kind} is newer than this kit"))
}
