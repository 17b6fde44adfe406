//! Loops that take a few vectors through each step together.

/// The vectors in a batch.
pub(crate) const BATCH: usize = 4;

/// Evaluates `$body` for each position of some arrays of vectors, and collects the results. Within
/// `$body`, each array's name stands for its vector at that position.
macro_rules! lockstep {
    (|$first:ident $(, $other:ident)*| $body:expr) => {{
        let mut results = $first;
        for at in 0..results.len() {
            let ($first, $($other),*) = ($first[at], $($other[at]),*);
            results[at] = $body;
        }
        results
    }};
}
pub(crate) use lockstep;

/// Replaces the `f32`s in `$values` with what `$body` makes of arrays of their vectors. Lanes
/// beyond the end hold `$filler`, or zero.
macro_rules! map_batches {
    ($simd:ident, $values:ident, |$x:ident| $body:expr) => {
        $crate::simd::map_batches!($simd, $values, 0.0, |$x| $body)
    };
    ($simd:ident, $values:ident, $filler:expr, |$x:ident| $body:expr) => {{
        let mut batches = $values.chunks_exact_mut($crate::simd::BATCH * S::LANES);
        for batch in &mut batches {
            let mut $x = [$simd.splat(0.0); $crate::simd::BATCH];
            for (vector, lanes) in $x.iter_mut().zip(batch.chunks_exact(S::LANES)) {
                *vector = S::f32s::from_slice($simd, lanes);
            }
            for (vector, lanes) in $body.iter().zip(batch.chunks_exact_mut(S::LANES)) {
                vector.store_slice(lanes);
            }
        }
        let rest = batches.into_remainder();
        $crate::simd::each_vector!($simd, 0..rest.len(), |span| {
            let $x = [span.padded(span.load(rest), $filler)];
            span.store(rest, $body[0])
        });
    }};
}
pub(crate) use map_batches;
