//! Cuts a batch of matrices into disjoint tiles, which become the tasks of a kernel.

use std::ops::Range;

use super::{Layout, Matrix, Operand};

/// The elements of a tile. A few of them, staged, fit in the L1 cache together.
const TILE_ELEMENTS: usize = 2048;
/// The rows of a tile whose rows are not dense, so that whole cache lines are used.
const SQUARE_HEIGHT: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tiling {
    matrices: usize,
    rows: usize,
    columns: usize,
    height: usize,
    width: usize,
    are_interleaved: bool,
    runs_down: bool,
}

pub(crate) struct Tile {
    pub(crate) matrix: usize,
    pub(crate) rows: Range<usize>,
    pub(crate) columns: Range<usize>,
}

impl Tiling {
    pub(crate) fn new(layout: &Layout, height: usize, width: usize) -> Self {
        let matrices = layout.matrices();
        let rows = layout.rows().size;
        let columns = layout.columns().size;
        Self {
            matrices,
            rows,
            columns,
            height: height.clamp(1, rows),
            width: width.clamp(1, columns),
            are_interleaved: false,
            runs_down: false,
        }
    }

    /// Numbers the tiles by matrix first if `layout`'s matrices are interleaved, so that a cache
    /// line is used by one thread, and at one time.
    pub(crate) fn in_the_order_of(self, layout: &Layout) -> Self {
        Self { are_interleaved: layout.has_interleaved_matrices(), ..self }
    }

    /// Small tiles of layouts that have one shape.
    pub(crate) fn of_elements(layouts: &[Layout]) -> Self {
        let is_streamed =
            |layout: &Layout| layout.columns().is_dense() || layout.columns().stride == 0;
        let rows = layouts[0].rows().size;
        let min_height = if layouts.iter().all(is_streamed) { 1 } else { SQUARE_HEIGHT.min(rows) };
        let width = (TILE_ELEMENTS / min_height.next_power_of_two()).min(layouts[0].columns().size);
        // Packing a weight reads columns and writes panels, and both lie in memory from top to
        // bottom.
        let runs_down = layouts.iter().any(Layout::is_column_major)
            && layouts.iter().all(|layout| layout.is_column_major() || layout.columns().is_cut());
        Self { runs_down, ..Self::new(&layouts[0], TILE_ELEMENTS / width, width) }
    }

    /// Tiles of whole rows.
    pub(crate) fn of_lines(layout: &Layout) -> Self {
        let columns = layout.columns();
        let elements =
            if columns.is_dense() { TILE_ELEMENTS } else { SQUARE_HEIGHT * TILE_ELEMENTS };
        Self::new(layout, (elements / columns.size).min(4 * SQUARE_HEIGHT), columns.size)
    }

    pub(crate) fn height(&self) -> usize {
        self.height
    }

    pub(crate) fn width(&self) -> usize {
        self.width
    }

    pub(crate) fn elements(&self) -> usize {
        self.matrices * self.rows * self.columns
    }

    pub(crate) fn count(&self) -> usize {
        self.matrices * self.rows.div_ceil(self.height) * self.columns.div_ceil(self.width)
    }

    /// Tiles are numbered across and then down, or else the other way, and then, unless they are
    /// interleaved, by matrix.
    #[inline]
    pub(crate) fn tile(&self, number: usize) -> Tile {
        let across = self.columns.div_ceil(self.width);
        let down = self.rows.div_ceil(self.height);
        let (matrix, place) = match self.are_interleaved {
            true => (number % self.matrices, number / self.matrices),
            false => (number / (across * down), number % (across * down)),
        };
        let (row, column) = match self.runs_down {
            true => (place % down * self.height, place / down * self.width),
            false => (place / across * self.height, place % across * self.width),
        };
        Tile {
            matrix,
            rows: row..self.rows.min(row + self.height),
            columns: column..self.columns.min(column + self.width),
        }
    }

    /// Splits a tile's staged `values` into runs that are consecutive in row-major order, and gives
    /// each with the index of its first element.
    pub(crate) fn runs<'a, T>(
        &self,
        tile: &Tile,
        values: &'a mut [T],
    ) -> impl Iterator<Item = (usize, &'a mut [T])> {
        let first = (tile.matrix * self.rows + tile.rows.start) * self.columns + tile.columns.start;
        let length =
            if tile.columns.len() == self.columns { values.len() } else { tile.columns.len() };
        (first..).step_by(self.columns).zip(values.chunks_mut(length))
    }
}

impl Tile {
    pub(crate) fn elements(&self) -> usize {
        self.rows.len() * self.columns.len()
    }

    #[inline]
    pub(crate) fn of<'a>(&self, operand: Operand<'a>) -> Matrix<'a> {
        operand.matrix(self.matrix).block(self.rows.clone(), self.columns.clone())
    }
}
