//! The two normalising layers.

use tensorhal_hal::{DType, Result};

use crate::calls::{LayerNormCall, RmsNormCall};
use crate::{Context, Tensor, check};

/// [`Context::layer_norm`] with its scale and shift.
///
/// ```
/// # let cpu = tensorhal::open("cpu")?;
/// let layer = tensorhal::layers::LayerNorm::new(&cpu, 2, tensorhal::DType::F32, 0.0)?;
/// let y = layer.forward(&cpu, &cpu.tensor(&[2], &[1.0f32, 5.0])?)?;
/// assert_eq!(y.to_f32_vec()?, [-1.0, 1.0]);
/// # Ok::<(), tensorhal::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct LayerNorm {
    gamma: Tensor,
    beta: Option<Tensor>,
    eps: f64,
}

impl LayerNorm {
    /// A layer over `width` features, with `gamma` all ones and `beta` all zeros.
    pub fn new(context: &Context, width: usize, dtype: DType, eps: f64) -> Result<Self> {
        context.operation("LayerNorm", || {
            let gamma = context.ones(&[width], dtype)?;
            let beta = context.zeros(&[width], dtype)?;
            Self::from_tensors(context, &gamma, Some(&beta), eps)
        })
    }

    /// A layer with copies of these vectors.
    pub fn from_tensors(
        context: &Context,
        gamma: &Tensor,
        beta: Option<&Tensor>,
        eps: f64,
    ) -> Result<Self> {
        context.operation("LayerNorm", || {
            check_parameters(gamma, beta, eps)?;
            let beta = beta.map(|beta| context.duplicate(beta)).transpose()?;
            Ok(Self { gamma: context.duplicate(gamma)?, beta, eps })
        })
    }

    /// The scale, which PyTorch calls `weight`.
    pub fn gamma(&self) -> &Tensor {
        &self.gamma
    }

    /// The shift, which PyTorch calls `bias`.
    pub fn beta(&self) -> Option<&Tensor> {
        self.beta.as_ref()
    }

    /// Normalises the last axis of `x`.
    pub fn forward(&self, context: &Context, x: &Tensor) -> Result<Tensor> {
        self.call(context, x).run()
    }

    /// [`forward`](Self::forward) as a call, to which an input bias and a residual can be added.
    pub fn call<'a>(&'a self, context: &'a Context, x: &'a Tensor) -> LayerNormCall<'a> {
        context.layer_norm(x, &self.gamma, self.eps).beta(self.beta())
    }
}

/// [`Context::rms_norm`] with its scale.
///
/// ```
/// # let cpu = tensorhal::open("cpu")?;
/// let layer = tensorhal::layers::RmsNorm::new(&cpu, 4, tensorhal::DType::F32, 0.0)?;
/// let y = layer.forward(&cpu, &cpu.tensor(&[4], &[0.0f32, 0.0, 0.0, 8.0])?)?;
/// assert_eq!(y.to_f32_vec()?, [0.0, 0.0, 0.0, 2.0]);
/// # Ok::<(), tensorhal::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct RmsNorm {
    gamma: Tensor,
    eps: f64,
}

impl RmsNorm {
    /// A layer over `width` features, with `gamma` all ones.
    pub fn new(context: &Context, width: usize, dtype: DType, eps: f64) -> Result<Self> {
        context.operation("RmsNorm", || {
            Self::from_tensors(context, &context.ones(&[width], dtype)?, eps)
        })
    }

    /// A layer with a copy of this vector.
    pub fn from_tensors(context: &Context, gamma: &Tensor, eps: f64) -> Result<Self> {
        context.operation("RmsNorm", || {
            check_parameters(gamma, None, eps)?;
            Ok(Self { gamma: context.duplicate(gamma)?, eps })
        })
    }

    /// The scale, which PyTorch calls `weight`.
    pub fn gamma(&self) -> &Tensor {
        &self.gamma
    }

    /// Normalises the last axis of `x`.
    pub fn forward(&self, context: &Context, x: &Tensor) -> Result<Tensor> {
        self.call(context, x).run()
    }

    /// [`forward`](Self::forward) as a call, to which a residual can be added.
    pub fn call<'a>(&'a self, context: &'a Context, x: &'a Tensor) -> RmsNormCall<'a> {
        context.rms_norm(x, &self.gamma, self.eps)
    }
}

fn check_parameters(gamma: &Tensor, beta: Option<&Tensor>, eps: f64) -> Result<()> {
    check::float("gamma", gamma.dtype())?;
    check::sizes::<1>("gamma", gamma, "[N]")?;
    check::operand("beta", beta, gamma.dtype(), gamma.shape())?;
    check::eps(eps)
}
