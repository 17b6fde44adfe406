//! Layer and RMS norms.

use super::reduce::{MAX_ROW_THREADS, threads_for};
use crate::decline::{Planning, Stop};
use crate::layout::{Columns, walk};
use crate::modules::Module;
use crate::parameters::NormCall;
use crate::sequence::{Grid, Planner};

/// The chunks that each thread holds, in the narrow kernels and in the others.
const NARROW_CHUNKS: usize = 2;
const WIDE_CHUNKS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum NormKind {
    Layer,
    Rms,
}

pub(super) fn norm(planner: &mut Planner<'_>, eps: f64, kind: NormKind) -> Planning {
    let is_centred = kind == NormKind::Layer;
    let y = planner.output(0)?;
    let sum = planner.optional_output(1)?;
    let inputs = (0..5).map(|slot| planner.optional(slot)).collect::<Planning<Vec<_>>>()?;
    let [x, gamma, beta, bias, residual] = std::array::from_fn(|slot| inputs[slot].as_ref());
    let views = [x, gamma, beta, bias, residual, Some(&y), sum.as_ref()];
    let (space, operands) = walk(&y.shape(), Columns::Kept, views);

    let width = space.width as usize;
    let is_aligned = space.rank <= 1 && space.is_aligned(&operands);
    let element = y.element.float_name();
    let choices = [NARROW_CHUNKS, WIDE_CHUNKS].map(|chunks| threads_for(width, chunks));
    let (name, threads) = match choices {
        [threads, _] if is_aligned && threads <= MAX_ROW_THREADS => {
            (format!("norm_{element}_narrow"), threads)
        }
        [_, threads] if threads > MAX_ROW_THREADS => {
            return Err(Stop::Declined("a row of over 16,384 values does not fit in registers"));
        }
        [_, threads] if is_aligned => (format!("norm_{element}_wide"), threads),
        [_, threads] => ("norm_any".to_owned(), threads),
    };
    let grid = Grid::exact(space.rows as usize, threads)?;
    planner.launch((Module::NORM, &name), grid, move |at| {
        let [x, gamma, beta, bias, residual, y, sum] = operands.map(|operand| operand.at(at));
        NormCall { space, x, gamma, beta, bias, residual, y, sum, eps: eps as f32, is_centred }
    })
}
