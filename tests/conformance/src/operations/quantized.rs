//! The operations that a device runs on quantised weights, and their random cases.

use tensorhal::{Activation, Precision};

use super::prelude::*;
use super::{Family, copy, gather, linear, pack};
use crate::block_format::BlockFormat;
use crate::generate::Filling::{self, *};

/// In the order in which they are checked, so that a fault is first met in its simplest form.
pub(crate) const QUANTIZED: &[Family] = &[
    Family::of::<pack::Pack>().with_gradients(Gradients::Absent),
    Family::of::<copy::Copy>()
        .drawing(1, decode, &[clauses::quantized::decode])
        .with_gradients(Gradients::Absent),
    Family::of::<gather::Gather>()
        .drawing(1, look_up, &[clauses::quantized::gather])
        .with_gradients(Gradients::Absent),
    Family::of::<linear::Linear>()
        .drawing(2, product, &[clauses::quantized::linear])
        .with_gradients(Gradients::ByFormula {
            fusion: None,
            clauses: clauses::gradients::quantized_linear,
        }),
];

const FINITE: [Filling; 5] = [Ordinary, SomeZeroScales, SubnormalScales, HugeScales, Extremes];

/// Adds a quantised weight, and returns its shape.
pub(super) fn weight(
    builder: &mut CaseBuilder<'_>,
    name: &'static str,
    dtype: DType,
    fillings: &[Filling],
) -> [usize; 2] {
    let blocks = builder.pick(&BlockFormat::ALL);
    let rows = builder.pick(&[1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 64, 65]);
    let depths = [32, 64, 96, 128, 160, 256, 288, 512, 544, 768usize];
    let shape = [rows, builder.pick(&depths).next_multiple_of(blocks.elements)];
    let filling = builder.pick(fillings);
    builder.blocks(name, dtype, shape, blocks, filling);
    shape
}

fn decode(builder: &mut CaseBuilder<'_>, _: usize) -> Value {
    let from = builder.dtype(&FLOATS);
    let to = if builder.rarely() { builder.dtype(&FLOATS) } else { from };
    let shape = weight(builder, "source", from, &FINITE);
    builder.floats("destination", to, &shape, 1.0);
    builder.forbid_broadcast("destination");
    builder.is_exact = true;
    json!({})
}

fn look_up(builder: &mut CaseBuilder<'_>, _: usize) -> Value {
    let dtype = builder.dtype(&FLOATS);
    let [rows, _] = weight(builder, "x", dtype, &FINITE);
    let mut shape = builder.batch();
    shape.push(builder.pick(&[1, 2, 7]));
    builder.indices("indices", &shape, rows);
    builder.is_exact = true;
    json!({"axis": 0})
}

/// The second variant is at reduced precision.
fn product(builder: &mut CaseBuilder<'_>, variant: usize) -> Value {
    builder.setup.precision = Some([Precision::Full, Precision::Reduced][variant]);
    let dtype = builder.dtype(&FLOATS);
    let [width, depth] = weight(builder, "weight", dtype, &[Ordinary, Ordinary, SomeZeroScales]);
    let leading: [&[usize]; 12] =
        [&[1], &[1], &[], &[2], &[3], &[4], &[5], &[8], &[9], &[2, 3], &[17], &[3, 11]];
    let shape = [builder.pick(&leading), &[depth]].concat();
    let activation = if builder.flag() { builder.pick(Activation::ALL) } else { Activation::None };
    // A gradient's wider tolerance covers one product. It does not cover an activation's derivative
    // at the inexact result of the forward product.
    let is_exact = variant == 0 && dtype == DType::F32;
    let activation =
        if builder.is_for_gradients() && !is_exact { Activation::None } else { activation };
    let scale = match activation {
        Activation::None if variant == 0 => builder.scale(dtype),
        Activation::None => builder.pick(&[1.0, 0.01, 100.0]),
        // The sums then lie where an activation bends.
        _ => 4.0 / (depth as f64).sqrt(),
    };
    builder.floats("x", dtype, &shape, scale);
    // Along a constant row the rounding errors of the factors would all have one sign.
    builder.forbid_broadcast("x");
    if builder.flag() {
        builder.floats("bias", dtype, &[width], scale * (depth as f64).sqrt() / 4.0);
    }
    json!({"activation": activation.name()})
}
