//! Moves a rectangle of any layout to row-major `f32`s and back, a vector at a time.

use half::{bf16, f16};
use tensorhal_hal::DType;

use super::piece::Piece;
use super::{Coding, Matrix};
use crate::simd::*;

/// With fewer rows than this, gathering single elements beats transposing a square.
const ROWS_WORTH_TRANSPOSING: usize = 4;

/// Evaluates `$body` with `$element` naming the type that a matrix is staged as.
macro_rules! with_element {
    ($matrix:expr, |$element:ident| $body:expr) => {
        with_element!($matrix, $element, $body;
            (DType::F32, _) | (DType::I32, Coding::Bits) => f32,
            (DType::F16 | DType::BF16, Coding::Bits) => Bits16,
            (DType::F16, _) => f16,
            (DType::BF16, _) => bf16,
            (DType::Bool, _) => BoolByte)
    };
    ($matrix:expr, $element:ident, $body:expr; $($pattern:pat => $type:ty),+) => {
        match ($matrix.dtype, $matrix.coding) {
            $($pattern => {
                type $element = $type;
                $body
            })+
            (dtype, _) => unreachable!("{dtype} is staged as integers"),
        }
    };
}

/// Evaluates `$body` on a piece, with a specialised copy for a dense piece of NZ's 16 columns. Rows
/// that short are fast only if their width is a compile-time constant.
macro_rules! with_usual_widths {
    ($piece:expr, |$name:ident| $body:expr) => {
        match $piece {
            piece @ Piece { width: 16, column_stride: 1, .. } => {
                let $name = Piece { width: 16, column_stride: 1, ..piece };
                $body
            }
            $name => $body,
        }
    };
}

impl<'a> Matrix<'a> {
    /// Converts the rectangle into rows of `staged` that start `pitch` apart.
    #[inline]
    pub(crate) fn read<S: Isa>(&self, simd: S, staged: &mut [f32], pitch: usize) {
        self.check_capacity(staged.len(), pitch);
        // SAFETY: The capacity was checked, and the element is the stored one.
        with_element!(self, |E| unsafe { self.read_as::<S, E>(simd, staged, pitch) })
    }

    /// The elements in row-major order: in place if possible, or else in `buffer`.
    #[inline]
    pub(crate) fn flat_values<'b, S: Isa>(&self, simd: S, buffer: &'b mut [f32]) -> &'b [f32]
    where
        'a: 'b,
    {
        if self.is_flat_f32() {
            return self.stored(self.width());
        }
        self.read(simd, buffer, self.width());
        &buffer[..self.height() * self.width()]
    }

    /// Has `compute` set the elements in row-major order: in place if possible, or else in
    /// `buffer`.
    ///
    /// # Safety
    ///
    /// Nothing else may be using these elements, `compute` included.
    #[inline]
    pub(crate) unsafe fn write_with<S: Isa>(
        &self,
        simd: S,
        buffer: &mut [f32],
        compute: impl FnOnce(&mut [f32]),
    ) {
        let is_direct = self.is_flat_f32();
        let buffer = &mut buffer[..self.height() * self.width()];
        // SAFETY: The caller promises exclusive use.
        unsafe {
            compute(if is_direct { self.stored_mut() } else { buffer });
            if !is_direct {
                self.write(simd, buffer, self.width());
            }
        }
    }

    /// The reverse of [`read`](Self::read), rounding to the stored type.
    ///
    /// # Safety
    ///
    /// No other thread may be using these elements.
    #[inline]
    pub(crate) unsafe fn write<S: Isa>(&self, simd: S, staged: &[f32], pitch: usize) {
        self.check_capacity(staged.len(), pitch);
        // SAFETY: As in `read`, and the caller promises exclusive use.
        with_element!(self, |E| unsafe { self.write_as::<S, E>(simd, staged, pitch) })
    }

    /// # Safety
    ///
    /// `E` must be as wide as the stored type, and `staged` must hold every row.
    #[simd]
    unsafe fn read_as<S: Isa, E: Element>(&self, simd: S, staged: &mut [f32], pitch: usize) {
        for piece in self.pieces::<E>(pitch) {
            // SAFETY: A piece lies within the operand, and the caller vouches for the rest.
            unsafe {
                let staged = staged.as_mut_ptr().add(piece.staged_at);
                let is_transposed = piece.row_stride == 1 && piece.column_stride > 1;
                if is_transposed && piece.height >= ROWS_WORTH_TRANSPOSING {
                    piece.read_transposing(simd, staged, pitch);
                } else {
                    with_usual_widths!(piece.flattened(pitch), |piece| {
                        piece.read_rows(simd, staged, pitch)
                    });
                }
            }
        }
    }

    /// # Safety
    ///
    /// As for both [`write`](Self::write) and [`read_as`](Self::read_as).
    #[simd]
    unsafe fn write_as<S: Isa, E: Element>(&self, simd: S, staged: &[f32], pitch: usize) {
        for piece in self.pieces::<E>(pitch) {
            // SAFETY: A piece lies within the operand, and the caller vouches for the rest.
            unsafe {
                let staged = staged.as_ptr().add(piece.staged_at);
                with_usual_widths!(piece.flattened(pitch), |piece| {
                    piece.write_rows(simd, staged, pitch)
                });
            }
        }
    }
}

/// Evaluates `$body` for each run of `$count` columns from `$column`. It is written out twice so
/// that `$count` is a constant for whole vectors.
macro_rules! each_column_run {
    ($width:expr, |$column:ident, $count:ident| $body:expr) => {{
        let mut $column = 0;
        while $width - $column >= S::LANES {
            let $count = S::LANES;
            $body;
            $column += S::LANES;
        }
        if $column < $width {
            let $count = $width - $column;
            $body;
        }
    }};
}

impl<E: Element> Piece<E> {
    /// # Safety
    ///
    /// The piece must be readable, and `height` rows of `staged` writable.
    #[inline(always)]
    unsafe fn read_rows<S: Isa>(self, simd: S, staged: *mut f32, pitch: usize) {
        for row in 0..self.height {
            // SAFETY: Every offset is that of an element of the piece or of its copy.
            unsafe {
                let from = self.stored.add(row * self.row_stride);
                let to = staged.add(row * pitch);
                match self.column_stride {
                    1 => each_column_run!(self.width, |column, count| {
                        let values = E::load_some(simd, from.add(column), count);
                        f32::store_some(simd, to.add(column), count, values)
                    }),
                    0 => {
                        let repeated = E::load(simd, [from.read(); MAX_LANES].as_ptr());
                        each_column_run!(self.width, |column, count| {
                            f32::store_some(simd, to.add(column), count, repeated)
                        });
                    }
                    stride => each_column_run!(self.width, |column, count| {
                        let mut gathered = [E::default(); MAX_LANES];
                        for (lane, slot) in gathered[..count].iter_mut().enumerate() {
                            *slot = from.add((column + lane) * stride).read();
                        }
                        let values = E::load(simd, gathered.as_ptr());
                        f32::store_some(simd, to.add(column), count, values)
                    }),
                }
            }
        }
    }

    /// # Safety
    ///
    /// As for [`read_rows`](Self::read_rows), and the row stride must be 1.
    #[inline(always)]
    unsafe fn read_transposing<S: Isa>(self, simd: S, staged: *mut f32, pitch: usize) {
        for column in (0..self.width).step_by(S::LANES) {
            for row in (0..self.height).step_by(S::LANES) {
                let size = [(self.height - row).min(S::LANES), (self.width - column).min(S::LANES)];
                // SAFETY: The square is cut to the piece.
                unsafe {
                    let from = self.stored.add(row + column * self.column_stride);
                    let to = staged.add(row * pitch + column);
                    if size == [S::LANES; 2] {
                        read_square(simd, (from, self.column_stride), (to, pitch), [S::LANES; 2]);
                    } else {
                        read_square(simd, (from, self.column_stride), (to, pitch), size);
                    }
                }
            }
        }
    }

    /// # Safety
    ///
    /// The piece must be writable, and `height` rows of `staged` readable.
    #[inline(always)]
    unsafe fn write_rows<S: Isa>(self, simd: S, staged: *const f32, pitch: usize) {
        for row in 0..self.height {
            // SAFETY: Every offset is that of an element of the piece or of its copy.
            unsafe {
                let from = staged.add(row * pitch);
                let to = self.stored.add(row * self.row_stride);
                match self.column_stride {
                    1 => each_column_run!(self.width, |column, count| {
                        let values = f32::load_some(simd, from.add(column), count);
                        E::store_some(simd, to.add(column), count, values)
                    }),
                    stride => each_column_run!(self.width, |column, count| {
                        let mut rounded = [E::default(); MAX_LANES];
                        let values = f32::load_some(simd, from.add(column), count);
                        E::store(simd, rounded.as_mut_ptr(), values);
                        for (lane, &value) in rounded[..count].iter().enumerate() {
                            to.add((column + lane) * stride).write(value);
                        }
                    }),
                }
            }
        }
    }
}

/// # Safety
///
/// `width` stored columns of `height` elements must be readable, and their transpose writable.
#[inline(always)]
unsafe fn read_square<S: Isa, E: Element>(
    simd: S,
    (from, column_stride): (*const E, usize),
    (to, pitch): (*mut f32, usize),
    [height, width]: [usize; 2],
) {
    let mut square = [simd.splat(0.0); MAX_LANES];
    // Loops of constant length keep the square in registers.
    for (column, vector) in square[..S::LANES].iter_mut().enumerate() {
        if column < width {
            // SAFETY: The caller vouches for each column.
            *vector = unsafe { E::load_some(simd, from.add(column * column_stride), height) };
        }
    }
    simd.transpose(&mut square);
    for (row, &vector) in square[..S::LANES].iter().enumerate() {
        if row < height {
            // SAFETY: The caller vouches for each row.
            unsafe { f32::store_some(simd, to.add(row * pitch), width, vector) };
        }
    }
}
