//! Safe loops over slices, a vector at a time. The last vector may be partial.

use super::*;

/// The positions that one step of a loop covers.
#[derive(Clone, Copy)]
pub(crate) struct Span<S> {
    simd: S,
    start: usize,
    count: usize,
}

impl<S: Isa> Span<S> {
    #[inline(always)]
    pub(crate) fn new(simd: S, start: usize, count: usize) -> Self {
        Self { simd, start, count: count.min(S::LANES) }
    }

    #[inline(always)]
    pub(crate) fn of<E>(self, row: &mut [E]) -> &mut [E] {
        &mut row[self.start..self.start + self.count]
    }

    /// Lanes beyond the span are zero.
    #[inline(always)]
    pub(crate) fn load<E: Element>(self, source: &[E]) -> S::f32s {
        let source = &source[self.start..self.start + self.count];
        // SAFETY: The slice has `count` elements, which is at most a vector.
        unsafe { E::load_some(self.simd, source.as_ptr(), self.count) }
    }

    #[inline(always)]
    pub(crate) fn store<E: Element>(self, destination: &mut [E], values: S::f32s) {
        // SAFETY: The slice has `count` elements, which is at most a vector.
        unsafe { E::store_some(self.simd, self.of(destination).as_mut_ptr(), self.count, values) }
    }

    /// Prefetches the same position in the memory that follows `row`, once for each cache line.
    #[inline(always)]
    pub(crate) fn prefetch_after<E>(self, row: &[E]) {
        if (self.start * size_of::<E>()).is_multiple_of(CACHE_LINE) {
            self.simd.prefetch(row.as_ptr_range().end.wrapping_add(self.start).cast());
        }
    }

    /// `values`, plus `term` if there is one.
    #[inline(always)]
    pub(crate) fn add<E: Element>(self, values: S::f32s, term: Option<&[E]>) -> S::f32s {
        match term {
            Some(term) => values + self.load(term),
            None => values,
        }
    }

    /// `values`, with `filler` in the lanes beyond the span.
    #[inline(always)]
    pub(crate) fn padded(self, values: S::f32s, filler: f32) -> S::f32s {
        if self.count == S::LANES {
            return values;
        }
        let inside = S::mask32s::from_bitmask(self.simd, (1 << self.count) - 1);
        inside.select(values, self.simd.splat(filler))
    }
}

/// Evaluates `$body` for each [`Span`] of `$range`.
macro_rules! each_vector {
    ($simd:ident, $range:expr, |$span:ident| $body:expr) => {{
        let std::ops::Range { mut start, end } = $range;
        while end - start >= S::LANES {
            let $span = $crate::simd::Span::new($simd, start, S::LANES);
            $body;
            start += S::LANES;
        }
        if start < end {
            let $span = $crate::simd::Span::new($simd, start, end - start);
            $body;
        }
    }};
}
pub(crate) use each_vector;

/// Combines the vectors that `$body` gives, lane by lane, in four accumulators to hide latency.
macro_rules! reduce_vectors {
    ($simd:ident, $range:expr, $identity:expr, $combine:path, |$span:ident| $body:expr) => {{
        let std::ops::Range { mut start, end } = $range;
        let mut accumulators = [$simd.splat($identity); 4];
        while end - start >= 4 * S::LANES {
            for accumulator in &mut accumulators {
                let $span = $crate::simd::Span::new($simd, start, S::LANES);
                *accumulator = $combine(*accumulator, $body);
                start += S::LANES;
            }
        }
        let mut total = $combine(
            $combine(accumulators[0], accumulators[1]),
            $combine(accumulators[2], accumulators[3]),
        );
        $crate::simd::each_vector!($simd, start..end, |$span| {
            total = $combine(total, $span.padded($body, $identity))
        });
        total
    }};
}
pub(crate) use reduce_vectors;

/// The `f64` sum of what `$body` gives over `0..$length`. Lanes add only short chunks in `f32`, so
/// the error does not grow with the length.
macro_rules! sum_of_vectors {
    ($simd:ident, $length:expr, |$span:ident| $body:expr) => {{
        let (length, chunk): (usize, usize) = ($length, 128 * S::LANES);
        let mut sum = 0.0f64;
        let mut first = 0;
        while first < length {
            let range = first..length.min(first + chunk);
            let lanes =
                $crate::simd::reduce_vectors!($simd, range, 0.0, std::ops::Add::add, |$span| $body);
            sum += f64::from(lanes.reduce_sum());
            first += chunk;
        }
        sum
    }};
}
pub(crate) use sum_of_vectors;

/// The largest of what `$body` gives over `0..$length`. With a NaN, it is any value or NaN.
macro_rules! max_of_vectors {
    ($simd:ident, $length:expr, |$span:ident| $body:expr) => {
        $crate::simd::reduce_vectors!($simd, 0..$length, f32::NEG_INFINITY, S::f32s::max, |$span| {
            $body
        })
        .reduce_max()
    };
}
pub(crate) use max_of_vectors;
