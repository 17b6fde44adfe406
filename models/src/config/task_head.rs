//! The head of a model that classifies.

use tensorhal::Activation;

/// What a [`TaskHead`] gives logits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HeadInput {
    /// Each token.
    EachToken,
    /// Each sequence, from the output of BERT's pooler.
    Pooler,
    /// Each sequence, from its first token.
    FirstToken,
    /// Each sequence, from its last token.
    LastToken {
        /// A token id that is skipped as padding, even where the attention mask keeps it.
        padding_token: Option<u32>,
    },
}

/// A head for sequence or token classification. Start from [`TaskHead::new`] and set the fields.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TaskHead {
    /// What is classified.
    pub input: HeadInput,
    /// The name of each logit.
    pub labels: Vec<String>,
    /// If set, a dense layer and this activation come before the layer that gives the logits.
    pub dense: Option<Activation>,
    /// The layer that gives the logits has a bias.
    pub has_bias: bool,
}

impl TaskHead {
    /// One linear layer, with a bias.
    pub fn new(input: HeadInput, labels: Vec<String>) -> Self {
        Self { input, labels, dense: None, has_bias: true }
    }
}
