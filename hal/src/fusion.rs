//! Named switches for fused kernels.

use std::fmt;
use std::str::FromStr;

use crate::{Error, ErrorKind, Result};

crate::named_enum! {
    /// A family of fused kernels.
    ///
    /// With one turned off, its operations run as primitives. That changes the route and the
    /// speed, and the answer only by rounding.
    "fusion" pub enum Fusion {
        /// Scores, masks, softmax, dropout and the weighted sum.
        Attention = "attention" since FIRST,
        /// A linear layer's product with its bias and activation.
        LinearEpilogue = "linear_epilogue" since FIRST,
        /// A layer or RMS norm of one input.
        Norm = "norm" since FIRST,
        /// A layer or RMS norm with the addition of a bias or residual before it.
        ResidualNorm = "residual_norm" since FIRST,
        /// The residual add.
        ResidualAdd = "residual_add" since FIRST,
        /// An activation function.
        Activation = "activation" since FIRST,
        /// An activation and its product with a second input.
        GatedActivation = "gated_activation" since FIRST,
        /// Softmax.
        Softmax = "softmax" since FIRST,
        /// Rotary position embedding.
        Rope = "rope" since FIRST,
        /// Drawing a dropout mask and applying it.
        Dropout = "dropout" since FIRST,
        /// The element-wise functions that are not primitives, such as `floor` and `pow`.
        Math = "math" since CONVOLUTION_AND_SORT,
        /// A convolution with its bias.
        Convolution = "convolution" since CONVOLUTION_AND_SORT,
        /// Sorting and top-k.
        Sort = "sort" since CONVOLUTION_AND_SORT,
        /// The cumulative sum.
        CumulativeSum = "cumulative_sum" since CONVOLUTION_AND_SORT,
        /// Adding slices by index.
        ScatterAdd = "scatter_add" since CONVOLUTION_AND_SORT,
        /// Choosing single elements by index.
        GatherElements = "gather_elements" since CONVOLUTION_AND_SORT,
        /// A program's own operations, if they have a decomposition to run instead.
        Custom = "custom" since CONVOLUTION_AND_SORT,
        /// Attention that reads keys and values directly from a paged cache.
        PagedAttention = "paged_attention" since PAGED_CACHE,
        /// Rotary position embedding, fused with the write to a key-value cache.
        RopeAndCache = "rope_and_cache" since PAGED_CACHE,
        /// The gradients of an activation, plain or gated.
        ActivationGradient = "activation_gradient" since GRADIENTS,
        /// The gradient of a layer or RMS norm with respect to its input.
        NormGradient = "norm_gradient" since GRADIENTS,
        /// The gradients of attention with respect to its queries, keys and values.
        AttentionGradient = "attention_gradient" since GRADIENTS,
        /// The cross-entropy of logits, with its gradient.
        CrossEntropy = "cross_entropy" since GRADIENTS,
    }
}

/// A set of [`Fusion`]s. As text it is `all`, `none` or names with commas between.
///
/// ```
/// use tensorhal_hal::{Fusion, Fusions};
///
/// let chosen: Fusions = "attention,rope".parse()?;
/// assert_eq!(chosen, Fusions::none().with(Fusion::Attention).with(Fusion::Rope));
/// # Ok::<(), tensorhal_hal::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fusions(u64);

impl Fusions {
    /// Every fusion.
    pub const fn all() -> Self {
        Self((1 << Fusion::ALL.len()) - 1)
    }

    /// No fusion.
    pub const fn none() -> Self {
        Self(0)
    }

    /// This set with `fusion` on.
    #[must_use]
    pub const fn with(self, fusion: Fusion) -> Self {
        Self(self.0 | 1 << fusion as u32)
    }

    /// This set with `fusion` off.
    #[must_use]
    pub const fn without(self, fusion: Fusion) -> Self {
        Self(self.0 & !(1 << fusion as u32))
    }

    /// Whether `fusion` is on.
    pub const fn contains(self, fusion: Fusion) -> bool {
        self.0 & 1 << fusion as u32 != 0
    }

    /// The fusions that are on.
    pub fn iter(self) -> impl Iterator<Item = Fusion> {
        Fusion::ALL.iter().copied().filter(move |&fusion| self.contains(fusion))
    }
}

impl FromStr for Fusions {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "all" => Ok(Self::all()),
            "none" => Ok(Self::none()),
            _ => text.split(',').try_fold(Self::none(), |chosen, name| {
                let fusion = name.trim().parse().map_err(|_| unknown_fusion(name))?;
                Ok(chosen.with(fusion))
            }),
        }
    }
}

fn unknown_fusion(name: &str) -> Error {
    let names: Vec<_> = Fusions::all().iter().map(Fusion::name).collect();
    let expected = format!("all, none or a list from {}", names.join(", "));
    Error::mismatch(ErrorKind::InvalidOption, "fusion", expected, format_args!("{name:?}"))
}

impl fmt::Display for Fusions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::all() {
            f.pad("all")
        } else if *self == Self::none() {
            f.pad("none")
        } else {
            f.pad(&self.iter().map(Fusion::name).collect::<Vec<_>>().join(","))
        }
    }
}

impl fmt::Debug for Fusions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_round_trips() {
        for set in [Fusions::all(), Fusions::none(), Fusions::all().without(Fusion::Rope)] {
            assert_eq!(set.to_string().parse::<Fusions>().unwrap(), set);
        }
    }

    #[test]
    fn an_unknown_name_is_refused() {
        for text in ["", "attention,", "flash", "all,rope"] {
            assert_eq!(text.parse::<Fusions>().unwrap_err().kind(), ErrorKind::InvalidOption);
        }
    }
}
