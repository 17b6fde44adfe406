//! Convolutions: a direct kernel where a group has few filters, and otherwise a matrix product.

mod product;

use tensorhal_hal::slots::convolution::{BIAS, WEIGHT, X, Y};
use tensorhal_hal::{Sweep, TensorDesc};

use super::copy::copy_view;
use crate::decline::{Planning, Stop};
use crate::layout::{Addresses, Axis, CudaView, OperandLayout, merged};
use crate::modules::Module;
use crate::parameters::{Convolution, DirectConvolutionCall, Divisor, SweptAxis};
use crate::sequence::{Grid, Planner};

/// Coordinates, channels and offsets in a plane or the weight are 32-bit in the kernels.
const MAX_EXTENT: usize = 1 << 30;
/// The positions that one thread takes, as in `convolution.cu`.
const DIRECT_POSITIONS: usize = 4;
/// The filters that share a thread's loads in `convolve_four_filters`.
const FILTERS_PER_THREAD: usize = 4;
/// With no more filters in each of several groups, a product would leave most of its tiles empty.
const FEW_GROUP_FILTERS: usize = 16;
/// One thread sums all the taps of a result, so more than this are left to a product.
const MAX_DIRECT_DEPTH: usize = 2048;

struct Problem {
    x: CudaView,
    weight: CudaView,
    bias: Option<CudaView>,
    /// `[B, O, Ho · Wo]`
    y: CudaView,
    axes: [SweptAxis; 2],
    groups: usize,
    group_filters: usize,
    /// The taps of a filter, over all its channels.
    depth: usize,
}

pub(super) fn convolution(
    planner: &mut Planner<'_>,
    sweeps: [Sweep; 2],
    groups: usize,
) -> Planning {
    let x = planner.input(X)?;
    let weight = planner.input(WEIGHT)?;
    let y = planner.output(Y)?;
    let [_, channels, height, width] = x.sizes();
    let [_, _, rows, columns] = y.sizes();
    let [filters, group_channels, taps_down, taps_across] = weight.sizes();
    let depth = group_channels * taps_down * taps_across;
    let padded = [height + 2 * sweeps[0].padding, width + 2 * sweeps[1].padding];
    if padded
        .into_iter()
        .chain([channels, filters, depth, rows * columns])
        .any(|it| it > MAX_EXTENT)
    {
        return Err(Stop::Declined("it has over 2³⁰ positions, channels or taps"));
    }
    let problem = Problem {
        y: with_flat_planes(&y).ok_or(Stop::Declined("its result's rows are not evenly spaced"))?,
        weight: weight.without_strips()?,
        bias: planner.optional(BIAS)?,
        x: with_plain_rows(planner, x)?,
        axes: [
            SweptAxis::new(sweeps[0], height, taps_down, rows),
            SweptAxis::new(sweeps[1], width, taps_across, columns),
        ],
        groups,
        group_filters: filters / groups,
        depth,
    };
    let span = |axes: &[Axis]| axes.iter().map(|axis| (axis.size - 1) * axis.stride).sum::<usize>();
    if span(&problem.x.axes[2..]).max(span(&problem.weight.axes)) > MAX_EXTENT {
        return Err(Stop::Declined("its weight or a plane of its input spans over 2³⁰ elements"));
    }
    let max_filters = if groups > 1 { FEW_GROUP_FILTERS } else { FILTERS_PER_THREAD };
    match problem.group_filters <= max_filters && depth <= MAX_DIRECT_DEPTH {
        true => problem.plan_directly(planner),
        false => problem.plan_as_product(planner),
    }
}

/// `view` with its last two axes as one, if they can be.
fn with_flat_planes(view: &CudaView) -> Option<CudaView> {
    let plane = view.axes[2..].iter().map(|axis| Axis { size: axis.size, stride: [axis.stride] });
    let plane = match merged(plane)[..] {
        [] => Axis { size: 1, stride: 1 },
        [Axis { size, stride: [stride] }] => Axis { size, stride },
        _ => return None,
    };
    Some(view.with_axes([view.axes[0], view.axes[1], plane]))
}

/// Every tap reads along the rows. So an input whose rows are not contiguous, as with its channels
/// last, is copied once.
fn with_plain_rows(planner: &mut Planner<'_>, x: CudaView) -> Planning<CudaView> {
    if x.stride(3, 4) <= 1 && !x.has_strips() {
        return Ok(x);
    }
    let dtype = planner.desc.outputs()[Y].dtype();
    let plain = planner.scratch_view(&TensorDesc::contiguous(dtype, &x.shape())?)?;
    copy_view(planner, &x, &plain).map(|()| plain)
}

impl SweptAxis {
    /// A stride or dilation longer than the padded axis is never applied, so it can be clamped to
    /// fit 32 bits.
    fn new(sweep: Sweep, size: usize, taps: usize, positions: usize) -> Self {
        Self {
            taps: Divisor::new(taps),
            positions: Divisor::new(positions),
            size: size as i32,
            stride: sweep.stride.min(MAX_EXTENT) as i32,
            padding: sweep.padding as i32,
            dilation: sweep.dilation.min(MAX_EXTENT) as i32,
        }
    }
}

impl Problem {
    fn for_kernel(&self) -> impl Fn(&Addresses<'_>) -> Convolution + Send + Sync + use<> {
        let [x, weight] =
            [&self.x, &self.weight].map(|view| OperandLayout::unmerged(Some(view), 4));
        let bias = OperandLayout::unmerged(self.bias.as_ref(), 1);
        let [down, across] = self.axes;
        let groups = Divisor::new(self.groups);
        let group_channels = self.weight.axes[1].size as i32;
        let group_filters = self.group_filters as i32;
        move |at| Convolution {
            x: x.at(at),
            weight: weight.at(at),
            bias: bias.at(at),
            down,
            across,
            groups,
            group_channels,
            group_filters,
        }
    }

    fn plan_directly(&self, planner: &mut Planner<'_>) -> Planning {
        let (name, bundles) = match self.group_filters {
            ..=2 => ("convolve_one_filter", self.group_filters),
            filters => ("convolve_four_filters", filters.div_ceil(FILTERS_PER_THREAD)),
        };
        let [batch, _, positions] = self.y.sizes();
        let slots = positions.div_ceil(DIRECT_POSITIONS);
        let threads = batch * self.groups * bundles * slots;
        let convolution = self.for_kernel();
        let y = OperandLayout::unmerged(Some(&self.y), 3);
        let [slots, bundles] = [slots, bundles].map(Divisor::new);
        planner.launch((Module::CONVOLUTION, name), Grid::of_threads(threads)?, move |at| {
            DirectConvolutionCall {
                convolution: convolution(at),
                y: y.at(at),
                slots,
                bundles,
                threads: threads as i64,
            }
        })
    }
}
