//! Rotary position embedding.

use tensorhal_hal::{DType, Format, Fusion, Op, Result};

use super::setters;
use crate::execute::Call;
use crate::{Context, Tensor, check};

impl Context {
    /// Rotates the first `2R` of the `D` values of each head of `x [B, H, S, D]`.
    ///
    /// The integer `positions [B, S]`, or `[1, S]` for every batch, choose rows of `cos` and
    /// `sin [P, R]`. Those tables have `x`'s type or, better, `f32`. Pair `i`, `(a, b)`, becomes
    /// `(a·cos[i] - b·sin[i], b·cos[i] + a·sin[i])`.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// // Position 1 is a quarter turn.
    /// let cos = cpu.tensor(&[2, 1], &[1.0f32, 0.0])?;
    /// let sin = cpu.tensor(&[2, 1], &[0.0f32, 1.0])?;
    /// let x = cpu.tensor(&[1, 1, 1, 2], &[3.0f32, 4.0])?;
    /// let y = cpu.rope(&x, &cos, &sin, &cpu.tensor(&[1, 1], &[1])?).run()?;
    /// assert_eq!(y.to_vec::<f32>()?, [-4.0, 3.0]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn rope<'a>(
        &'a self,
        x: &'a Tensor,
        cos: &'a Tensor,
        sin: &'a Tensor,
        positions: &'a Tensor,
    ) -> RopeCall<'a> {
        RopeCall { context: self, x, cos, sin, positions, interleaved: false }
    }
}

/// A call of [`Context::rope`].
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct RopeCall<'a> {
    context: &'a Context,
    x: &'a Tensor,
    cos: &'a Tensor,
    sin: &'a Tensor,
    positions: &'a Tensor,
    interleaved: bool,
}

impl RopeCall<'_> {
    setters! {
        /// Pairs are neighbours, `(2i, 2i + 1)`, rather than the default `(i, i + R)`.
        interleaved: bool;
    }

    /// Computes the rotated tensor.
    pub fn run(self) -> Result<Tensor> {
        let Self { context, x, cos, sin, positions, interleaved } = self;
        context.operation("rope", || {
            check::float("x", x.dtype())?;
            let [batch, _, length, head_size] = check::sizes("x", x, "[B, H, S, D]")?;
            let pairs = check_tables(cos, sin, x.dtype(), head_size)?;
            check::index("positions", positions.dtype())?;
            if positions.shape() != [1, length] {
                check::shape("positions", positions, &[batch, length])?;
            }

            let y = context.output_like(x)?;
            let positions = context.to_format(positions, Format::Nd)?;
            let inputs = [Some(x), Some(cos), Some(sin), Some(&positions)];
            let outputs = [&y];
            let call = Call::new(Op::rope(interleaved), &inputs, &outputs);
            context.dispatch_fused(Fusion::Rope, call, || self.decompose(&y, &positions, pairs))?;
            Ok(y)
        })
    }

    fn decompose(self, y: &Tensor, positions: &Tensor, pairs: usize) -> Result<()> {
        let context = self.context;
        let rows_of = |table| context.widen(&context.gather(table, 0, positions)?)?.unsqueeze(1);
        let cos = rows_of(self.cos)?;
        let sin = rows_of(self.sin)?;
        let x = context.widen(self.x)?;
        let [a, b] = split_pairs(&x, pairs, self.interleaved)?;
        let [first, second] = split_pairs(y, pairs, self.interleaved)?;
        context.assign(&first, &context.sub(&context.mul(&a, &cos)?, &context.mul(&b, &sin)?)?)?;
        context.assign(&second, &context.add(&context.mul(&b, &cos)?, &context.mul(&a, &sin)?)?)?;
        context.assign(&y.slice(-1, 2 * pairs..)?, &x.slice(-1, 2 * pairs..)?)
    }
}

/// The first of each pair, and the second.
pub(crate) fn split_pairs(x: &Tensor, pairs: usize, interleaved: bool) -> Result<[Tensor; 2]> {
    let member = |which: usize| match interleaved {
        true => x.slice(-1, which.min(pairs)..2 * pairs)?.step_by(-1, 2),
        false => x.slice(-1, which * pairs..(which + 1) * pairs),
    };
    Ok([member(0)?, member(1)?])
}

/// Checks the two tables, and returns the number of pairs that they rotate.
pub(super) fn check_tables(
    cos: &Tensor,
    sin: &Tensor,
    dtype: DType,
    head_size: usize,
) -> Result<usize> {
    check::dtype_or_f32("cos", cos, dtype)?;
    let [_, pairs] = check::sizes("cos", cos, "[P, R]")?;
    if pairs > head_size / 2 {
        let expected = format!("[P, R] with R at most {}", head_size / 2);
        return Err(check::wrong_shape("cos", expected, cos));
    }
    check::operand("sin", sin, cos.dtype(), cos.shape())?;
    Ok(pairs)
}
