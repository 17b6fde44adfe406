//! A convolution as its filters times its patches (im2col), which one launch prepares.
//!
//! cuBLASLt adds a bias only along the positions. So ours is one more tap, on a row of ones, and
//! the product writes the result itself, rounded once.

use std::iter::once;

use tensorhal_hal::TensorDesc;

use super::{Problem, with_flat_planes};
use crate::decline::{Planning, Stop};
use crate::kernels::matmul::multiply;
use crate::layout::{Axis, Columns, CudaView, walk};
use crate::modules::Module;
use crate::parameters::{CHUNK, Divisor, Space, UnfoldCall};
use crate::sequence::{Grid, Planner};

/// The decomposition takes larger ones a band at a time.
const MAX_PATCH_BYTES: usize = 512 << 20;

impl Problem {
    pub(super) fn plan_as_product(&self, planner: &mut Planner<'_>) -> Planning {
        let [filters, patches] = match (self.plain_filters(), self.plain_patches()) {
            (Some(filters), Some(patches)) => [filters, patches],
            (filters, _) => self.unfold(planner, filters)?,
        };
        multiply(planner, filters, patches, self.by_group(&self.y))
    }

    /// `[B, G · n, ..]` as `[B, G, n, ..]`.
    fn by_group(&self, view: &CudaView) -> CudaView {
        let all = view.axes[1];
        let size = view.axes[1].size / self.groups;
        let groups = Axis { size: self.groups, stride: size * all.stride };
        view.with_axes([view.axes[0], groups, Axis { size, ..all }, view.axes[2]])
    }

    /// cuBLASLt has one stride between matrices, which cannot go through the groups again for each
    /// image. So where there are several of both, each image gets a copy of the filters.
    fn filter_copies(&self) -> usize {
        if self.groups > 1 { self.y.axes[0].size } else { 1 }
    }

    /// The weight as matrices, if it suits tensor cores as it is.
    fn plain_filters(&self) -> Option<CudaView> {
        let Self { weight, depth, .. } = self;
        let (space, [rows]) = walk(&weight.shape(), Columns::Any, [Some(weight)]);
        let is_plain = space.rank == 0 && rows.is_plain_vector() && depth.is_multiple_of(CHUNK);
        let axes = [(1, 0), (weight.axes[0].size, *depth), (*depth, 1)];
        (is_plain && self.bias.is_none() && self.filter_copies() == 1).then(|| {
            self.by_group(&weight.with_axes(axes.map(|(size, stride)| Axis { size, stride })))
        })
    }

    /// The input as matrices, if each patch is one point of it.
    fn plain_patches(&self) -> Option<CudaView> {
        let is_pointwise =
            self.axes.iter().all(|axis| (axis.taps.value, axis.stride, axis.padding) == (1, 1, 0));
        let x = with_flat_planes(&self.x).filter(|_| is_pointwise)?;
        let channels = x.axes[1];
        let plane = x.axes[2];
        let is_stack = self.groups == 1 && plane.stride == 1 && channels.stride >= plane.size;
        is_stack.then(|| self.by_group(&x))
    }

    /// The filters and the patches. Their rows are padded to whole chunks, which cuBLASLt's fastest
    /// kernels need.
    fn unfold(
        &self,
        planner: &mut Planner<'_>,
        plain_filters: Option<CudaView>,
    ) -> Planning<[CudaView; 2]> {
        let [batch, all_filters, positions] = self.y.sizes();
        let padded_depth = (self.depth + usize::from(self.bias.is_some())).next_multiple_of(CHUNK);
        let patch_shape = [batch, self.groups * padded_depth, positions.next_multiple_of(CHUNK)];
        let bytes = patch_shape.into_iter().fold(self.y.element.bytes(), usize::saturating_mul);
        if bytes > MAX_PATCH_BYTES {
            return Err(Stop::Declined("its patches would take over 512 MiB"));
        }
        let dtype = planner.desc.outputs()[0].dtype();
        let mut matrices =
            |shape: [usize; 3]| planner.scratch_view(&TensorDesc::contiguous(dtype, &shape)?);
        let patches = matrices(patch_shape)?;
        let (filters, filter_rows) = match plain_filters {
            Some(filters) => (filters, 0),
            None => {
                let copies = self.filter_copies();
                (
                    self.by_group(&matrices([copies, all_filters, padded_depth])?),
                    copies * all_filters,
                )
            }
        };

        let patch_space = Space::new(once(batch * patch_shape[1]), patch_shape[2]);
        let filter_space = Space::new(once(filter_rows), padded_depth);
        let larger = std::cmp::max_by_key(patch_space, filter_space, Space::chunks);
        let convolution = self.for_kernel();
        let depth = self.depth as i32;
        let [padded_depth, all_filters] = [padded_depth, all_filters].map(Divisor::new);
        let slots = [patches.slot, filters.slot];
        planner.launch((Module::CONVOLUTION, "unfold"), Grid::over(larger), move |at| {
            UnfoldCall {
                convolution: convolution(at),
                patch_space,
                patches: at.of(slots[0]),
                filter_space,
                filters: at.of(slots[1]),
                padded_depth,
                all_filters,
                depth,
            }
        })?;
        Ok([filters, self.by_group(&patches).columns(0, positions)?])
    }
}
