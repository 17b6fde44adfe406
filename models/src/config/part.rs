//! The parameters that a configuration has, and their shapes.

use std::fmt;

use crate::{Config, Norm};

/// Something with a weight, and perhaps a bias.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    WordEmbeddings,
    PositionEmbeddings,
    TokenTypeEmbeddings,
    EmbeddingNorm,
    Layer(usize, LayerPart),
    FinalNorm,
    LmHeadDense,
    LmHeadNorm,
    OutputLayer,
    Pooler,
    BinaryHead,
    TaskDense,
    TaskOutput,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LayerPart {
    AttentionNorm,
    Qkv,
    QueryNorm,
    KeyNorm,
    Projection,
    AttentionOutputNorm,
    MlpNorm,
    Fc1,
    Fc2,
    MlpOutputNorm,
}

impl LayerPart {
    const ALL: [Self; 10] = [
        Self::AttentionNorm,
        Self::Qkv,
        Self::QueryNorm,
        Self::KeyNorm,
        Self::Projection,
        Self::AttentionOutputNorm,
        Self::MlpNorm,
        Self::Fc1,
        Self::Fc2,
        Self::MlpOutputNorm,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::AttentionNorm => "attention_norm",
            Self::Qkv => "qkv",
            Self::QueryNorm => "query_norm",
            Self::KeyNorm => "key_norm",
            Self::Projection => "projection",
            Self::AttentionOutputNorm => "attention_output_norm",
            Self::MlpNorm => "mlp_norm",
            Self::Fc1 => "fc1",
            Self::Fc2 => "fc2",
            Self::MlpOutputNorm => "mlp_output_norm",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Weight,
    Bias,
}

pub(crate) type Parameter = (Part, Kind);

impl Part {
    pub(crate) fn is_norm(self) -> bool {
        use LayerPart::{Fc1, Fc2, Projection, Qkv};
        match self {
            Self::Layer(_, part) => !matches!(part, Qkv | Projection | Fc1 | Fc2),
            _ => matches!(self, Self::EmbeddingNorm | Self::FinalNorm | Self::LmHeadNorm),
        }
    }

    /// Whether transformers keeps it outside the base model. The pooler is inside.
    pub(crate) fn is_in_head(self) -> bool {
        use Part::{BinaryHead, LmHeadDense, LmHeadNorm, OutputLayer, TaskDense, TaskOutput};
        matches!(self, LmHeadDense | LmHeadNorm | OutputLayer | BinaryHead | TaskDense | TaskOutput)
    }

    pub(crate) fn is_embedding(self) -> bool {
        matches!(self, Self::WordEmbeddings | Self::PositionEmbeddings | Self::TokenTypeEmbeddings)
    }

    pub(crate) fn is_qkv(self) -> bool {
        matches!(self, Self::Layer(_, LayerPart::Qkv))
    }

    /// Whether it is row-parallel: in a split model, each rank computes a partial sum of its
    /// result.
    pub(crate) fn is_summed_over_ranks(self) -> bool {
        matches!(self, Self::Layer(_, LayerPart::Projection | LayerPart::Fc2))
    }

    /// Whether it may be several projections of one input.
    pub(crate) fn is_fused(self) -> bool {
        matches!(self, Self::Layer(_, LayerPart::Qkv | LayerPart::Fc1))
    }
}

impl Config {
    /// The shape of a parameter, if the model has it. Matrices are `[outputs, inputs]`. A tied
    /// output layer has no weight of its own.
    pub(crate) fn shape_of(&self, (part, kind): Parameter) -> Option<Vec<usize>> {
        let Self { hidden_size: hidden, mlp_size, vocab_size, head_size, .. } = *self;
        let qkv_rows = (self.heads + 2 * self.key_heads) * head_size;
        let fc1_rows = if self.is_gated { 2 * mlp_size } else { mlp_size };
        let norm = |exists| (exists, vec![hidden], self.norm == Norm::Layer);
        let (exists, weight, has_bias) = match part {
            Part::WordEmbeddings => (true, vec![vocab_size, hidden], false),
            Part::PositionEmbeddings => (
                self.rope.is_none(),
                vec![self.first_position_row() + self.context_length, hidden],
                false,
            ),
            Part::TokenTypeEmbeddings => {
                (self.token_types > 0, vec![self.token_types, hidden], false)
            }
            Part::EmbeddingNorm => norm(self.has_embedding_norm),
            Part::Layer(layer, _) if layer >= self.layers => return None,
            Part::Layer(_, LayerPart::AttentionNorm | LayerPart::MlpNorm) => norm(true),
            Part::Layer(_, LayerPart::QueryNorm | LayerPart::KeyNorm) => {
                (self.has_qk_norms, vec![head_size], self.norm == Norm::Layer)
            }
            Part::Layer(_, LayerPart::AttentionOutputNorm | LayerPart::MlpOutputNorm) => {
                norm(self.has_output_norms)
            }
            Part::Layer(_, LayerPart::Qkv) => (true, vec![qkv_rows, hidden], self.has_qkv_bias),
            Part::Layer(_, LayerPart::Projection) => {
                (true, vec![hidden, self.heads * head_size], self.has_projection_bias)
            }
            Part::Layer(_, LayerPart::Fc1) => (true, vec![fc1_rows, hidden], self.has_mlp_bias),
            Part::Layer(_, LayerPart::Fc2) => (true, vec![hidden, mlp_size], self.has_mlp_bias),
            Part::FinalNorm => norm(self.is_pre_norm),
            Part::LmHeadDense => (self.lm_head.is_some(), vec![hidden, hidden], true),
            Part::LmHeadNorm => norm(self.lm_head.is_some()),
            Part::OutputLayer if self.is_tied && kind == Kind::Weight => return None,
            Part::OutputLayer => {
                (self.has_output_layer, vec![vocab_size, hidden], self.has_output_bias)
            }
            Part::Pooler => (self.has_pooler, vec![hidden, hidden], true),
            Part::BinaryHead => (self.has_binary_head, vec![2, hidden], true),
            Part::TaskDense => {
                (self.task_head.as_ref()?.dense.is_some(), vec![hidden, hidden], true)
            }
            Part::TaskOutput => {
                let head = self.task_head.as_ref()?;
                (true, vec![head.labels.len(), hidden], head.has_bias)
            }
        };
        match kind {
            Kind::Weight => exists.then_some(weight),
            Kind::Bias => (exists && has_bias).then(|| vec![weight[0]]),
        }
    }

    /// Whether the parameter is the weight of a matrix product, and so is packed. A tied embedding
    /// is one: rows can be gathered from a packed table too.
    pub(crate) fn is_matmul_weight(&self, (part, kind): Parameter) -> bool {
        let is_output = part == Part::WordEmbeddings && self.is_tied && self.has_output_layer;
        kind == Kind::Weight && !part.is_norm() && (!part.is_embedding() || is_output)
    }

    /// Every part that a model of this depth could have.
    pub(crate) fn parts(&self) -> impl Iterator<Item = Part> + use<> {
        use Part::*;
        let layers =
            (0..self.layers).flat_map(|layer| LayerPart::ALL.map(|part| Layer(layer, part)));
        let before = [WordEmbeddings, PositionEmbeddings, TokenTypeEmbeddings, EmbeddingNorm];
        let after = [
            FinalNorm,
            LmHeadDense,
            LmHeadNorm,
            OutputLayer,
            Pooler,
            BinaryHead,
            TaskDense,
            TaskOutput,
        ];
        before.into_iter().chain(layers).chain(after)
    }

    /// Every parameter that the model has, with its shape.
    pub(crate) fn parameters(&self) -> impl Iterator<Item = (Parameter, Vec<usize>)> {
        let all = self.parts().flat_map(|part| [(part, Kind::Weight), (part, Kind::Bias)]);
        all.filter_map(|parameter| Some((parameter, self.shape_of(parameter)?)))
    }
}

/// The names of [`ModelSetter`](crate::ModelSetter)'s arguments. The alternate form is the part's
/// [scope](tensorhal::Context::scope), which for a part of a layer lies within the layer's.
impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::WordEmbeddings => "embeddings.word",
            Self::PositionEmbeddings => "embeddings.position",
            Self::TokenTypeEmbeddings => "embeddings.token_type",
            Self::EmbeddingNorm => "embeddings.norm",
            Self::Layer(layer, part) => {
                let separator = if f.alternate() { '/' } else { '.' };
                return write!(f, "layers.{layer}{separator}{}", part.name());
            }
            Self::FinalNorm => "final_norm",
            Self::LmHeadDense => "lm_head.dense",
            Self::LmHeadNorm => "lm_head.norm",
            Self::OutputLayer => "output_layer",
            Self::Pooler => "pooler",
            Self::BinaryHead => "binary_head",
            Self::TaskDense => "task_head.dense",
            Self::TaskOutput => "task_head.output",
        })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Weight { "weight" } else { "bias" })
    }
}
