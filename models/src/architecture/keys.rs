//! The keys of `config.json` that all architectures read alike.

use tensorhal::Activation;

use crate::files::Settings;
use crate::{Config, Result};

/// The keys for the hidden size, the number of layers and the number of heads.
pub(super) const SIZE_KEYS: [&str; 3] = ["hidden_size", "num_hidden_layers", "num_attention_heads"];

/// The first name of each is the one that is written.
pub(super) const ACTIVATIONS: [(&str, Activation); 11] = [
    ("gelu", Activation::Gelu),
    ("gelu_python", Activation::Gelu),
    ("gelu_new", Activation::GeluTanh),
    ("gelu_pytorch_tanh", Activation::GeluTanh),
    ("gelu_python_tanh", Activation::GeluTanh),
    ("gelu_accurate", Activation::GeluTanh),
    ("gelu_fast", Activation::GeluTanh),
    ("relu", Activation::Relu),
    ("silu", Activation::Silu),
    ("swish", Activation::Silu),
    ("tanh", Activation::Tanh),
];

/// An architecture that has its `own` name for a key also reads the `standard` one, which wins.
pub(super) fn effective_key<'a>(settings: &Settings, standard: &'a str, own: &'a str) -> &'a str {
    if settings.values.contains_key(standard) { standard } else { own }
}

/// `own_keys` are the architecture's names for the [`SIZE_KEYS`]. Without a `head_size`, the heads
/// share the hidden size equally.
pub(super) fn read_sizes(
    settings: &Settings,
    own_keys: [&str; 3],
    head_size: Option<usize>,
) -> Result<Config> {
    let [hidden_key, layers_key, heads_key] =
        [0, 1, 2].map(|at| effective_key(settings, SIZE_KEYS[at], own_keys[at]));
    let hidden: usize = settings.get(hidden_key)?;
    let heads: usize = settings.get(heads_key)?;
    if head_size.is_none() && !hidden.is_multiple_of(heads) {
        let problem = format!("{heads_key} = {heads} does not divide {hidden_key} = {hidden}");
        return Err(settings.error(problem));
    }
    let config = Config::new(settings.get("vocab_size")?, hidden, settings.get(layers_key)?, heads);
    Ok(Config { head_size: head_size.unwrap_or(config.head_size), ..config })
}

pub(super) fn activation(settings: &Settings, key: &str, standard: &str) -> Result<Activation> {
    let name = settings.get_or(key, standard.to_owned())?;
    let known = ACTIVATIONS.iter().find(|(known, _)| *known == name);
    known.map(|&(_, activation)| activation).ok_or_else(|| settings.unsupported(key))
}

/// Reads a key for which null means "off", and only absence means the default.
pub(super) fn nullable(settings: &Settings, key: &str, standard: usize) -> Result<Option<usize>> {
    if settings.values.contains_key(key) { settings.optional(key) } else { Ok(Some(standard)) }
}
