//! Tensors of `f64` for the references, and broadcasting between them.

use crate::Array;

/// Row-major values.
#[derive(Clone)]
pub(crate) struct Values {
    pub(crate) shape: Vec<usize>,
    pub(crate) data: Vec<f64>,
}

impl Values {
    pub(crate) fn of(array: &Array) -> Self {
        Self { shape: array.shape().to_vec(), data: array.to_vec() }
    }

    pub(crate) fn from_fn(shape: Vec<usize>, value: impl FnMut(usize) -> f64) -> Self {
        Self { data: (0..shape.iter().product()).map(value).collect(), shape }
    }

    /// The same shape, with each value made from its row-major index and its old value.
    pub(crate) fn map(&self, value: impl Fn(usize, f64) -> f64) -> Self {
        Self::from_fn(self.shape.clone(), |index| value(index, self.data[index]))
    }

    pub(crate) fn width(&self) -> usize {
        self.shape[self.shape.len() - 1]
    }

    /// The position and size of `axis`, and the elements in one slice across the axes after it.
    pub(crate) fn split_at_axis(&self, axis: isize) -> (usize, usize, usize) {
        let axis = axis.rem_euclid(self.shape.len() as isize) as usize;
        (axis, self.shape[axis], self.shape[axis + 1..].iter().product())
    }

    pub(crate) fn row(&self, row: usize) -> &[f64] {
        &self.data[row * self.width()..][..self.width()]
    }

    pub(crate) fn add_to_row(&mut self, row: usize, factor: f64, terms: &[f64]) {
        let start = row * self.width();
        self.data[start..].iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
    }

    /// The sum over every axis but the last.
    pub(crate) fn sum_of_rows(&self) -> Self {
        let mut sum = Self::from_fn(vec![self.width()], |_| 0.0);
        self.data.chunks(self.width().max(1)).for_each(|row| sum.add_to_row(0, 1.0, row));
        sum
    }

    /// The transpose, with the leading axes flattened into one.
    pub(crate) fn transposed(&self) -> Self {
        let rows = self.shape.iter().rev().skip(1).product();
        let width = self.width();
        Self::from_fn(vec![width, rows], |index| self.data[index % rows * width + index / rows])
    }
}

/// The element of `term` that broadcasts to `index`, or 0 without a term. Its shape must be the
/// trailing axes of the larger one.
pub(crate) fn term_at(term: &Option<Values>, index: usize) -> f64 {
    term.as_ref().map_or(0.0, |term| term.data[index % term.data.len()])
}

/// The position in `shape` that `index` of the larger shape `full` is broadcast from.
pub(crate) fn broadcast_index(mut index: usize, full: &[usize], shape: &[usize]) -> usize {
    let mut position = 0;
    let mut stride = 1;
    for (&size, &own) in full.iter().rev().zip(shape.iter().rev()) {
        position += index % size % own * stride;
        index /= size;
        stride *= own;
    }
    position
}

pub(crate) fn broadcast_shape(a: &[usize], b: &[usize]) -> Vec<usize> {
    let size = |shape: &[usize], from_end| {
        shape.iter().rev().nth(from_end).copied().filter(|&size| size != 1)
    };
    (0..a.len().max(b.len()))
        .rev()
        .map(|axis| size(a, axis).or(size(b, axis)).unwrap_or(1))
        .collect()
}

/// Applies `function` to inputs that broadcast together.
pub(crate) fn broadcasting<const N: usize>(
    inputs: [Values; N],
    function: impl Fn([f64; N]) -> f64,
) -> Values {
    let shape =
        inputs.iter().fold(Vec::new(), |shape, input| broadcast_shape(&shape, &input.shape));
    Values::from_fn(shape.clone(), |index| {
        function(
            inputs.each_ref().map(|input| input.data[broadcast_index(index, &shape, &input.shape)]),
        )
    })
}
