//! The keys of GGUF's metadata that concern text.

pub(super) const MODEL: &str = "tokenizer.ggml.model";
pub(super) const PRE_TOKENIZER: &str = "tokenizer.ggml.pre";
pub(super) const TOKENS: &str = "tokenizer.ggml.tokens";
pub(super) const TYPES: &str = "tokenizer.ggml.token_type";
pub(super) const SCORES: &str = "tokenizer.ggml.scores";
pub(super) const MERGES: &str = "tokenizer.ggml.merges";

pub(super) const ADD_BOS: &str = "tokenizer.ggml.add_bos_token";
pub(super) const ADD_EOS: &str = "tokenizer.ggml.add_eos_token";
pub(super) const ADD_SPACE: &str = "tokenizer.ggml.add_space_prefix";
pub(super) const PREPEND_SCHEME: &str = "tokenizer.ggml.metaspace.prepend_scheme";
pub(super) const NFC: &str = "tokenizer.ggml.normalizer.nfc";
pub(super) const CLEAN_SPACES: &str = "tokenizer.ggml.clean_spaces";
pub(super) const SUPPRESSED: &str = "tokenizer.ggml.suppress_tokens";

pub(super) const BOS: &str = "tokenizer.ggml.bos_token_id";
pub(super) const EOS: &str = "tokenizer.ggml.eos_token_id";
pub(super) const UNKNOWN: &str = "tokenizer.ggml.unknown_token_id";
/// The ends of a text, of a turn and of a message.
pub(super) const ENDS: [&str; 3] =
    [EOS, "tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"];

/// Transformers' name for a special token, and the key of its id.
pub(super) const NAMED: [(&str, &str); 6] = [
    ("bos_token", BOS),
    ("eos_token", EOS),
    ("unk_token", UNKNOWN),
    // The format spells it so.
    ("sep_token", "tokenizer.ggml.seperator_token_id"),
    ("pad_token", "tokenizer.ggml.padding_token_id"),
    ("mask_token", "tokenizer.ggml.mask_token_id"),
];

/// The default template. Any other has a dot and its name after this.
pub(super) const TEMPLATE: &str = "tokenizer.chat_template";
pub(super) const TEMPLATE_NAMES: &str = "tokenizer.chat_templates";

/// Values of `MODEL`.
pub(super) const BYTE_PAIRS: &str = "gpt2";
pub(super) const SENTENCE_PIECE: &str = "llama";
pub(super) const NO_MODEL: &str = "none";
