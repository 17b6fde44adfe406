//! The modules that map each vector to another: Dense, LayerNorm and Normalize. They run in `f32`.

use tensorhal::{Activation, Context, Tensor};

use super::weights::{ModuleWeights, Weight};
use crate::Result;
use crate::files::Settings;

/// PyTorch's defaults, which these modules have no settings to change.
const LAYER_NORM_EPS: f64 = 1e-5;
const MIN_NORM: f64 = 1e-12;

#[derive(Debug)]
pub(super) enum Layer {
    Dense(Box<Dense>),
    Norm { gamma: Weight, beta: Weight },
    Normalize,
}

#[derive(Debug)]
pub(super) struct Dense {
    weight: Weight,
    bias: Option<Weight>,
    nonlinearity: Nonlinearity,
    residual: Residual,
}

#[derive(Clone, Copy, Debug)]
enum Nonlinearity {
    Fused(Activation),
    Sigmoid,
}

/// What is added after the nonlinearity.
#[derive(Debug)]
enum Residual {
    None,
    Input,
    Projected(Weight),
}

impl Layer {
    /// `width` is that of the vectors that it takes.
    pub(super) fn dense(
        settings: &Settings,
        mut weights: ModuleWeights,
        width: usize,
    ) -> Result<Self> {
        check_width(settings, "in_features", width)?;
        let outputs = settings.get::<std::num::NonZeroUsize>("out_features")?.get();
        let has_bias = settings.is_set_or("bias", true);
        let dense = Dense {
            nonlinearity: Nonlinearity::read(settings)?,
            weight: weights.take("linear.weight", &[outputs, width])?,
            bias: has_bias.then(|| weights.take("linear.bias", &[outputs])).transpose()?,
            residual: if !settings.is_set("use_residual") {
                Residual::None
            } else if outputs == width {
                Residual::Input
            } else {
                Residual::Projected(weights.take("residual.weight", &[outputs, width])?)
            },
        };
        weights.check_all_used()?;
        Ok(Self::Dense(Box::new(dense)))
    }

    pub(super) fn layer_norm(
        settings: &Settings,
        mut weights: ModuleWeights,
        width: usize,
    ) -> Result<Self> {
        settings.refuse_all_but(&["dimension"])?;
        check_width(settings, "dimension", width)?;
        let gamma = weights.take("norm.weight", &[width])?;
        let beta = weights.take("norm.bias", &[width])?;
        weights.check_all_used()?;
        Ok(Self::Norm { gamma, beta })
    }

    /// The width of the vectors that it gives for those of `width`.
    pub(super) fn width_after(&self, width: usize) -> usize {
        if let Self::Dense(dense) = self { dense.weight.shape[0] } else { width }
    }

    /// `x` is `[vectors, width]`.
    pub(super) fn apply(&self, context: &Context, x: &Tensor) -> Result<Tensor> {
        match self {
            Self::Dense(dense) => dense.apply(&context.scope("dense"), x),
            Self::Norm { gamma, beta } => {
                let context = &context.scope("layer_norm");
                let gamma = gamma.upload(context)?;
                let beta = beta.upload(context)?;
                Ok(context.layer_norm(x, &gamma, LAYER_NORM_EPS).beta(&beta).run()?)
            }
            Self::Normalize => {
                let context = &context.scope("normalize");
                let lengths = context.sqrt(&context.sum(&context.mul(x, x)?, 1)?)?.unsqueeze(1)?;
                let smallest = context.full(&[1], x.dtype(), MIN_NORM)?;
                Ok(context.div(x, &context.maximum(&lengths, &smallest)?)?)
            }
        }
    }
}

fn check_width(settings: &Settings, key: &str, width: usize) -> Result<()> {
    let stated: usize = settings.get(key)?;
    if stated == width {
        return Ok(());
    }
    Err(settings.error(format_args!("{key} = {stated}, but the module is given {width} features")))
}

impl Nonlinearity {
    fn read(settings: &Settings) -> Result<Self> {
        const KEY: &str = "activation_function";
        let Some(value) = settings.values.get(KEY) else {
            return Ok(Self::Fused(Activation::Tanh));
        };
        // A class has several paths within torch.nn, and no two classes there share a name.
        let within_torch = value.as_str().and_then(|class| class.strip_prefix("torch.nn."));
        Ok(match within_torch.and_then(|class| class.rsplit('.').next()) {
            Some("Identity") => Self::Fused(Activation::None),
            Some("Tanh") => Self::Fused(Activation::Tanh),
            Some("ReLU") => Self::Fused(Activation::Relu),
            Some("GELU") => Self::Fused(Activation::Gelu),
            Some("SiLU") => Self::Fused(Activation::Silu),
            Some("Sigmoid") => Self::Sigmoid,
            _ => return Err(settings.unsupported(KEY)),
        })
    }
}

impl Dense {
    fn apply(&self, context: &Context, x: &Tensor) -> Result<Tensor> {
        let weight = self.weight.upload(context)?;
        let bias = self.bias.as_ref().map(|bias| bias.upload(context)).transpose()?;
        let linear = context.linear(x, &weight).bias(bias.as_ref());
        let y = match self.nonlinearity {
            Nonlinearity::Fused(activation) => linear.activation(activation).run()?,
            Nonlinearity::Sigmoid => context.sigmoid(&linear.run()?)?,
        };
        Ok(match &self.residual {
            Residual::None => y,
            Residual::Input => context.add(&y, x)?,
            Residual::Projected(weight) => {
                context.add(&y, &context.linear(x, &weight.upload(context)?).run()?)?
            }
        })
    }
}
