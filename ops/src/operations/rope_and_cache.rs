//! Rotary position embedding, with the writing of a cache.

use tensorhal_hal::{Error, ErrorKind, Format, Fusion, Op, Result};

use super::rope::check_tables;
use super::setters;
use crate::execute::Call;
use crate::{Context, Tensor, check};

impl Context {
    /// Rotates `q [T, H, D]` and `k [T, G, D]` as [`rope`](Self::rope) does, each token by its own
    /// row of `cos` and `sin [T, R]`, and gives the rotated `q`.
    ///
    /// The rotated `k` and `v [T, G, D]` are [scattered](Self::scatter) to the two halves of the ND
    /// `cache [2, S, G, D]`, in place, at the integer `slots [T]`.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// // A quarter turn.
    /// let cos = cpu.tensor(&[1, 1], &[0.0f32])?;
    /// let sin = cpu.tensor(&[1, 1], &[1.0f32])?;
    /// let x = cpu.tensor(&[1, 1, 2], &[3.0f32, 4.0])?;
    /// let cache = cpu.zeros(&[2, 2, 1, 2], x.dtype())?;
    /// let slots = cpu.tensor(&[1], &[1])?;
    /// let q = cpu.rope_and_cache([&x, &x, &x], &cos, &sin, &cache, &slots).run()?;
    /// assert_eq!(q.to_vec::<f32>()?, [-4.0, 3.0]);
    /// assert_eq!(cache.to_vec::<f32>()?, [0.0, 0.0, -4.0, 3.0, 0.0, 0.0, 3.0, 4.0]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn rope_and_cache<'a>(
        &'a self,
        [q, k, v]: [&'a Tensor; 3],
        cos: &'a Tensor,
        sin: &'a Tensor,
        cache: &'a Tensor,
        slots: &'a Tensor,
    ) -> RopeAndCacheCall<'a> {
        RopeAndCacheCall { context: self, q, k, v, cos, sin, cache, slots, interleaved: false }
    }
}

/// A call of [`Context::rope_and_cache`].
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct RopeAndCacheCall<'a> {
    context: &'a Context,
    q: &'a Tensor,
    k: &'a Tensor,
    v: &'a Tensor,
    cos: &'a Tensor,
    sin: &'a Tensor,
    cache: &'a Tensor,
    slots: &'a Tensor,
    interleaved: bool,
}

impl RopeAndCacheCall<'_> {
    setters! {
        /// Pairs are neighbours, `(2i, 2i + 1)`, rather than the default `(i, i + R)`.
        interleaved: bool;
    }

    /// Writes the cache, and computes the rotated `q`.
    pub fn run(self) -> Result<Tensor> {
        let Self { context, q, k, v, cos, sin, cache, slots, interleaved } = self;
        context.operation("rope_and_cache", || {
            self.validate()?;
            let y = context.output_like(q)?;
            let inputs = [q, k, v, cos, sin, slots].map(Some);
            let outputs = [&y, cache];
            let call = Call::new(Op::rope_and_cache(interleaved), &inputs, &outputs);
            context.dispatch_fused(Fusion::RopeAndCache, call, || self.decompose(&y))?;
            Ok(y)
        })
    }

    fn validate(self) -> Result<()> {
        let Self { q, k, v, cos, sin, cache, slots, .. } = self;
        check::float("q", q.dtype())?;
        let [tokens, _, head_size] = check::sizes("q", q, "[T, H, D]")?;
        let [_, capacity, key_heads, _] = check::sizes("cache", cache, "[2, S, G, D]")?;
        check::operand("cache", cache, q.dtype(), &[2, capacity, key_heads, head_size])?;
        check::writable("cache", cache)?;
        if cache.format() != Format::Nd {
            return Err(Error::mismatch(ErrorKind::InvalidLayout, "cache", "nd", cache.format()));
        }
        check::operand("k", k, q.dtype(), &[tokens, key_heads, head_size])?;
        check::operand("v", v, q.dtype(), &[tokens, key_heads, head_size])?;
        let pairs = check_tables(cos, sin, q.dtype(), head_size)?;
        check::shape("cos", cos, &[tokens, pairs])?;
        check::index("slots", slots.dtype())?;
        check::shape("slots", slots, &[tokens])
    }

    fn decompose(self, y: &Tensor) -> Result<()> {
        let Self { context, q, k, v, cos, sin, cache, slots, interleaved } = self;
        let rows = context.arange(0..slots.elements() as i64)?.unsqueeze(0)?;
        let rotated = |x: &Tensor| {
            let by_head = context.to_format(x, Format::Nd)?.transpose(0, 1)?.unsqueeze(0)?;
            let rotated = context.rope(&by_head, cos, sin, &rows).interleaved(interleaved).run()?;
            rotated.squeeze(0)?.transpose(0, 1)
        };
        // Every input is read before the cache is written, since any may be a view of it.
        context.assign(y, &rotated(q)?)?;
        let k = rotated(k)?;
        context.scatter(&cache.slice(0, 1..)?.squeeze(0)?, 0, slots, v)?;
        context.scatter(&cache.slice(0, ..1)?.squeeze(0)?, 0, slots, &k)
    }
}
