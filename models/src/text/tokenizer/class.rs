//! Which of transformers' classes reads a folder, and what that class assumes.

use serde_json::{Map, Value, json};

use crate::Result;
use crate::files::Settings;

/// All but `Generic` take only the vocabulary from `tokenizer.json`, and build the rest anew.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Generic,
    Bert,
    DistilBert,
    Roberta,
    XlmRoberta,
    Gpt2,
    Llama,
    CodeLlama,
    Qwen2,
    Gemma,
}

/// The algorithm that splits a word into tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Algorithm {
    WordPiece,
    Bpe,
    Unigram,
}

/// Classes that split text with Python code, so that no `tokenizer.json` describes them.
const WRITTEN_IN_PYTHON: [&str; 14] = [
    "Bartpho",
    "BertGeneration",
    "BertJapanese",
    "Bertweet",
    "BioGpt",
    "ByT5",
    "CTRL",
    "Cpm",
    "Esm",
    "Flaubert",
    "GPTSw3",
    "Phobert",
    "RoCBert",
    "XLM",
];

const KEY: &str = "tokenizer_class";

impl Class {
    /// As `AutoTokenizer` chooses. `config` is `config.json`, and `described` is the text of
    /// `tokenizer.json`.
    pub(super) fn choose(
        settings: &Settings,
        config: Option<&Settings>,
        described: Option<&str>,
    ) -> Result<Self> {
        let model_type = model_type(config)?;
        let has_own_code = settings.values.get("auto_map").is_some_and(|classes| {
            classes.is_array() || classes.get("AutoTokenizer").is_some_and(Value::is_array)
        });
        if has_own_code {
            log::warn!("{}: the tokenizer's code in auto_map is not run", settings.path.display());
        }
        let Some(declaring) = [settings].into_iter().chain(config).find(|file| file.is_set(KEY))
        else {
            return Ok(Self::default_for_model(&model_type));
        };
        // These models so often name the wrong class that transformers ignores the key for them.
        if !has_own_code && matches!(&*model_type, "mistral" | "ministral" | "qwen2") {
            return Ok(Self::default_for_model(&model_type));
        }
        let declared = declaring.get::<String>(KEY)?;
        let name = declared.trim_end_matches("Fast").trim_end_matches("Tokenizer");
        let is_byte_level = || described.is_some_and(|text| text.contains("\"ByteLevel\""));
        match Self::named(name) {
            Some(Self::Llama) if !has_own_code && is_byte_level() => Ok(Self::Generic),
            Some(class) => Ok(class),
            None if described.is_none() || WRITTEN_IN_PYTHON.contains(&name) => {
                Err(declaring.unsupported(KEY))
            }
            None => {
                let problem = declaring.unsupported(KEY);
                log::warn!("{problem}, so tokenizer.json is used as it is");
                Ok(Self::Generic)
            }
        }
    }

    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "PreTrained" | "TokenizersBackend" | "Bloom" => Self::Generic,
            "Bert" | "Electra" | "Lxmert" | "MobileBert" | "SqueezeBert" => Self::Bert,
            "DistilBert" => Self::DistilBert,
            "Roberta" | "Bart" | "LED" | "Longformer" | "Mvp" => Self::Roberta,
            "XLMRoberta" => Self::XlmRoberta,
            "GPT2" => Self::Gpt2,
            "Llama" => Self::Llama,
            "CodeLlama" => Self::CodeLlama,
            "Qwen2" => Self::Qwen2,
            "Gemma" => Self::Gemma,
            _ => return None,
        })
    }

    fn default_for_model(model_type: &str) -> Self {
        match model_type {
            "bert" | "distilbert" => Self::Bert,
            "roberta" => Self::Roberta,
            "xlm-roberta" => Self::XlmRoberta,
            "gpt2" => Self::Gpt2,
            "qwen2" | "qwen3" => Self::Qwen2,
            "gemma3" | "gemma3_text" => Self::Gemma,
            _ => Self::Generic,
        }
    }

    /// The generic class takes any.
    pub(super) fn algorithm(self) -> Option<Algorithm> {
        match self {
            Self::Generic => None,
            Self::Bert | Self::DistilBert => Some(Algorithm::WordPiece),
            Self::XlmRoberta => Some(Algorithm::Unigram),
            Self::Roberta
            | Self::Gpt2
            | Self::Llama
            | Self::CodeLlama
            | Self::Qwen2
            | Self::Gemma => Some(Algorithm::Bpe),
        }
    }

    /// The special tokens that it has unless its files name others. A null keeps the padding token
    /// of `tokenizer.json` from becoming one.
    pub(super) fn special_tokens(self) -> Map<String, Value> {
        let tokens = match self {
            Self::Generic => json!({}),
            Self::Bert | Self::DistilBert => json!({
                "unk_token": "[UNK]", "sep_token": "[SEP]", "pad_token": "[PAD]",
                "cls_token": "[CLS]", "mask_token": "[MASK]",
            }),
            Self::Roberta | Self::XlmRoberta => json!({
                "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "sep_token": "</s>",
                "pad_token": "<pad>", "cls_token": "<s>", "mask_token": "<mask>",
            }),
            Self::Gpt2 => json!({
                "bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>",
                "unk_token": "<|endoftext|>", "pad_token": null,
            }),
            Self::Llama => json!({"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}),
            Self::CodeLlama => json!({
                "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>",
                "prefix_token": "▁<PRE>", "middle_token": "▁<MID>", "suffix_token": "▁<SUF>",
                "eot_token": "▁<EOT>", "fill_token": "<FILL_ME>",
            }),
            Self::Qwen2 => json!({
                "eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>",
                "pad_token": "<|endoftext|>",
            }),
            Self::Gemma => json!({
                "bos_token": "<bos>", "eos_token": "<eos>", "unk_token": "<unk>",
                "pad_token": "<pad>", "mask_token": "<mask>",
            }),
        };
        tokens.as_object().cloned().unwrap_or_default()
    }
}

/// Empty if there is none.
pub(super) fn model_type(config: Option<&Settings>) -> Result<String> {
    config.map_or(Ok(String::new()), |config| config.get_or("model_type", String::new()))
}
