//! The AdamW optimiser.

use tensorhal_hal::{DType, Error, ErrorKind, Result};

use crate::operations::setters;
use crate::tensor::overlap::pair_that_overlaps;
use crate::{Context, Tensor, check};

/// As PyTorch's `clip_grad_norm_` adds to the norm.
const CLIP_EPS: f64 = 1e-6;

/// PyTorch's AdamW, which updates `f32` parameters in place.
///
/// ```
/// # let cpu = tensorhal::open("cpu")?;
/// use tensorhal::layers::{AdamW, AdamWSettings};
///
/// let w = cpu.tensor(&[1], &[1.0f32])?;
/// let mut optimizer = AdamW::new(&cpu, &[&w])?;
/// let norm = optimizer.step(&cpu, &[cpu.tensor(&[1], &[3.0f32])?], &AdamWSettings::new(0.25))?;
/// assert!(norm == 3.0 && (w.to_vec::<f32>()?[0] - 0.75).abs() < 1e-6);
/// # Ok::<(), tensorhal::Error>(())
/// ```
#[derive(Debug)]
pub struct AdamW {
    parameters: Vec<Tensor>,
    /// All parameters lie end to end in it, so the arithmetic is a few launches however many they
    /// are.
    moments: Tensor,
    steps: u64,
}

/// The settings of one step of [`AdamW`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct AdamWSettings {
    learning_rate: f64,
    weight_decay: f64,
    betas: [f64; 2],
    eps: f64,
    clip: Option<f64>,
}

impl AdamWSettings {
    /// With no weight decay and no clipping.
    pub fn new(learning_rate: f64) -> Self {
        Self { learning_rate, weight_decay: 0.0, betas: [0.9, 0.999], eps: 1e-8, clip: None }
    }

    setters! {
        /// Decoupled weight decay: each step subtracts `learning_rate · weight_decay · parameter`.
        weight_decay: f64;
        /// The decay rates of the first and second moments. The defaults are 0.9 and 0.999.
        betas: [f64; 2];
        /// Added to the root of the second moment. The default is `1e-8`.
        eps: f64;
        /// The gradients are scaled down together until their norm is no more than this.
        clip: impl Into<Option<f64>>;
    }

    fn validate(&self) -> Result<()> {
        let within = |name, value: f64, is_right: bool, expected| match is_right {
            true => check::finite(name, value),
            false => Err(check::wrong_option(name, expected, value)),
        };
        within("learning_rate", self.learning_rate, self.learning_rate >= 0.0, "0 or more")?;
        within("weight_decay", self.weight_decay, self.weight_decay >= 0.0, "0 or more")?;
        within("eps", self.eps, self.eps as f32 > 0.0, "a positive number")?;
        for beta in self.betas {
            within("a beta", beta, (0.0..1.0).contains(&beta), "0 or more, and less than 1")?;
        }
        self.clip.map_or(Ok(()), |clip| within("clip", clip, clip > 0.0, "a positive number"))
    }
}

impl AdamW {
    /// An optimiser that has taken no step. It keeps aliases of the `parameters`, so list tied ones
    /// once.
    pub fn new(context: &Context, parameters: &[&Tensor]) -> Result<Self> {
        context.operation("AdamW", || {
            check::positive("the number of parameters", parameters.len())?;
            context.check_ownership(parameters.iter().copied())?;
            for (number, &parameter) in parameters.iter().enumerate() {
                let name = format!("parameter {number}");
                check::dtype(&name, parameter, DType::F32)?;
                check::writable(&name, parameter)?;
            }
            if let Some([earlier, later]) = pair_that_overlaps(parameters) {
                return Err(check::wrong_option(
                    &format!("parameter {later}"),
                    "a tensor of its own",
                    format_args!(
                        "one that overlaps parameter {earlier}; list tied parameters once"
                    ),
                ));
            }
            let elements = parameters.iter().map(|parameter| parameter.elements()).sum();
            let moments = context.zeros(&[2, elements], DType::F32)?;
            Ok(Self {
                parameters: parameters.iter().copied().cloned().collect(),
                moments,
                steps: 0,
            })
        })
    }

    /// Updates the parameters from their `f32` `gradients`, given in the same order, and returns
    /// the gradients' L2 norm before any clipping. It waits for the device to get the norm. If that
    /// is not finite, it fails with [`ErrorKind::NotFinite`] and changes nothing.
    pub fn step(
        &mut self,
        context: &Context,
        gradients: &[Tensor],
        settings: &AdamWSettings,
    ) -> Result<f64> {
        let context = &context.untaped();
        context.operation("AdamW::step", || {
            settings.validate()?;
            self.check_gradients(gradients)?;
            let gradient = flatten_all(context, gradients)?;
            let squares = context.mul(&gradient, &gradient)?;
            let norm = f64::from(context.sum(&squares, 0)?.to_vec::<f32>()?[0]).sqrt();
            if !norm.is_finite() {
                let kind = ErrorKind::NotFinite;
                return Err(Error::mismatch(kind, "the gradients' norm", "a finite number", norm));
            }
            let clip_scale = settings.clip.map_or(1.0, |clip| (clip / (norm + CLIP_EPS)).min(1.0));
            self.update(context, [gradient, squares], clip_scale, settings)?;
            self.steps = self.steps.saturating_add(1);
            Ok(norm)
        })
    }

    fn check_gradients(&self, gradients: &[Tensor]) -> Result<()> {
        if gradients.len() != self.parameters.len() {
            let kind = ErrorKind::InvalidShape;
            let expected = self.parameters.len();
            return Err(Error::mismatch(
                kind,
                "the number of gradients",
                expected,
                gradients.len(),
            ));
        }
        gradients.iter().zip(&self.parameters).enumerate().try_for_each(
            |(number, (gradient, of))| {
                check::operand(&format!("gradient {number}"), gradient, DType::F32, of.shape())
            },
        )
    }

    /// `powers` are the gradient and its square, before scaling by `clip_scale`. The square that
    /// gave the norm serves the second moment too, since clipping only scales it.
    fn update(
        &self,
        context: &Context,
        powers: [Tensor; 2],
        clip_scale: f64,
        settings: &AdamWSettings,
    ) -> Result<()> {
        let &AdamWSettings { learning_rate, weight_decay, betas, eps, .. } = settings;
        // A constant that changed with each step would need a new kernel each time.
        let number = |value: f64| context.tensor(&[], &[value as f32]);
        let times = |x: &Tensor, factor: f64| context.mul(x, &number(factor)?);
        let [first, second] = [0, 1].map(|row| self.moments.slice(0, row..=row)?.squeeze(0));
        let moments = [first?, second?];
        for (order, power) in powers.into_iter().enumerate() {
            let weight = (1.0 - betas[order]) * clip_scale.powi(order as i32 + 1);
            let decayed = times(&moments[order], betas[order])?;
            context.assign(&moments[order], &decayed)?;
            context.add_into(&moments[order], &times(&power, weight)?)?;
        }
        // Both corrections of the moments' bias are folded into the two numbers.
        let bias_corrections = betas.map(|beta| 1.0 - beta.powf(self.steps as f64 + 1.0));
        let denominator =
            context.add(&context.sqrt(&moments[1])?, &number(eps * bias_corrections[1].sqrt())?)?;
        let rate = learning_rate * bias_corrections[1].sqrt() / bias_corrections[0];
        let mut change = times(&context.div(&moments[0], &denominator)?, -rate)?;
        if weight_decay > 0.0 {
            let decay =
                times(&flatten_all(context, &self.parameters)?, learning_rate * weight_decay)?;
            change = context.sub(&change, &decay)?;
        }
        let sizes: Vec<_> = self.parameters.iter().map(Tensor::elements).collect();
        self.parameters.iter().zip(change.split(0, &sizes)?).try_for_each(|(parameter, change)| {
            context.add_into(parameter, &change.reshape(parameter.shape())?)
        })
    }

    /// The steps that it has taken.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// `[2, elements]`: the first and second moments of the parameters, which lie end to end.
    pub fn moments(&self) -> &Tensor {
        &self.moments
    }

    /// Restores the [`moments`](Self::moments) and [`steps`](Self::steps) of an earlier optimiser
    /// of the same parameters.
    pub fn resume(&mut self, context: &Context, moments: &Tensor, steps: u64) -> Result<()> {
        context.operation("AdamW::resume", || {
            check::operand("moments", moments, DType::F32, self.moments.shape())?;
            context.assign(&self.moments, moments)?;
            self.steps = steps;
            Ok(())
        })
    }
}

fn flatten_all(context: &Context, tensors: &[Tensor]) -> Result<Tensor> {
    let flat = tensors.iter().map(|tensor| context.reshaped(tensor, &[tensor.elements()]));
    context.concatenate(&Vec::from_iter(&flat.collect::<Result<Vec<_>>>()?), 0)
}
