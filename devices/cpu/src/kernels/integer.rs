//! Element-wise operations that read or write integers, which `f32` lanes cannot hold exactly.

use tensorhal_hal::{BinaryOp, DType, Op, OpDesc};

use super::elementwise::tiled_layouts;
use super::{Prepared, unknown};
use crate::layout::Tile;
use crate::plan::scratch::{carve, room_for};
use crate::plan::{Frame, Plan};
use crate::simd::Isa;

/// From an element's row-major index and its inputs.
type Formula = Box<dyn Fn(usize, [i64; 3]) -> i64 + Send + Sync>;

pub(super) fn prepare<S: Isa>(simd: S, desc: &OpDesc) -> Prepared {
    let formula = formula(desc.op(), desc.outputs()[0].dtype())?;
    let (layouts, tiling) = tiled_layouts(desc, None);
    let length = tiling.height() * tiling.width();
    let lengths = [2 * length, 2 * length, 2 * length, 2 * length, length];

    let run_tile = move |frame: &Frame<'_>, scratch: &mut [f32], tile: Tile| {
        let [integers @ .., floats] = carve(scratch, lengths);
        let (count, pitch) = (tile.elements(), tile.columns.len());
        let [mut inputs @ .., y] =
            integers.map(|buffer| &mut bytemuck::cast_slice_mut::<_, i64>(buffer)[..count]);
        for (slot, staged) in inputs.iter_mut().enumerate() {
            match frame.optional_input(slot).map(|input| tile.of(input)) {
                Some(input) if input.dtype().is_float() => {
                    input.read(simd, floats, pitch);
                    staged
                        .iter_mut()
                        .zip(&*floats)
                        .for_each(|(integer, &float)| *integer = float as i64);
                }
                Some(input) => input.read_integers(staged),
                None => {}
            }
        }
        let mut at = 0;
        for (first, run) in tiling.runs(&tile, y) {
            for (index, y) in (first..).zip(run) {
                *y = formula(index, [inputs[0][at], inputs[1][at], inputs[2][at]]);
                at += 1;
            }
        }
        let output = tile.of(frame.output());
        // SAFETY: Tiles are disjoint.
        unsafe {
            if output.dtype().is_float() {
                floats.iter_mut().zip(&*y).for_each(|(float, &integer)| *float = integer as f32);
                output.write(simd, floats, pitch);
            } else {
                output.write_integers(y);
            }
        }
    };
    Ok(Plan {
        layouts,
        tasks: tiling.count(),
        work: tiling.elements().saturating_mul(8),
        scratch: room_for(lengths),
        body: Box::new(move |frame, scratch, tasks| {
            tasks.for_each(|task| run_tile(frame, scratch, tiling.tile(task)))
        }),
    })
}

fn formula(op: &Op, output: DType) -> Result<Formula, String> {
    Ok(match *op {
        Op::Copy if output == DType::I32 => {
            Box::new(|_, [x, ..]| x.clamp(i32::MIN.into(), i32::MAX.into()))
        }
        Op::Copy => Box::new(|_, [x, ..]| x),
        Op::Fill { value, .. } => Box::new(move |_, _| value.get() as i64),
        Op::Arange => Box::new(|index, _| index as i64),
        Op::Select => Box::new(|_, [condition, a, b]| if condition != 0 { a } else { b }),
        Op::Binary(BinaryOp::Add) => Box::new(|_, [a, b, _]| a.wrapping_add(b)),
        Op::Binary(BinaryOp::Sub) => Box::new(|_, [a, b, _]| a.wrapping_sub(b)),
        Op::Binary(BinaryOp::Mul) => Box::new(|_, [a, b, _]| a.wrapping_mul(b)),
        Op::Binary(BinaryOp::Max) => Box::new(|_, [a, b, _]| a.max(b)),
        Op::Binary(BinaryOp::Min) => Box::new(|_, [a, b, _]| a.min(b)),
        Op::Binary(BinaryOp::Equal) => Box::new(|_, [a, b, _]| i64::from(a == b)),
        Op::Binary(BinaryOp::Less) => Box::new(|_, [a, b, _]| i64::from(a < b)),
        Op::Binary(BinaryOp::LessEqual) => Box::new(|_, [a, b, _]| i64::from(a <= b)),
        op => return Err(unknown(op)),
    })
}
