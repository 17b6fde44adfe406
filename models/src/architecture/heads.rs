//! Which heads a checkpoint has.

use std::collections::BTreeMap;

use tensorhal::Activation;

use super::Family;
use crate::config::Part;
use crate::files::{Settings, StoredTensors};
use crate::{Config, HeadInput, Result, TaskHead};

const MAX_LABELS: usize = 1 << 22;

/// A task's head is chosen by `architectures`, since its tensors do not say what it classifies.
///
/// Published encoders often hold more heads than their architecture's name says, so any other head
/// whose tensors are present is loaded. A pre-training head that the name declares must be present.
/// A declared classification head with no tensors is dropped, with a warning.
pub(crate) fn find_heads(
    family: Family,
    settings: &Settings,
    config: &mut Config,
    tensors: &mut StoredTensors,
) -> Result<()> {
    let architectures: Vec<String> = settings.get_or("architectures", Vec::new())?;
    let declares = |ending: &str| architectures.iter().any(|name| name.ends_with(ending));
    if declares("ForSequenceClassification") {
        config.task_head = Some(sequence_head(family, settings)?);
    } else if declares("ForTokenClassification") {
        config.task_head = Some(token_head(family, settings)?);
    }
    let is_of_task = |name: &String| name.starts_with("classifier.") || name.starts_with("score.");
    if config.task_head.is_some() && !tensors.keys().any(is_of_task) {
        // A model that is taken out of a classifier often keeps the classifier's settings.
        let problem = "its architectures promise a head to classify with, but there is no tensor classifier.weight or score.weight";
        log::warn!("{}", settings.error(problem));
        config.task_head = None;
    }
    if config.task_head.is_some() {
        // These are left over from pre-training, and transformers ignores them too.
        let prefixes = ["cls.", "lm_head.", "vocab_"];
        tensors.retain(|name, _| !prefixes.iter().any(|prefix| name.starts_with(prefix)));
    }
    if let Some([used, saved]) = family.output_bias_names()
        && let Some(bias) = tensors.remove(used)
    {
        tensors.insert(saved.to_owned(), bias);
    }

    let has_tensor = |part| {
        let modules = family.modules(config, part);
        modules.iter().any(|module| tensors.contains_key(&format!("{module}.weight")))
    };
    let has_lm_head =
        has_tensor(Part::LmHeadDense) || declares("ForMaskedLM") || declares("ForPreTraining");
    let has_binary_head = has_tensor(Part::BinaryHead)
        || declares("ForNextSentencePrediction")
        || declares("ForPreTraining");
    let has_pooler_tensor = has_tensor(Part::Pooler);
    let has_output_tensor = has_tensor(Part::OutputLayer);
    match family {
        Family::Bert | Family::Roberta | Family::DistilBert => {
            let has_lm_head = has_lm_head && config.task_head.is_none();
            let activation =
                if family == Family::Roberta { Activation::Gelu } else { config.activation };
            let classifies_pooled =
                config.task_head.as_ref().is_some_and(|head| head.input == HeadInput::Pooler);
            config.lm_head = has_lm_head.then_some(activation);
            config.has_output_layer = has_lm_head;
            config.has_output_bias = has_lm_head;
            config.has_binary_head = has_binary_head && family == Family::Bert;
            config.has_pooler = has_pooler_tensor || classifies_pooled || config.has_binary_head;
        }
        Family::Gpt2 | Family::Llama | Family::Gemma => {
            // A model that was saved without a head has an output layer only if that is tied.
            let is_bare = declares("Model") && !declares("HeadModel") && !has_output_tensor;
            let omits_output_layer = is_bare && !(config.is_tied && config.is_causal);
            config.has_output_layer = config.task_head.is_none() && !omits_output_layer;
        }
    }
    Ok(())
}

fn sequence_head(family: Family, settings: &Settings) -> Result<TaskHead> {
    let labels = labels(settings)?;
    let on_first_token = |activation, labels| TaskHead {
        dense: Some(activation),
        ..TaskHead::new(HeadInput::FirstToken, labels)
    };
    Ok(match family {
        Family::Bert => TaskHead::new(HeadInput::Pooler, labels),
        Family::Roberta => on_first_token(Activation::Tanh, labels),
        Family::DistilBert => on_first_token(Activation::Relu, labels),
        Family::Gpt2 | Family::Llama | Family::Gemma => {
            let pads_with_zero =
                family == Family::Gemma && !settings.values.contains_key("pad_token_id");
            let padding: Option<i64> =
                if pads_with_zero { Some(0) } else { settings.optional("pad_token_id")? };
            // Some files give -1 for none.
            let padding_token = padding.and_then(|token| token.try_into().ok());
            TaskHead {
                has_bias: false,
                ..TaskHead::new(HeadInput::LastToken { padding_token }, labels)
            }
        }
    })
}

fn token_head(family: Family, settings: &Settings) -> Result<TaskHead> {
    let has_bias = family != Family::Llama || settings.get_or("token_classification_bias", true)?;
    Ok(TaskHead { has_bias, ..TaskHead::new(HeadInput::EachToken, labels(settings)?) })
}

/// Where `num_labels` disagrees with `id2label`, it wins, and the names are lost.
fn labels(settings: &Settings) -> Result<Vec<String>> {
    let names: BTreeMap<String, serde_json::Value> =
        settings.get_or("id2label", BTreeMap::new())?;
    let count = settings.get_or("num_labels", if names.is_empty() { 2 } else { names.len() })?;
    if !(1..=MAX_LABELS).contains(&count) {
        return Err(
            settings.error(format_args!("num_labels: expected 1 to {MAX_LABELS}, got {count}"))
        );
    }
    if count != names.len() {
        return Ok((0..count).map(|id| format!("LABEL_{id}")).collect());
    }
    let name = |id: usize| match names.get(&id.to_string()) {
        Some(serde_json::Value::String(name)) => Ok(name.clone()),
        Some(number) => Ok(number.to_string()),
        None => Err(settings.error(format_args!("id2label has {count} names, but none for {id}"))),
    };
    (0..count).map(name).collect()
}
