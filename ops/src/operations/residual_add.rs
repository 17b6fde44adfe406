//! DeepSpeed's residual add. Its four branches become one formula before a device sees them.

use tensorhal_hal::{Fusion, Op, Result};

use super::setters;
use crate::execute::Call;
use crate::{Context, Tensor, check};

impl Context {
    /// Adds a block's output to its residual, as DeepSpeed's inference operator does. For a plain
    /// sum, use [`add`](Self::add).
    ///
    /// With `m = mp_size`, and an absent term counting as zero:
    ///
    /// | Case | Result |
    /// |---|---|
    /// | Neither bias is given | `hidden + (residual + attn_output)/m` |
    /// | `mlp_after_attn`, `pre_layer_norm` | `hidden + (residual + attn_output + attn_bias + final_bias)/m` |
    /// | `mlp_after_attn` alone | `hidden + residual + final_bias` |
    /// | Not `mlp_after_attn` | `hidden + attn_output + (residual + final_bias)/m`, plus `attn_bias/m` if `add_bias` |
    ///
    /// The division makes the sum over `m` tensor-parallel ranks equal the one-rank answer. **The
    /// third row does not divide, so it is right only after the ranks have been summed.**
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let hidden = cpu.tensor(&[1], &[1.0f32])?;
    /// let residual = cpu.tensor(&[1], &[8.0f32])?;
    /// cpu.residual_add(&hidden, &residual).mp_size(2).run_in_place()?;
    /// assert_eq!(residual.to_vec::<f32>()?, [5.0]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn residual_add<'a>(
        &'a self,
        hidden: &'a Tensor,
        residual: &'a Tensor,
    ) -> ResidualAddCall<'a> {
        ResidualAddCall {
            context: self,
            hidden,
            residual,
            attn_output: None,
            attn_bias: None,
            final_bias: None,
            residual_add: None,
            mp_size: 1,
            mlp_after_attn: false,
            pre_layer_norm: false,
            add_bias: false,
        }
    }
}

/// A call of [`Context::residual_add`]. Every operand has `hidden`'s float type.
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct ResidualAddCall<'a> {
    context: &'a Context,
    hidden: &'a Tensor,
    residual: &'a Tensor,
    attn_output: Option<&'a Tensor>,
    attn_bias: Option<&'a Tensor>,
    final_bias: Option<&'a Tensor>,
    residual_add: Option<&'a Tensor>,
    mp_size: usize,
    mlp_after_attn: bool,
    pre_layer_norm: bool,
    add_bias: bool,
}

impl<'a> ResidualAddCall<'a> {
    setters! {
        /// The attention block's output, of `hidden`'s shape.
        attn_output: impl Into<Option<&'a Tensor>>;
        /// The attention projection's bias, as long as the last axis.
        attn_bias: impl Into<Option<&'a Tensor>>;
        /// The MLP's last bias, as long as the last axis.
        final_bias: impl Into<Option<&'a Tensor>>;
        /// Takes the place of `residual`, when there is a bias and no `pre_layer_norm`.
        residual_add: impl Into<Option<&'a Tensor>>;
        /// The number of tensor-parallel ranks. The default is 1.
        mp_size: usize;
        /// The MLP follows attention rather than running beside it. The default is false.
        mlp_after_attn: bool;
        /// Norms come before their blocks. The default is false.
        pre_layer_norm: bool;
        /// Without `mlp_after_attn`, `attn_bias` counts. The default is false.
        add_bias: bool;
    }

    /// Computes the result, as a new tensor.
    pub fn run(self) -> Result<Tensor> {
        self.context.operation("residual_add", || {
            self.validate()?;
            let y = self.context.output_like(self.hidden)?;
            self.compute(&y)?;
            Ok(y)
        })
    }

    /// Writes the result into the residual, as DeepSpeed does, and returns an alias of that.
    pub fn run_in_place(self) -> Result<Tensor> {
        self.context.operation("residual_add", || {
            self.validate()?;
            let residual = self.chosen_residual();
            check::writable("residual", residual)?;
            self.compute(residual)?;
            Ok(residual.clone())
        })
    }

    fn validate(self) -> Result<()> {
        let dtype = self.hidden.dtype();
        let shape = self.hidden.shape();
        check::float("hidden", dtype)?;
        let width = [check::last_size("hidden", self.hidden)?];
        check::operand("residual", self.residual, dtype, shape)?;
        check::operand("residual_add", self.residual_add, dtype, shape)?;
        check::operand("attn_output", self.attn_output, dtype, shape)?;
        check::operand("attn_bias", self.attn_bias, dtype, &width)?;
        check::operand("final_bias", self.final_bias, dtype, &width)?;
        check::positive("mp_size", self.mp_size)
    }

    fn has_bias(self) -> bool {
        self.attn_bias.is_some() || self.final_bias.is_some()
    }

    fn chosen_residual(self) -> &'a Tensor {
        self.residual_add
            .filter(|_| self.has_bias() && !self.pre_layer_norm)
            .unwrap_or(self.residual)
    }

    fn compute(self, y: &Tensor) -> Result<()> {
        let Self { context, hidden, attn_output, attn_bias, final_bias, mp_size, .. } = self;
        let (whole, shared, attn_bias, ranks) =
            match (self.has_bias(), self.mlp_after_attn, self.pre_layer_norm) {
                (false, _, _) | (true, true, true) => (None, attn_output, attn_bias, mp_size),
                (true, true, false) => (None, None, None, 1),
                (true, false, _) => {
                    (attn_output, None, attn_bias.filter(|_| self.add_bias), mp_size)
                }
            };
        let residual = self.chosen_residual();
        let inputs = [Some(hidden), whole, Some(residual), shared, attn_bias, final_bias];
        let outputs = [y];
        let call = Call::new(Op::residual_add(ranks), &inputs, &outputs);
        context.dispatch_fused(Fusion::ResidualAdd, call, || {
            let mut share = context.add_wide(residual, &[shared, attn_bias, final_bias])?;
            if ranks > 1 {
                share = context.div(&share, &context.constant(ranks as f64)?)?;
            }
            context.assign(y, &context.add_wide(hidden, &[whole, Some(&share)])?)
        })
    }
}
