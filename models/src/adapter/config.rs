//! An adapter's `adapter_config.json`, read as PEFT reads it.

use fancy_regex::Regex;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::Result;
use crate::files::Settings;

/// Keys that are used, or that matter only to training or bookkeeping. `fan_in_fan_out` is safe to
/// ignore: it does not change a factor's shape, and the model's own layout decides it.
const KNOWN_KEYS: [&str; 29] = [
    "alpha_pattern",
    "astra_config",
    "auto_mapping",
    "base_model_name_or_path",
    "bias",
    "corda_config",
    "eva_config",
    "exclude_modules",
    "fan_in_fan_out",
    "inference_mode",
    "init_lora_weights",
    "layers_pattern",
    "layers_to_transform",
    "loftq_config",
    "lora_alpha",
    "lora_dropout",
    "lora_ga_config",
    "megatron_core",
    "merge_weights",
    "peft_type",
    "peft_version",
    "qalora_group_size",
    "r",
    "rank_pattern",
    "revision",
    "runtime_config",
    "target_modules",
    "task_type",
    "use_rslora",
];

/// Keys that would change the results. PEFT's variants of LoRA are refused too, by their names:
/// `use_…` or `…_config`.
const UNSUPPORTED_KEYS: [&str; 8] = [
    "alora_invocation_tokens",
    "enable_lora",
    "ensure_weight_tying",
    "layer_replication",
    "lora_bias",
    "modules_to_save",
    "target_parameters",
    "trainable_token_indices",
];

/// Initialisations that leave the base model alone. The others, such as PiSSA and LoftQ, change it
/// in a way that the adapter's files do not record.
const PLAIN_INITIALISATIONS: [&str; 3] = ["gaussian", "eva", "orthogonal"];

#[derive(Debug)]
pub(super) struct LoraConfig {
    rank: PerModule<usize>,
    alpha: PerModule<f64>,
    is_rank_stabilised: bool,
    targets: Option<Modules>,
    excluded: Option<Modules>,
    /// If there are any, only these layers are adapted.
    layers: Vec<usize>,
    /// The whole file, which training reads more of and passes on.
    pub(super) settings: Settings,
}

/// A value with exceptions, of which the first to match the end of a module's name wins.
#[derive(Debug)]
struct PerModule<T> {
    default_value: T,
    exceptions: Vec<(Regex, T)>,
}

#[derive(Debug)]
enum Modules {
    Suffixes(Vec<String>),
    Matching(Regex),
}

/// Uses `fancy_regex`, because Python's patterns may have lookaround.
fn full_match_regex(settings: &Settings, key: &str, pattern: &str) -> Result<Regex> {
    Regex::new(&format!("^(?:{pattern})$"))
        .map_err(|error| settings.error(format_args!("{key}: {error}")))
}

fn matches(pattern: &Regex, module: &str) -> bool {
    pattern.is_match(module).is_ok_and(|found| found)
}

/// Whether `suffix` is the whole of a module's name, or its last parts.
pub(super) fn has_name_suffix(module: &str, suffix: &str) -> bool {
    module.strip_suffix(suffix).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

impl<T: Copy + DeserializeOwned> PerModule<T> {
    fn parse(settings: &Settings, key: &str, exceptions_key: &str) -> Result<Self> {
        let exception = |(suffix, value): (String, Value)| {
            let value = serde_json::from_value(value)
                .map_err(|error| settings.error(format_args!("{exceptions_key}: {error}")))?;
            Ok((
                full_match_regex(settings, exceptions_key, &format!(r"(?:.*\.)?(?:{suffix})"))?,
                value,
            ))
        };
        let exceptions = settings.get_or(exceptions_key, Map::new())?.into_iter().map(exception);
        Ok(Self {
            default_value: settings.get(key)?,
            exceptions: exceptions.collect::<Result<_>>()?,
        })
    }

    fn of(&self, module: &str) -> T {
        let exception = self.exceptions.iter().find(|(pattern, _)| matches(pattern, module));
        exception.map_or(self.default_value, |&(_, value)| value)
    }
}

impl Modules {
    fn parse(settings: &Settings, key: &str) -> Result<Option<Self>> {
        Ok(match settings.values.get(key) {
            // PEFT expands this before it saves, so only the stored tensors say what is adapted.
            Some(Value::String(text)) if text == "all-linear" => None,
            Some(Value::String(text)) => {
                Some(Self::Matching(full_match_regex(settings, key, text)?))
            }
            _ => settings.optional(key)?.map(Self::Suffixes),
        })
    }

    fn contains(&self, module: &str) -> bool {
        match self {
            Self::Suffixes(suffixes) => {
                suffixes.iter().any(|suffix| has_name_suffix(module, suffix))
            }
            Self::Matching(pattern) => matches(pattern, module),
        }
    }
}

impl LoraConfig {
    pub(super) fn parse(settings: Settings) -> Result<Self> {
        settings.refuse_unless::<String>("peft_type", "LORA")?;
        settings.refuse_unless::<String>("bias", "none")?;
        settings.refuse_any_of(&UNSUPPORTED_KEYS)?;
        if let Some(Value::String(name)) = settings.values.get("init_lora_weights")
            && !PLAIN_INITIALISATIONS.contains(&&*name.to_lowercase())
        {
            return Err(settings.unsupported("init_lora_weights"));
        }
        let is_unknown =
            |key: &&String| settings.is_set(key) && !KNOWN_KEYS.contains(&key.as_str());
        for key in settings.values.keys().filter(is_unknown) {
            if key.starts_with("use_") || key.ends_with("_config") {
                return Err(settings.unsupported(key));
            }
            log::warn!("{}", settings.error(format_args!("{key} is unknown, and is left out")));
        }
        let rank = PerModule::parse(&settings, "r", "rank_pattern")?;
        if rank.default_value == 0 || rank.exceptions.iter().any(|&(_, rank)| rank == 0) {
            return Err(settings.error("r and rank_pattern: expected 1 or more, got 0"));
        }
        Ok(Self {
            rank,
            alpha: PerModule::parse(&settings, "lora_alpha", "alpha_pattern")?,
            is_rank_stabilised: settings.get_or("use_rslora", false)?,
            targets: Modules::parse(&settings, "target_modules")?,
            excluded: Modules::parse(&settings, "exclude_modules")?,
            layers: settings.one_or_more("layers_to_transform")?.unwrap_or_default(),
            settings,
        })
    }

    pub(super) fn rank(&self, module: &str) -> usize {
        self.rank.of(module)
    }

    pub(super) fn scale(&self, module: &str) -> f64 {
        let rank = self.rank(module) as f64;
        self.alpha.of(module) / if self.is_rank_stabilised { rank.sqrt() } else { rank }
    }

    /// Whether PEFT would adapt `module`, which is in `layer`. `None` if the settings do not say.
    pub(super) fn targets(&self, module: &str, layer: Option<usize>) -> Option<bool> {
        let targets = self.targets.as_ref()?;
        let is_in_layers = match targets {
            // A name that is given whole is adapted whatever its layer.
            Modules::Suffixes(suffixes) if !suffixes.iter().any(|suffix| suffix == module) => {
                self.layers.is_empty() || layer.is_some_and(|layer| self.layers.contains(&layer))
            }
            _ => true,
        };
        let is_excluded = self.excluded.as_ref().is_some_and(|excluded| excluded.contains(module));
        Some(targets.contains(module) && is_in_layers && !is_excluded)
    }
}
