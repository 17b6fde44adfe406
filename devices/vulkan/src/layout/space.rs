//! The rows and columns that one dispatch covers, with all its operands.

use bytemuck::Zeroable;

use super::{Declined, Slot, VulkanView};
use crate::parameters::Parameters;

#[derive(Clone)]
pub(crate) struct Space {
    /// The outer axes, and then the columns.
    shape: Vec<usize>,
    /// In the shader's order. Each has a stride for every axis of the space.
    operands: Vec<Option<VulkanView>>,
}

impl Space {
    /// An operand with fewer axes is matched to the last ones.
    pub(crate) fn new(shape: &[usize], operands: &[Option<&VulkanView>]) -> Self {
        let widened = |view: &VulkanView| {
            let mut view = view.clone();
            view.strides.splice(..0, vec![0; shape.len() - view.strides.len()]);
            view.shape = shape.to_vec();
            view
        };
        Self {
            shape: shape.to_vec(),
            operands: operands.iter().map(|view| view.map(widened)).collect(),
        }
    }

    pub(crate) fn outer_shape(&self) -> &[usize] {
        &self.shape[..self.last_axis()]
    }

    pub(crate) fn row_count(&self) -> usize {
        self.outer_shape().iter().product()
    }

    pub(crate) fn width(&self) -> usize {
        self.shape[self.last_axis()]
    }

    fn last_axis(&self) -> usize {
        self.shape.len() - 1
    }

    fn views(&mut self) -> impl Iterator<Item = &mut VulkanView> {
        self.operands.iter_mut().flatten()
    }

    /// With as few outer axes as will do, since each costs a thread a division. The order of the
    /// elements stays.
    pub(crate) fn with_rows_merged(mut self) -> Self {
        for axis in (1..self.last_axis()).rev() {
            self.merge_with_previous(axis);
        }
        self
    }

    /// Likewise, and with rows as long as they can be.
    pub(crate) fn merged(self) -> Self {
        let mut space = self.with_rows_merged();
        if space.last_axis() > 0 && !space.views().any(|view| view.has_fixed_columns()) {
            space.merge_with_previous(space.last_axis());
        }
        space
    }

    /// Makes one axis of the two, if every operand steps through them evenly.
    fn merge_with_previous(&mut self, axis: usize) {
        let previous = axis - 1;
        let size = self.shape[axis];
        let is_even = |view: &mut VulkanView| view.strides[previous] == view.strides[axis] * size;
        if size == 1 {
            self.remove_axis(axis);
        } else if self.shape[previous] == 1 || self.views().all(is_even) {
            self.shape[axis] *= self.shape[previous];
            self.remove_axis(previous);
        }
    }

    fn remove_axis(&mut self, axis: usize) {
        self.shape.remove(axis);
        for view in self.views() {
            view.shape.remove(axis);
            view.strides.remove(axis);
        }
    }

    /// Makes the columns an outer axis if `operand` changes along them, so that it has one value
    /// for each row.
    pub(crate) fn with_one_per_row(mut self, operand: usize) -> Result<Self, Declined> {
        if self.operands[operand].as_ref().is_some_and(|view| view.column_stride() != 0) {
            let end = self.shape.len();
            self.shape.push(1);
            for view in self.views() {
                *view = view.clone().unsqueezed([end])?;
            }
        }
        Ok(self)
    }

    /// Hands the last outer axis to the shader as the rows of a matrix, if `shared` is the same all
    /// along it, and gives its size. Otherwise the matrix has one row.
    pub(crate) fn take_matrix_rows(&mut self, shared: usize) -> usize {
        let axis = self.last_axis() - 1;
        if self.operands[shared].as_ref().is_some_and(|view| view.strides[axis] != 0) {
            return 1;
        }
        for (_, view) in
            self.operands.iter_mut().enumerate().filter(|&(number, _)| number != shared)
        {
            view.iter_mut().for_each(|view| view.row_stride = view.strides[axis]);
        }
        let rows = self.shape[axis];
        self.remove_axis(axis);
        rows
    }

    /// Transposes the view of a column-major matrix, and returns whether it did.
    pub(crate) fn make_columns_contiguous(&mut self, operand: usize) -> bool {
        let last = self.last_axis();
        let is_transposed =
            |view: &&mut VulkanView| view.row_stride == 1 && view.column_stride() > 1;
        let view = self.operands[operand].as_mut().filter(is_transposed);
        view.map(|view| std::mem::swap(&mut view.row_stride, &mut view.strides[last])).is_some()
    }

    pub(crate) fn operand_mut(&mut self, operand: usize) -> &mut Option<VulkanView> {
        &mut self.operands[operand]
    }

    pub(crate) fn slots(&self) -> Vec<Option<Slot>> {
        self.operands.iter().map(|view| Some(view.as_ref()?.slot)).collect()
    }

    /// Without the addresses of the slots.
    pub(crate) fn parameters(&self, options: &[u32]) -> Parameters {
        let mut parameters = Parameters::zeroed();
        for (field, view) in parameters.operands.iter_mut().zip(&self.operands) {
            *field = view.as_ref().map_or(*field, VulkanView::operand);
        }
        for (field, &size) in parameters.outer_sizes.iter_mut().zip(&self.shape) {
            *field = size as u32;
        }
        parameters.outer_rank = self.last_axis() as u32;
        parameters.row_count = self.row_count() as u32;
        parameters.width = self.width() as u32;
        parameters.options[..options.len()].copy_from_slice(options);
        parameters
    }
}
