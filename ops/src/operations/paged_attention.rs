//! Attention over keys and values that lie in pages.

use tensorhal_hal::{Causal, DType, Format, Fusion, Op, Result};

use super::attention::{Sizes, check_options, default_scale};
use super::setters;
use crate::execute::Call;
use crate::{Context, Tensor, check};

impl Context {
    /// Causal [attention](Self::attention) of each sequence's last queries, `q [B, H, Sq, D]`, over
    /// `N` pages of `S` keys and values, `k [N, G, S, D]` and `v [N, G, S, Dv]`.
    ///
    /// Sequence `b` has `key_lengths[b]` keys, in the pages that row `b` of `page_table [B, P]`
    /// lists. Both are integers. Pad a row with any page, such as 0: what lies beyond a length
    /// never affects the result. Devices are fastest on a view of `[N, S, G, D]`, with `S` a
    /// multiple of 128.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// use tensorhal::DType;
    ///
    /// // Equal scores average the three values: both of page 1, and the first of page 0.
    /// let q = cpu.zeros(&[1, 1, 1, 4], DType::F32)?;
    /// let k = cpu.zeros(&[2, 1, 2, 4], DType::F32)?;
    /// let v = cpu.tensor(&[2, 1, 2, 1], &[6.0f32, f32::NAN, 1.0, 2.0])?;
    /// let table = cpu.tensor(&[1, 2], &[1, 0])?;
    /// let lengths = cpu.tensor(&[1], &[3])?;
    /// let y = cpu.paged_attention([&q, &k, &v], &table, &lengths).run()?;
    /// assert!((y.to_vec::<f32>()?[0] - 3.0).abs() < 1e-6);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn paged_attention<'a>(
        &'a self,
        [q, k, v]: [&'a Tensor; 3],
        page_table: &'a Tensor,
        key_lengths: &'a Tensor,
    ) -> PagedAttentionCall<'a> {
        let scale = None;
        let window = None;
        let soft_cap = None;
        PagedAttentionCall {
            context: self,
            q,
            k,
            v,
            page_table,
            key_lengths,
            scale,
            window,
            soft_cap,
        }
    }
}

/// A call of [`Context::paged_attention`].
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct PagedAttentionCall<'a> {
    context: &'a Context,
    q: &'a Tensor,
    k: &'a Tensor,
    v: &'a Tensor,
    page_table: &'a Tensor,
    key_lengths: &'a Tensor,
    scale: Option<f64>,
    window: Option<usize>,
    soft_cap: Option<f64>,
}

impl PagedAttentionCall<'_> {
    setters! {
        /// Multiplies the scores. The default is `1/√D`.
        scale: impl Into<Option<f64>>;
        /// Shows a query only this many keys, of which its own is the last.
        window: impl Into<Option<usize>>;
        /// Turns each scaled score `s` into `cap · tanh(s / cap)`.
        soft_cap: impl Into<Option<f64>>;
    }

    /// Computes `y [B, H, Sq, Dv]`. It is a view of `[B, Sq, H, Dv]`, so transposing it back and
    /// merging the heads for an output projection copies nothing.
    pub fn run(mut self) -> Result<Tensor> {
        let Self { context, q, k, v, key_lengths, .. } = self;
        context.operation("paged_attention", || {
            let sizes = Sizes::of([q, k, v], Some(k.shape().first().copied().unwrap_or(0)))?;
            let Sizes { batch, heads, queries, keys, head_size, value_size, .. } = sizes;
            let [_, width] = check::sizes("page_table", self.page_table, "[B, P]")?;
            check::index("page_table", self.page_table.dtype())?;
            check::shape("page_table", self.page_table, &[batch, width])?;
            check::index("key_lengths", key_lengths.dtype())?;
            check::shape("key_lengths", key_lengths, &[batch])?;
            check_options(self.scale, self.window, self.soft_cap)?;

            // A window that hides nothing is left out, so that kernels without one can still run.
            self.window = self.window.filter(|&window| window < width.saturating_mul(keys));
            let scale = self.scale.unwrap_or(default_scale(head_size));
            let table = context.to_format(self.page_table, Format::Nd)?;
            let y =
                context.output(q.dtype(), &[batch, queries, heads, value_size])?.transpose(1, 2)?;
            let inputs = [q, k, v, &table, key_lengths].map(Some);
            let outputs = [&y];
            let op = Op::paged_attention(scale, self.window, self.soft_cap);
            context.dispatch_fused(
                Fusion::PagedAttention,
                Call::new(op, &inputs, &outputs),
                || self.decompose(sizes, &table, &y),
            )?;
            Ok(y)
        })
    }

    fn decompose(self, sizes: Sizes, table: &Tensor, y: &Tensor) -> Result<()> {
        let context = self.context;
        let (table, lengths) = self.pages_in_window(sizes, table)?;
        let gathered = |pages: &Tensor| {
            let by_key = context.to_format(pages, Format::Nd)?.transpose(1, 2)?;
            let &[_, keys, key_heads, size] = by_key.shape() else {
                unreachable!("it has four axes")
            };
            let shape = [sizes.batch, table.shape()[1] * keys, key_heads, size];
            context.gather(&by_key, 0, &table)?.reshape(&shape)?.transpose(1, 2)
        };
        let k = gathered(self.k)?;
        let v = gathered(self.v)?;
        let attention = context.attention(self.q, &k, &v).causal(Causal::BottomRight);
        let attention = attention.scale(self.scale).window(self.window).soft_cap(self.soft_cap);
        attention.key_lengths(&lengths).run_into(y)
    }

    /// The table and the lengths without the pages that lie before every window.
    fn pages_in_window(self, sizes: Sizes, table: &Tensor) -> Result<(Tensor, Tensor)> {
        let Self { context, key_lengths, .. } = self;
        let Sizes { queries, keys: page_size, .. } = sizes;
        let width = table.shape()[1];
        let seen = self.window.map(|window| window + queries - 1);
        let count = seen.map_or(width, |seen| seen.saturating_sub(1).div_ceil(page_size) + 1);
        let Some(seen) = seen.filter(|_| count < width) else {
            return Ok((table.clone(), key_lengths.clone()));
        };
        let number = |value: usize| context.full(&[], DType::I64, value as f64);
        // It changes no value that is valid, but gives bounds that prove the indices safe.
        let clamped =
            |x: &Tensor, most| context.minimum(&context.maximum(x, &number(0)?)?, &number(most)?);
        let lengths = context.cast(key_lengths, DType::I64)?;
        let first_key = context.sub(&lengths, &number(seen)?)?;
        let first = clamped(&context.floor_div(&first_key, &number(page_size)?)?, width - count)?;
        let columns = context.add(&first.unsqueeze(1)?, &context.arange(0..count as i64)?)?;
        let remaining = context.sub(&lengths, &context.mul(&first, &number(page_size)?)?)?;
        Ok((context.gather_elements(table, 1, &columns)?, clamped(&remaining, count * page_size)?))
    }
}
