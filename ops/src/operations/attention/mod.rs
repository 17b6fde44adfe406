//! Scaled dot-product attention.

mod bands;
mod decompose;
mod gradient;
mod visibility;

use tensorhal_hal::{Causal, DType, Fusion, Op, Probability, Result};

use super::setters;
use crate::execute::Call;
use crate::{Context, Seed, Tensor, check};
pub(crate) use gradient::backward;

impl Context {
    /// `dropout(softmax(scale · q · kᵀ + mask)) · v`, with scores and sums in `f32` or wider.
    ///
    /// The shapes are `q [B, H, Sq, D]`, `k [B, G, Sk, D]` and `v [B, G, Sk, Dv]`, all of one
    /// float type. Query head `h` uses key head `h / (H / G)`. A query that sees no key gives
    /// zeros. Memory grows linearly with the lengths, except for dropout's mask when unfused.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// use tensorhal::{Causal, DType};
    ///
    /// // Equal scores make each query average the values that it sees.
    /// let q = cpu.zeros(&[1, 1, 2, 4], DType::F32)?;
    /// let v = cpu.tensor(&[1, 1, 2, 1], &[1.0f32, 3.0])?;
    /// let y = cpu.attention(&q, &q, &v).causal(Causal::TopLeft).run()?;
    /// assert_eq!(y.to_vec::<f32>()?, [1.0, 2.0]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn attention<'a>(
        &'a self,
        q: &'a Tensor,
        k: &'a Tensor,
        v: &'a Tensor,
    ) -> AttentionCall<'a> {
        AttentionCall {
            context: self,
            q,
            k,
            v,
            mask: None,
            keep: None,
            key_lengths: None,
            scale: None,
            causal: Causal::None,
            window: None,
            soft_cap: None,
            dropout: (0.0, Seed::new(0)),
        }
    }
}

/// A call of [`Context::attention`].
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct AttentionCall<'a> {
    context: &'a Context,
    q: &'a Tensor,
    k: &'a Tensor,
    v: &'a Tensor,
    mask: Option<&'a Tensor>,
    keep: Option<&'a Tensor>,
    key_lengths: Option<&'a Tensor>,
    scale: Option<f64>,
    causal: Causal,
    window: Option<usize>,
    soft_cap: Option<f64>,
    dropout: (f64, Seed),
}

/// The sizes of a valid call.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub(super) batch: usize,
    pub(super) heads: usize,
    key_heads: usize,
    pub(super) queries: usize,
    /// Of each batch, or of each page.
    pub(super) keys: usize,
    pub(super) head_size: usize,
    pub(super) value_size: usize,
}

impl Sizes {
    /// The first axis of `k` and `v` is the batch, or, if `pages` is given, that number of pages.
    pub(super) fn of([q, k, v]: [&Tensor; 3], pages: Option<usize>) -> Result<Self> {
        let (k_axes, v_axes) = match pages {
            Some(_) => ("[N, G, S, D]", "[N, G, S, Dv]"),
            None => ("[B, G, Sk, D]", "[B, G, Sk, Dv]"),
        };
        check::float("q", q.dtype())?;
        let [batch, heads, queries, head_size] = check::sizes("q", q, "[B, H, Sq, D]")?;
        let [_, key_heads, keys, _] = check::sizes("k", k, k_axes)?;
        let [.., value_size] = check::sizes::<4>("v", v, v_axes)?;
        let first = pages.unwrap_or(batch);
        check::operand("k", k, q.dtype(), &[first, key_heads, keys, head_size])?;
        check::operand("v", v, q.dtype(), &[first, key_heads, keys, value_size])?;
        if !heads.is_multiple_of(key_heads) {
            let expected = format!("{k_axes} with G dividing the {heads} query heads");
            return Err(check::wrong_shape("k", expected, k));
        }
        Ok(Self { batch, heads, key_heads, queries, keys, head_size, value_size })
    }

    fn scores(self) -> [usize; 4] {
        [self.batch, self.heads, self.queries, self.keys]
    }
}

impl<'a> AttentionCall<'a> {
    setters! {
        /// Added to the scaled scores. It has `q`'s type or `f32`, and broadcasts to
        /// `[B, H, Sq, Sk]`. `-∞` hides a key; a finite value, however large, is just a number.
        mask: impl Into<Option<&'a Tensor>>;
        /// Bools that broadcast to `[B, H, Sq, Sk]`. True means attend.
        keep: impl Into<Option<&'a Tensor>>;
        /// Integers `[B]`: how many keys each batch has. Slots beyond that never affect the
        /// result, even if they hold NaN, and [`Causal::BottomRight`] aligns to it.
        key_lengths: impl Into<Option<&'a Tensor>>;
        /// Multiplies the scores. The default is `1/√D`.
        scale: impl Into<Option<f64>>;
        /// Hides later keys from each query. The default hides none.
        causal: Causal;
        /// Shows a query only the keys that are fewer than this many positions from its own, which
        /// is its index, or under [`Causal::BottomRight`] its last key. So a causal query sees
        /// `window` keys, as with `sliding_window` in transformers.
        window: impl Into<Option<usize>>;
        /// Turns each scaled score `s` into `cap · tanh(s / cap)` before the mask is added, as
        /// Gemma 2 does.
        soft_cap: impl Into<Option<f64>>;
    }

    /// Applies [dropout](Context::dropout) to the `[B, H, Sq, Sk]` probabilities.
    pub fn dropout(self, p: f64, seed: Seed) -> Self {
        Self { dropout: (p, seed), ..self }
    }

    /// Computes `y [B, H, Sq, Dv]`.
    pub fn run(self) -> Result<Tensor> {
        self.context.operation("attention", || {
            let sizes @ Sizes { batch, heads, queries, value_size, .. } = self.validate()?;
            let y = self.context.output(self.q.dtype(), &[batch, heads, queries, value_size])?;
            self.compute(sizes, &y)?;
            Ok(y)
        })
    }

    /// Computes `y [B, Sq, H · Dv]`, as an output projection reads it, with no transposing copy.
    pub fn run_merging_heads(self) -> Result<Tensor> {
        self.context.operation("attention", || {
            let sizes @ Sizes { batch, heads, queries, value_size, .. } = self.validate()?;
            let y = self.context.output(self.q.dtype(), &[batch, queries, heads, value_size])?;
            self.compute(sizes, &y.transpose(1, 2)?)?;
            y.reshape(&[batch, queries, heads * value_size])
        })
    }

    fn validate(self) -> Result<Sizes> {
        let Self { q, k, v, .. } = self;
        let sizes @ Sizes { batch, .. } = Sizes::of([q, k, v], None)?;
        if let Some(mask) = self.mask {
            if mask.dtype() == DType::Bool {
                let actual = "bool; bools go in keep, where true means attend";
                return Err(check::wrong_dtype("mask", q.dtype(), actual));
            }
            check::dtype_or_f32("mask", mask, q.dtype())?;
            check::broadcasts_to("mask", mask, &sizes.scores())?;
        }
        if let Some(keep) = self.keep {
            check::dtype("keep", keep, DType::Bool)?;
            check::broadcasts_to("keep", keep, &sizes.scores())?;
        }
        if let Some(key_lengths) = self.key_lengths {
            check::index("key_lengths", key_lengths.dtype())?;
            check::shape("key_lengths", key_lengths, &[batch])?;
        }
        check_options(self.scale, self.window, self.soft_cap)?;
        Ok(sizes)
    }

    /// Computes into a view of the right shape.
    pub(super) fn run_into(self, y: &Tensor) -> Result<()> {
        self.compute(self.validate()?, y)
    }

    fn compute(mut self, sizes: Sizes, y: &Tensor) -> Result<()> {
        // A window that hides nothing is left out, so that kernels without one can still run.
        self.window = self.window.filter(|&window| window < sizes.queries.max(sizes.keys));
        let Self { context, q, k, v, mask, keep, key_lengths, causal, .. } = self;
        let scale = self.scale.unwrap_or(default_scale(sizes.head_size));
        let p = Probability::new(self.dropout.0)?;
        let seed =
            (p != Probability::ZERO).then(|| context.upload_seed(self.dropout.1)).transpose()?;
        let inputs = [Some(q), Some(k), Some(v), mask, keep, key_lengths, seed.as_ref()];
        let outputs = [y];
        let op = Op::attention_with_window_and_cap(scale, causal, p, self.window, self.soft_cap);
        let call = Call::new(op, &inputs, &outputs);
        context.dispatch_fused(Fusion::Attention, call, || {
            self.decompose(sizes, scale, seed.as_ref().map(|seed| (p, seed)), y)
        })
    }
}

pub(super) fn default_scale(head_size: usize) -> f64 {
    1.0 / (head_size.max(1) as f64).sqrt()
}

pub(super) fn check_options(
    scale: Option<f64>,
    window: Option<usize>,
    soft_cap: Option<f64>,
) -> Result<()> {
    if let Some(scale) = scale {
        check::finite("scale", scale)?;
    }
    if let Some(window) = window {
        check::positive("window", window)?;
    }
    check_soft_cap(soft_cap)
}

pub(super) fn check_soft_cap(soft_cap: Option<f64>) -> Result<()> {
    if let Some(cap) = soft_cap.filter(|&cap| !(cap > 0.0 && (cap as f32).is_normal())) {
        let expected = "a positive number that f32 holds";
        return Err(check::wrong_option("soft_cap", expected, format_args!("{cap:?}")));
    }
    Ok(())
}
