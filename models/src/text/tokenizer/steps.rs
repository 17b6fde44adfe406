//! What each class puts before and after its vocabulary: how text is normalised, split into words
//! and put together again.

use tokenizers::SplitDelimiterBehavior::Isolated;
use tokenizers::decoders::byte_fallback::ByteFallback;
use tokenizers::decoders::fuse::Fuse;
use tokenizers::decoders::strip::Strip;
use tokenizers::decoders::{self, wordpiece};
use tokenizers::normalizers::{self, BertNormalizer, Lowercase, NFC, Replace};
use tokenizers::pre_tokenizers::bert::BertPreTokenizer;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;
use tokenizers::{DecoderWrapper, NormalizerWrapper, PreTokenizerWrapper};

use super::class::{Class, model_type};
use super::model::Pipeline;
use super::{Tokenizer, tokenizer_error};
use crate::Result;
use crate::files::Settings;

/// SentencePiece's sign for a space.
pub(super) const SPACE: char = '▁';

pub(super) const QWEN2_WORD: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*",
    r"|\s*[\r\n]+|\s+(?!\S)|\s+",
);

pub(super) const MISTRAL_WORD: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

pub(super) struct Steps {
    pub(super) normalizer: Option<NormalizerWrapper>,
    pub(super) pre_tokenizer: Option<PreTokenizerWrapper>,
    pub(super) decoder: Option<DecoderWrapper>,
}

impl Steps {
    /// What `class` puts in place of these, which are from `tokenizer.json`.
    pub(super) fn rebuilt_by(self, class: Class, settings: &Settings) -> Result<Self> {
        let adds_space = |default| settings.get_or("add_prefix_space", default);
        Ok(match class {
            Class::Generic => self,
            Class::Bert | Class::DistilBert => {
                let mut normalizer = BertNormalizer::default();
                normalizer.handle_chinese_chars =
                    settings.get_or("tokenize_chinese_chars", true)?;
                normalizer.strip_accents = settings.optional("strip_accents")?;
                normalizer.lowercase = settings.get_or("do_lower_case", true)?;
                Self {
                    normalizer: Some(normalizer.into()),
                    pre_tokenizer: Some(BertPreTokenizer.into()),
                    decoder: Some(wordpiece::WordPiece::default().into()),
                }
            }
            Class::Roberta | Class::Gpt2 => Self {
                normalizer: None,
                pre_tokenizer: Some(
                    ByteLevel::default().add_prefix_space(adds_space(false)?).into(),
                ),
                decoder: Some(ByteLevel::default().into()),
            },
            Class::Qwen2 => {
                let bytes =
                    ByteLevel::default().add_prefix_space(adds_space(false)?).use_regex(false);
                Self {
                    normalizer: Some(NFC.into()),
                    pre_tokenizer: Some(
                        Sequence::new(vec![regex_splitter(QWEN2_WORD)?, bytes.into()]).into(),
                    ),
                    decoder: Some(ByteLevel::default().into()),
                }
            }
            Class::XlmRoberta => self.for_xlm_roberta(settings)?,
            Class::Llama | Class::CodeLlama => Self::for_llama(class, settings)?,
            Class::Gemma => Self {
                normalizer: Some(Replace::new(" ", SPACE).map_err(tokenizer_error)?.into()),
                pre_tokenizer: None,
                decoder: Some(sentence_piece_decoder(None)?),
            },
        })
    }

    fn for_xlm_roberta(self, settings: &Settings) -> Result<Self> {
        // For this class alone, a null is not the same as no key.
        let adds_space = settings
            .get_or("add_prefix_space", !settings.values.contains_key("add_prefix_space"))?;
        let mut spaces = Metaspace::default();
        spaces.set_prepend_scheme(if adds_space {
            PrependScheme::Always
        } else {
            PrependScheme::Never
        });
        let pre_tokenizer = Sequence::new(vec![WhitespaceSplit.into(), spaces.clone().into()]);
        let normalizer = each_step(self.normalizer.as_ref())
            .iter()
            .find(|step| matches!(step, NormalizerWrapper::Precompiled(_)));
        Ok(Self {
            normalizer: normalizer.cloned(),
            pre_tokenizer: Some(pre_tokenizer.into()),
            decoder: Some(spaces.into()),
        })
    }

    fn for_llama(class: Class, settings: &Settings) -> Result<Self> {
        let adds_space = settings.get_or("add_prefix_space", true)?;
        let mut spaces = Metaspace::default();
        spaces.set_split(false);
        spaces.set_prepend_scheme(if !adds_space {
            PrependScheme::Never
        } else if class == Class::Llama && settings.get_or("legacy", false)? {
            PrependScheme::Always
        } else {
            PrependScheme::First
        });
        let strip = (adds_space || class == Class::CodeLlama).then(|| Strip::new(' ', 1, 0));
        Ok(Self {
            normalizer: None,
            pre_tokenizer: Some(spaces.into()),
            decoder: Some(sentence_piece_decoder(strip)?),
        })
    }
}

pub(super) fn regex_splitter(pattern: &str) -> Result<PreTokenizerWrapper> {
    let is_inverted = false;
    let split = Split::new(SplitPattern::Regex(pattern.to_owned()), Isolated, is_inverted);
    Ok(split.map_err(tokenizer_error)?.into())
}

pub(super) fn sentence_piece_decoder(strip: Option<Strip>) -> Result<DecoderWrapper> {
    let spaces = Replace::new(SPACE.to_string(), " ").map_err(tokenizer_error)?;
    let mut steps = vec![spaces.into(), ByteFallback::new().into(), Fuse::new().into()];
    steps.extend(strip.map(DecoderWrapper::from));
    Ok(decoders::sequence::Sequence::new(steps).into())
}

fn each_step(normalizer: Option<&NormalizerWrapper>) -> &[NormalizerWrapper] {
    match normalizer {
        Some(NormalizerWrapper::Sequence(steps)) => steps.as_ref(),
        Some(step) => std::slice::from_ref(step),
        None => &[],
    }
}

/// Applies `fix_mistral_regex`, which corrects the pattern of the large vocabularies that Mistral
/// converted before transformers 5.
pub(super) fn fix_mistral_regex(tokenizer: &mut Pipeline, config: Option<&Settings>) -> Result<()> {
    let Some(config) = config else { return Ok(()) };
    let version = config.get_or("transformers_version", String::new())?;
    let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
    let with_added_tokens = true;
    let is_affected = matches!(&*model_type(Some(config))?, "mistral" | "ministral")
        && major.is_none_or(|major| major < 5)
        && tokenizer.get_vocab(with_added_tokens).len() > 100_000;
    let rest = match tokenizer.get_pre_tokenizer().filter(|_| is_affected) {
        None => return Ok(()),
        Some(PreTokenizerWrapper::Sequence(steps)) => steps.clone().into_iter().skip(1).collect(),
        Some(PreTokenizerWrapper::Metaspace(_)) => {
            vec![ByteLevel::default().add_prefix_space(false).use_regex(false).into()]
        }
        Some(step) => vec![step.clone()],
    };
    let steps = [regex_splitter(MISTRAL_WORD)?].into_iter().chain(rest).collect();
    tokenizer.with_pre_tokenizer(Some(Sequence::new(steps)));
    Ok(())
}

impl Tokenizer {
    /// Lowers the case of texts as sentence-transformers does: once special tokens have been found.
    pub(crate) fn lower_case(&mut self) -> Result<()> {
        let own = each_step(self.inner.get_normalizer());
        if own.iter().any(|step| matches!(step, NormalizerWrapper::Lowercase(_))) {
            return Ok(());
        }
        let steps = [Lowercase.into()].into_iter().chain(own.iter().cloned()).collect();
        self.inner
            .with_normalizer(Some(normalizers::Sequence::new(steps)))
            .map(drop)
            .map_err(tokenizer_error)
    }
}

/// Whether `token` is one of SentencePiece's fallback bytes, such as `<0xE4>`.
pub(super) fn is_byte_token(token: &str) -> bool {
    token.len() == 6 && token.starts_with("<0x") && token.ends_with('>')
}
