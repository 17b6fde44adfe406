//! Convolution, on the cube unit.

use tensorhal_hal::Sweep;

use super::Operands;
use super::cube::cube_math_type;
use crate::arguments::{Integers, Nchw};
use crate::operators::Convolution;
use crate::sequence::Planner;
use crate::status::Reason;
use crate::view::AscendView;

const MAX_SIZE: usize = 1_000_000;
const MAX_PADDING: usize = 255;
const MAX_GROUPS: usize = 65_535;
/// The cube unit takes this many filters at once, and this many bytes of each one's channels.
const BLOCK_FILTERS: usize = 16;
const BLOCK_BYTES: usize = 32;

pub(super) fn convolution(
    planner: &mut Planner,
    operands: Operands<'_>,
    sweeps: [Sweep; 2],
    groups: usize,
) -> Result<AscendView, Reason> {
    let x = operands.input(0)?;
    let weight = operands.input(1)?;
    let bias = operands.optional(2)?;
    check_limits([x, weight], sweeps, groups)?;
    check_groups_stay_apart(weight, groups)?;
    let per_axis = |option: fn(Sweep) -> usize| Integers(sweeps.map(option).into());
    Ok(planner.compute(x.dtype, &operands.output(0)?.shape, |output| Convolution {
        input: Nchw(x),
        weight: Nchw(weight),
        bias,
        stride: per_axis(|sweep| sweep.stride),
        padding: per_axis(|sweep| sweep.padding),
        dilation: per_axis(|sweep| sweep.dilation),
        transposed: false,
        output_padding: per_axis(|_| 0),
        groups: groups as i64,
        output: Nchw(output),
        cube_math_type: cube_math_type(operands, x),
    }))
}

fn check_limits(
    [x, weight]: [AscendView; 2],
    sweeps: [Sweep; 2],
    groups: usize,
) -> Result<(), Reason> {
    let steps = sweeps.map(|sweep| sweep.stride.max(sweep.dilation));
    let reason = if sweeps.iter().any(|sweep| sweep.padding > MAX_PADDING) {
        "CANN's convolution pads by 255 at most; call pad first"
    } else if x.shape.iter().chain(&*weight.shape).chain(&steps).any(|&size| size > MAX_SIZE) {
        "CANN's convolution takes no axis, stride or dilation above a million; convolve in pieces"
    } else if groups > MAX_GROUPS {
        "CANN's convolution takes 65,535 groups at most; convolve in pieces"
    } else {
        return Ok(());
    };
    Err(reason.into())
}

/// CANN joins groups that do not fill whole blocks into one product, with zeros between them. Zero
/// times an infinity or a NaN in one group would spoil the others.
fn check_groups_stay_apart(weight: AscendView, groups: usize) -> Result<(), Reason> {
    let [filters, channels] = weight.sizes();
    let block_channels = BLOCK_BYTES / weight.dtype.bytes();
    let fills_blocks =
        channels.is_multiple_of(block_channels) && (filters / groups).is_multiple_of(BLOCK_FILTERS);
    if groups == 1 || fills_blocks {
        return Ok(());
    }
    Err(format!(
        "CANN's convolution keeps groups apart only if each has a multiple of {block_channels} \
         input channels and of {BLOCK_FILTERS} output channels"
    )
    .into())
}
