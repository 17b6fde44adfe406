//! Memory formats: how a tensor's logical elements are laid out.

use crate::DType;

crate::named_enum! {
    /// The arrangement of a tensor in memory. Shapes are logical in every format.
    "format" pub enum Format {
        /// A stride for each axis. Only this format has views.
        Nd = "nd" since FIRST,
        /// Ascend's FRACTAL_NZ. A matrix is cut into column strips 32 bytes wide, and its rows are
        /// padded to a multiple of 16. With `W` elements across a strip and `R` padded rows,
        /// element `(row, column)` is at `(column / W * R + row) * W + column % W`. All padding is
        /// zero. A tensor of higher rank is a sequence of such matrices.
        ///
        /// In Rust, [`NzLayout`] gives these sizes.
        Nz = "nz" since FIRST,
        /// A device's private layout for a weight, which only that device can read.
        ///
        /// In Rust, a [`Packing`] identifies it.
        Packed = "packed" since FIRST,
    }
    unlisted {
        /// A weight `[N, K]` as rows of blocks, one after another, as a GGUF file holds it.
        ///
        /// In Rust, it is left out of [`ALL`](Self::ALL), since it also takes a
        /// [`Quantization`](crate::Quantization).
        Quantized = "quantized" since QUANTIZED_WEIGHTS,
    }
}

/// The storage of one matrix in [`Format::Nz`]: `[strips, padded_rows / 16, 16, strip_width]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NzLayout {
    strips: usize,
    padded_rows: usize,
    strip_width: usize,
}

impl NzLayout {
    /// The rows in one fractal.
    pub const FRACTAL_ROWS: usize = 16;
    const STRIP_BITS: usize = 256;

    /// `None` if the padded matrix has more elements than a `usize` can count.
    pub(crate) fn new(dtype: DType, rows: usize, columns: usize) -> Option<Self> {
        let strip_width = Self::STRIP_BITS / dtype.bits();
        let strips = columns.div_ceil(strip_width);
        let padded_rows = rows.checked_next_multiple_of(Self::FRACTAL_ROWS)?;
        padded_rows.checked_mul(strip_width)?.checked_mul(strips)?;
        Some(Self { strips, padded_rows, strip_width })
    }

    /// The number of column strips.
    pub fn strips(self) -> usize {
        self.strips
    }

    /// The number of rows, padding included.
    pub fn padded_rows(self) -> usize {
        self.padded_rows
    }

    /// The elements in one row of a strip, which CANN calls C0.
    pub fn strip_width(self) -> usize {
        self.strip_width
    }

    /// The elements that one matrix takes, padding included.
    pub fn matrix_elements(self) -> usize {
        self.padded_rows * self.strip_width * self.strips
    }
}

/// A device's private layout for one weight. Only that device can read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    id: u32,
    bytes: usize,
}

impl Packing {
    /// A layout that the device knows as `id`, in which the weight takes `bytes`.
    pub fn new(id: u32, bytes: usize) -> Self {
        Self { id, bytes }
    }

    /// The device's own number for the layout.
    pub fn id(self) -> u32 {
        self.id
    }

    /// The size of the packed weight.
    pub fn bytes(self) -> usize {
        self.bytes
    }
}
