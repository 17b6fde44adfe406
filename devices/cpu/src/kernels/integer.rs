//! Element-wise operations that read or write integers, which `f32` lanes cannot hold exactly.

use std::hint::select_unpredictable;

use tensorhal_hal::{BinaryOp, DType, MathOp, Op, OpDesc};

use super::elementwise::tiled_layouts;
use super::{BodyOrReason, required, unknown};
use crate::launch::scratch::{scratch_for, split_scratch};
use crate::launch::{Frame, KernelBody};
use crate::layout::{Tile, scratch_for_numbers};
use crate::simd::*;

/// From this width, a loop for each row costs less than staging a value that is broadcast along it.
const LONG_ROW: usize = 256;

/// One tile of a launch, and a buffer for each of three inputs and the output.
struct Task<'a> {
    frame: &'a Frame<'a>,
    tile: Tile,
    buffers: [&'a mut [f32]; 4],
}

type Formula<S> = fn(S, &Op, Task<'_>);

pub(super) fn prepare<S: Isa>(simd: S, desc: &OpDesc) -> BodyOrReason {
    let op = *desc.op();
    let formula = formula(desc)?;
    let (layouts, tiling) = tiled_layouts(desc, None);
    let lengths = [scratch_for_numbers(tiling.height() * tiling.width()); 4];
    let work = tiling.elements();
    let scratch = scratch_for(lengths);
    Ok(KernelBody::of_tiles(tiling, work, scratch, layouts, move |frame, tile, scratch| {
        formula(simd, &op, Task { frame, tile, buffers: split_scratch(scratch, lengths) });
    }))
}

fn formula<S: Isa>(desc: &OpDesc) -> Result<Formula<S>, String> {
    use BinaryOp::*;
    let x = || required(desc, 0).dtype();
    let y = desc.outputs()[0].dtype();
    Ok(match *desc.op() {
        Op::Copy => with_number!(x(), |X| with_number!(y, |Y| cast::<S, X, Y>)),
        Op::Fill { .. } | Op::Arange => with_number!(y, |Y| count::<S, Y>),
        Op::Select => with_number!(y, |Y| select::<S, Y>),
        Op::Binary(Add | Sub | Mul | Max | Min | Equal | Less | LessEqual) => match x() {
            DType::I32 => binary::<S, i32>,
            _ => binary::<S, i64>,
        },
        Op::Math(MathOp::FloorDiv | MathOp::Remainder) => with_number!(y, |Y| divide::<S, Y>),
        op => return Err(unknown(op)),
    })
}

impl<'a> Task<'a> {
    #[inline(always)]
    fn input<S: Isa, T: Number>(&mut self, simd: S, slot: usize) -> &'a [T] {
        self.tile.of(self.frame.input(slot)).numbers(simd, std::mem::take(&mut self.buffers[slot]))
    }

    #[inline(always)]
    fn row(&mut self, row: usize) -> Task<'_> {
        let row = self.tile.rows.start + row;
        let columns = self.tile.columns.clone();
        let tile = Tile { matrix: self.tile.matrix, rows: row..row + 1, columns };
        Task { frame: self.frame, tile, buffers: self.buffers.each_mut().map(|it| &mut **it) }
    }

    /// Sets the tile of the output to `values`, in row-major order.
    #[inline(always)]
    fn set<S: Isa, T: Number>(self, simd: S, values: impl Iterator<Item = T>) {
        let [.., buffer] = self.buffers;
        // SAFETY: Tiles are disjoint, and none of these operations works in place.
        unsafe { self.tile.of(self.frame.output()).set_numbers(simd, buffer, values) }
    }
}

#[simd]
fn cast<S: Isa, X: Number, Y: Number>(simd: S, _op: &Op, mut task: Task<'_>) {
    let x: &[X] = task.input(simd, 0);
    task.set(simd, x.iter().map(|&x| Y::cast(x)));
}

/// A fill counts in steps of zero. The output of an arange has one axis.
#[simd]
fn count<S: Isa, Y: Number>(simd: S, op: &Op, task: Task<'_>) {
    let (first, step) = match op {
        Op::Fill { value, .. } => (value.get() as i64, 0),
        _ => (task.tile.columns.start as i64, 1),
    };
    let places = 0..task.tile.elements();
    task.set(simd, places.map(|place| Y::from_integer(first + place as i64 * step)));
}

#[simd]
fn select<S: Isa, Y: Number>(simd: S, _op: &Op, mut task: Task<'_>) {
    let conditions: &[u8] = task.input(simd, 0);
    let a: &[Y] = task.input(simd, 1);
    let b: &[Y] = task.input(simd, 2);
    let choices = conditions.iter().zip(a.iter().zip(b));
    task.set(
        simd,
        choices.map(|(&condition, (&a, &b))| select_unpredictable(condition != 0, a, b)),
    );
}

#[simd]
fn binary<S: Isa, T: Number + Ord>(simd: S, op: &Op, mut task: Task<'_>) {
    let a: &[T] = task.input(simd, 0);
    let b = task.tile.of(task.frame.input(1));
    if b.has_constant_rows() && b.width() >= LONG_ROW {
        for (row, a) in a.chunks(b.width()).enumerate() {
            let b = T::from_integer(b.integer(row, 0));
            combine(simd, op, task.row(row), a.iter().map(|&a| (a, b)));
        }
    } else {
        let b: &[T] = task.input(simd, 1);
        combine(simd, op, task, a.iter().zip(b).map(|(&a, &b)| (a, b)));
    }
}

fn divide<S: Isa, T: Number>(simd: S, op: &Op, mut task: Task<'_>) {
    let a: &[T] = task.input(simd, 0);
    let b: &[T] = task.input(simd, 1);
    let wants_quotient = *op == Op::Math(MathOp::FloorDiv);
    let results = a.iter().zip(b).map(|(a, b)| {
        let a = a.to_i64();
        let b = b.to_i64();
        let (mut quotient, mut rest) =
            if b == 0 { (0, 0) } else { (a.wrapping_div(b), a.wrapping_rem(b)) };
        // Rust rounds towards zero.
        if rest != 0 && (rest < 0) != (b < 0) {
            quotient -= 1;
            rest += b;
        }
        T::from_integer(if wants_quotient { quotient } else { rest })
    });
    task.set(simd, results);
}

#[inline(always)]
fn combine<S: Isa, T: Number + Ord>(
    simd: S,
    op: &Op,
    task: Task<'_>,
    pairs: impl Iterator<Item = (T, T)>,
) {
    macro_rules! wrapping {
        ($method:ident) => {
            task.set(simd, pairs.map(|(a, b)| T::from_integer(a.to_i64().$method(b.to_i64()))))
        };
    }
    match op {
        Op::Binary(BinaryOp::Add) => wrapping!(wrapping_add),
        Op::Binary(BinaryOp::Sub) => wrapping!(wrapping_sub),
        Op::Binary(BinaryOp::Mul) => wrapping!(wrapping_mul),
        Op::Binary(BinaryOp::Max) => task.set(simd, pairs.map(|(a, b)| a.max(b))),
        Op::Binary(BinaryOp::Min) => task.set(simd, pairs.map(|(a, b)| a.min(b))),
        Op::Binary(BinaryOp::Equal) => task.set(simd, pairs.map(|(a, b)| u8::from(a == b))),
        Op::Binary(BinaryOp::Less) => task.set(simd, pairs.map(|(a, b)| u8::from(a < b))),
        Op::Binary(BinaryOp::LessEqual) => task.set(simd, pairs.map(|(a, b)| u8::from(a <= b))),
        _ => unreachable!("`formula` declines {op:?}"),
    }
}
