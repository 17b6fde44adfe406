//! Sentence embeddings, pooled and normalised as a sentence-transformers folder says.

use serde::Deserialize;
use tensorhal::Context;

use super::tokenizer::Encoded;
use crate::error::require;
use crate::files::{Settings, read_json};
use crate::source::Source;
use crate::{Batch, Config, Result, Tokenizer, Transformer};

const MODULES: &str = "modules.json";
const MODEL_SETTINGS: &str = "sentence_bert_config.json";
const PROMPTS: &str = "config_sentence_transformers.json";
/// Texts are run in batches of about this many tokens, which bounds the memory.
const BATCH_TOKENS: usize = 8192;

#[derive(Clone, Copy, Debug)]
enum Pooling {
    First,
    Max,
    Mean,
    SumOverRoot,
    WeightedMean,
    Last,
}

/// Each one's name, and its flag in older files, in the order in which several are joined.
const POOLINGS: [(Pooling, &str, &str); 6] = [
    (Pooling::First, "cls", "pooling_mode_cls_token"),
    (Pooling::Max, "max", "pooling_mode_max_tokens"),
    (Pooling::Mean, "mean", "pooling_mode_mean_tokens"),
    (Pooling::SumOverRoot, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    (Pooling::WeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"),
    (Pooling::Last, "lasttoken", "pooling_mode_lasttoken"),
];

#[derive(Deserialize)]
struct Module {
    path: String,
    #[serde(rename = "type")]
    class: String,
}

fn modules(source: &Source) -> Result<Option<Vec<Module>>> {
    source.find(MODULES)?.map(|path| read_json(&path)).transpose()
}

/// The files that make a model a sentence embedder.
pub(crate) fn sentence_files(source: &Source) -> Result<Vec<String>> {
    let folders = modules(source)?.into_iter().flatten().filter(|module| !module.path.is_empty());
    let own = folders.flat_map(|module| {
        ["config.json", "model.safetensors", "pytorch_model.bin"]
            .map(|file| format!("{}/{file}", module.path))
    });
    Ok([MODULES, MODEL_SETTINGS, PROMPTS].map(str::to_owned).into_iter().chain(own).collect())
}

/// Turns texts into vectors, from [`Checkpoint::embedder`](crate::Checkpoint::embedder).
///
/// ```
/// let cpu = tensorhal::open("cpu")?;
/// let checkpoint = tensorhal_models::Checkpoint::open("tests/fixtures/sentences")?;
/// let (embedder, model) = (checkpoint.embedder()?, checkpoint.load(&cpu)?);
/// let embeddings = embedder.embed(&cpu, &model, &["A cat sat.", "It rained."])?;
/// assert_eq!(embeddings[1].values.len(), model.config().hidden_size);
/// # Ok::<(), tensorhal_models::Error>(())
/// ```
#[derive(Debug)]
pub struct Embedder {
    tokenizer: Tokenizer,
    max_tokens: usize,
    prompt: String,
    lowers_case: bool,
    poolings: Vec<Pooling>,
    normalises: bool,
}

/// One text's vector.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SentenceEmbedding {
    /// The vector.
    pub values: Vec<f32>,
    /// How many tokens were cut from the end of the text, to fit the model's limit.
    pub tokens_cut: usize,
}

impl Embedder {
    pub(crate) fn open(source: &Source, config: &Config, tokenizer: Tokenizer) -> Result<Self> {
        let model = source.settings(MODEL_SETTINGS)?;
        let for_tokenizer = source.settings("tokenizer_config.json")?;
        // No limit is written as an enormous number.
        let limit = |settings: &Option<Settings>, key| {
            settings.as_ref().map_or(Ok(None), |settings| settings.optional::<f64>(key))
        };
        let limit = limit(&model, "max_seq_length")?.or(limit(&for_tokenizer, "model_max_length")?);
        let limit =
            limit.map(|limit| limit as usize).or(tokenizer.max_length()).unwrap_or(usize::MAX);
        let mut embedder = Embedder {
            tokenizer,
            max_tokens: limit.min(config.context_length),
            prompt: source
                .settings(PROMPTS)?
                .map_or(Ok(String::new()), |settings| default_prompt(&settings))?,
            lowers_case: model.is_some_and(|settings| settings.is_set("do_lower_case")),
            poolings: Vec::new(),
            normalises: false,
        };
        let Some(modules) = modules(source)? else {
            let (pooling, name) = if config.is_causal {
                (Pooling::Last, "last token")
            } else {
                (Pooling::Mean, "mean of its tokens")
            };
            log::warn!(
                "{source} has no {MODULES}, so a text's embedding is the {name}, not normalised"
            );
            return Ok(Embedder { poolings: vec![pooling], ..embedder });
        };
        for Module { path, class } in modules {
            match class.rsplit('.').next() {
                Some("Transformer") if path.is_empty() => {}
                Some("Pooling") => {
                    let path = source.require(&format!("{path}/config.json"))?;
                    embedder.read_pooling(&Settings::read(&path)?)?;
                }
                Some("Normalize") => embedder.normalises = true,
                _ => {
                    let problem = format!("the module {class} in {MODULES} is not supported");
                    return Err(source.error(problem));
                }
            }
        }
        if embedder.poolings.is_empty() { Err(source.lacks("pooling mode")) } else { Ok(embedder) }
    }
}

fn default_prompt(settings: &Settings) -> Result<String> {
    settings.refuse_any_of(&["truncate_dim"])?;
    let Some(name) = settings.optional::<String>("default_prompt_name")? else {
        return Ok(String::new());
    };
    Settings { path: settings.path.clone(), values: settings.get("prompts")? }.get(&name)
}

impl Embedder {
    fn read_pooling(&mut self, settings: &Settings) -> Result<()> {
        if !self.prompt.is_empty() {
            settings.insist_on::<bool>("include_prompt", true)?;
        }
        let named = |name: String| {
            POOLINGS.iter().find(|(_, known, _)| *known == name).map(|(pooling, ..)| *pooling)
        };
        self.poolings = match settings.one_or_more("pooling_mode")? {
            Some(names) => names
                .into_iter()
                .map(named)
                .collect::<Option<_>>()
                .ok_or_else(|| settings.unsupported("pooling_mode"))?,
            None => POOLINGS
                .iter()
                .filter(|(.., flag)| settings.is_set(flag))
                .map(|(pooling, ..)| *pooling)
                .collect(),
        };
        Ok(())
    }

    /// A vector for each text, in order. `model` is the checkpoint's.
    pub fn embed(
        &self,
        context: &Context,
        model: &Transformer,
        texts: &[impl AsRef<str>],
    ) -> Result<Vec<SentenceEmbedding>> {
        let mut encoded = Vec::new();
        for (number, text) in texts.iter().enumerate() {
            let text = format!("{}{}", self.prompt, text.as_ref());
            let text = if self.lowers_case { text.to_lowercase() } else { text };
            let Encoded { ids: tokens, tokens_cut: cut, .. } =
                self.tokenizer.encode_within(text.trim(), None, self.max_tokens)?;
            let name = if texts.len() == 1 {
                "the text".to_owned()
            } else {
                format!("text {}", number + 1)
            };
            require!(!tokens.is_empty(), "{name} has no tokens");
            encoded.push((number, tokens, cut));
        }
        // Texts of like length go together, so that attention takes few launches.
        encoded.sort_by_key(|(_, tokens, _)| std::cmp::Reverse(tokens.len()));
        let width = model.config().hidden_size;
        let (mut rest, mut embeddings) = (&encoded[..], Vec::new());
        while let Some((_, longest, _)) = rest.first() {
            let group;
            (group, rest) = rest.split_at((BATCH_TOKENS / longest.len()).clamp(1, rest.len()));
            let batch = Batch::new(&group.iter().map(|(_, tokens, _)| tokens).collect::<Vec<_>>());
            let hidden = model.hidden_states(context, &batch)?.to_f32_vec()?;
            for (&(number, _, tokens_cut), span) in group.iter().zip(batch.spans()) {
                let values = self.pool(&hidden[span.start * width..span.end * width], width);
                embeddings.push((number, SentenceEmbedding { values, tokens_cut }));
            }
        }
        embeddings.sort_by_key(|(number, _)| *number);
        Ok(embeddings.into_iter().map(|(_, embedding)| embedding).collect())
    }

    fn pool(&self, hidden: &[f32], width: usize) -> Vec<f32> {
        let count = (hidden.len() / width) as f64;
        let pooled = |pooling: Pooling, feature: usize| {
            let mut values = hidden[feature..].iter().step_by(width).map(|&value| f64::from(value));
            match pooling {
                Pooling::First => values.next().unwrap_or(0.0),
                Pooling::Last => values.next_back().unwrap_or(0.0),
                Pooling::Max => values.fold(f64::NEG_INFINITY, f64::max),
                Pooling::Mean => values.sum::<f64>() / count,
                Pooling::SumOverRoot => values.sum::<f64>() / count.sqrt(),
                Pooling::WeightedMean => {
                    let weighted = values.zip(1..).map(|(value, weight)| value * f64::from(weight));
                    weighted.sum::<f64>() / (count * (count + 1.0) / 2.0)
                }
            }
        };
        let values: Vec<_> = self
            .poolings
            .iter()
            .flat_map(|&pooling| (0..width).map(move |feature| pooled(pooling, feature)))
            .collect();
        let length = if self.normalises {
            values.iter().map(|value| value * value).sum::<f64>().sqrt().max(1e-12)
        } else {
            1.0
        };
        values.into_iter().map(|value| (value / length) as f32).collect()
    }
}
