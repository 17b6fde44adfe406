//! The operations of the case-file format, with their options and the names of their tensors.

use std::fmt::Display;
use std::str::FromStr;

use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use tensorhal::hal::{BinaryOp, Reduction, UnaryOp};
use tensorhal::{Activation, Causal};

use crate::{Error, Result};

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Operation {
    Linear {
        #[serde(default, deserialize_with = "by_name")]
        activation: Activation,
    },
    Matmul {},
    Activation {
        #[serde(default, deserialize_with = "by_name")]
        kind: Activation,
    },
    Softmax {
        #[serde(default = "last_axis")]
        axis: isize,
    },
    LayerNorm(Norm),
    RmsNorm(Norm),
    ResidualAdd(ResidualAdd),
    Rope {
        #[serde(default)]
        interleaved: bool,
    },
    Dropout {
        #[serde(default)]
        p: f64,
        #[serde(default)]
        seed: u64,
        #[serde(default)]
        offset: u64,
    },
    Attention(Attention),
    MultiHeadAttention(Attention),
    ToNz {},
    GatedActivation {
        #[serde(default, deserialize_with = "by_name")]
        kind: Activation,
    },
    Copy {},
    Fill {
        #[serde(default)]
        value: f64,
    },
    Arange {
        #[serde(default)]
        start: i64,
        end: i64,
    },
    Unary {
        #[serde(deserialize_with = "by_name")]
        kind: UnaryOp,
    },
    Binary {
        #[serde(deserialize_with = "by_name")]
        kind: BinaryOp,
    },
    Select {},
    Reduce {
        #[serde(deserialize_with = "by_name")]
        kind: Reduction,
        #[serde(default = "last_axis")]
        axis: isize,
    },
    Gather {
        #[serde(default)]
        axis: isize,
    },
    Scatter {
        #[serde(default)]
        axis: isize,
    },
    Uniform {
        shape: Vec<usize>,
        #[serde(default)]
        seed: u64,
        #[serde(default)]
        offset: u64,
    },
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Norm {
    pub(crate) eps: f64,
    #[serde(default)]
    pub(crate) store_sum: bool,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ResidualAdd {
    pub(crate) mp_size: usize,
    #[serde(default)]
    pub(crate) mlp_after_attn: bool,
    #[serde(default)]
    pub(crate) pre_layer_norm: bool,
    #[serde(default)]
    pub(crate) add_bias: bool,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Attention {
    pub(crate) scale: Option<f64>,
    #[serde(deserialize_with = "by_name")]
    pub(crate) causal: Causal,
    pub(crate) dropout: f64,
    pub(crate) seed: u64,
    pub(crate) offset: u64,
    /// With `heads`, given for multi-head attention and for nothing else.
    pub(crate) batch: usize,
    pub(crate) heads: usize,
}

fn last_axis() -> isize {
    -1
}

fn by_name<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    deserializer: D,
) -> Result<T, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
}

/// Says in the format's own words what serde refused, and in which option.
fn reword(error: serde_path_to_error::Error<serde_json::Error>) -> Error {
    let (path, text) = (error.path().to_string(), error.inner().to_string());
    let place = if path == "." { "op" } else { &path };
    let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
    // Serde's own words come before any quoted input.
    let (words, quoted) = cause.split_at(cause.find(['`', '"']).unwrap_or(cause.len()));
    let words = words.replace("variant", "operation").replace("field", "option");
    Error::Invalid(format!("{place}: {words}{quoted}"))
}

impl Operation {
    /// `attrs` is a JSON object.
    pub(crate) fn parse(name: &str, attrs: &str) -> Result<Self> {
        let given: Map<String, Value> = serde_json::from_str(attrs).map_err(|error| {
            Error::Invalid(format!("attrs: expected a JSON object, got {attrs:?} ({error})"))
        })?;
        // The text is parsed again, because a map has already dropped a repeated option.
        let tagged = format!("{{{}:{attrs}}}", Value::from(name));
        let mut parser = serde_json::Deserializer::from_str(&tagged);
        let operation = serde_path_to_error::deserialize(&mut parser).map_err(reword)?;
        for option in ["batch", "heads"] {
            let problem = match (&operation, given.contains_key(option)) {
                (Self::MultiHeadAttention(_), false) => "missing",
                (Self::Attention(_), true) => "unknown",
                _ => continue,
            };
            return Err(Error::Invalid(format!("{name}: {problem} option `{option}`")));
        }
        Ok(operation)
    }

    /// The names of the required inputs, and of the optional ones.
    pub(crate) fn inputs(&self) -> (&'static [&'static str], &'static [&'static str]) {
        match self {
            Self::Linear { .. } => (&["x", "weight"], &["bias"]),
            Self::Matmul {} | Self::Binary { .. } => (&["a", "b"], &[]),
            Self::Unary { .. } | Self::Reduce { .. } => (&["x"], &[]),
            Self::GatedActivation { .. } => (&["gate", "up"], &[]),
            Self::Copy {} => (&["destination", "source"], &[]),
            Self::Fill { .. } => (&["destination"], &[]),
            Self::Arange { .. } | Self::Uniform { .. } => (&[], &[]),
            Self::Select {} => (&["condition", "if_true", "if_false"], &[]),
            Self::Gather { .. } => (&["x", "indices"], &[]),
            Self::Scatter { .. } => (&["destination", "indices", "source"], &[]),
            Self::Activation { .. }
            | Self::Softmax { .. }
            | Self::Dropout { .. }
            | Self::ToNz {} => (&["x"], &[]),
            Self::LayerNorm(_) => (&["x", "gamma"], &["beta", "bias", "residual"]),
            Self::RmsNorm(_) => (&["x", "gamma"], &["residual"]),
            Self::ResidualAdd(_) => {
                (&["hidden", "residual"], &["attn_output", "attn_bias", "final_bias"])
            }
            Self::Rope { .. } => (&["x", "cos", "sin", "positions"], &[]),
            Self::Attention(_) => (&["q", "k", "v"], &["mask", "keep", "key_lengths"]),
            Self::MultiHeadAttention(_) => (
                &["query", "key", "value", "q_weight", "k_weight", "v_weight", "out_weight"],
                &["q_bias", "k_bias", "v_bias", "out_bias", "mask", "keep"],
            ),
        }
    }

    pub(crate) fn outputs(&self) -> &'static [&'static str] {
        match self {
            Self::LayerNorm(norm) | Self::RmsNorm(norm) if norm.store_sum => &["y", "sum"],
            _ => &["y"],
        }
    }
}
