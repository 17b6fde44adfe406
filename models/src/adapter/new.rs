//! The settings and modules of an adapter that does not exist yet, as PEFT would choose them.

use std::collections::BTreeSet;

use serde_json::json;

use super::config::has_name_suffix;
use super::fit::places;
use super::spec::{AdapterSpec, Module, checked_dropout};
use crate::architecture::Family;
use crate::config::{Kind, Part};
use crate::error::require;
use crate::{Config, Result};

const ALL_LINEAR: &str = "all-linear";
const DEFAULT_RANK: usize = 16;
const MAX_RANK: usize = 4096;

/// The options for a new adapter. `None` means the default.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NewAdapter {
    pub(crate) rank: Option<usize>,
    pub(crate) alpha: Option<f64>,
    pub(crate) targets: Option<Vec<String>>,
    pub(crate) dropout: Option<f64>,
}

impl NewAdapter {
    /// `base` is the model's name.
    pub(crate) fn spec(&self, config: &Config, base: &str) -> Result<AdapterSpec> {
        let rank = self.rank.unwrap_or(DEFAULT_RANK);
        require!((1..=MAX_RANK).contains(&rank), "the rank: expected 1 to {MAX_RANK}, got {rank}");
        let alpha = self.alpha.unwrap_or(2.0 * rank as f64);
        require!(
            alpha > 0.0 && (alpha as f32).is_finite(),
            "alpha: expected a number above 0, got {alpha}"
        );
        let dropout = checked_dropout(self.dropout.unwrap_or(0.0))?;
        let candidates = candidates(config);
        let targets = self.suffixes(&candidates)?;
        let chosen = candidates
            .iter()
            .filter(|(name, _)| targets.iter().any(|suffix| has_name_suffix(name, suffix)));
        let modules = chosen.map(|(name, part)| {
            let factors = ["A", "B"].map(|factor| {
                if part.is_embedding() {
                    format!("base_model.model.{name}.lora_embedding_{factor}")
                } else {
                    format!("base_model.model.{name}.lora_{factor}.weight")
                }
            });
            Module { name: name.clone(), factors, rank, scale: alpha / rank as f64 }
        });
        let modules = modules.collect();
        let settings = json!({
            "base_model_name_or_path": base,
            "bias": "none",
            "fan_in_fan_out": Family::of(config) == Family::Gpt2,
            "inference_mode": true,
            "init_lora_weights": true,
            // Other readers take only a whole number here.
            "lora_alpha": if alpha == f64::from(alpha as u32) { json!(alpha as u32) } else { json!(alpha) },
            "lora_dropout": dropout,
            "peft_type": "LORA",
            "r": rank,
            "target_modules": targets,
            "task_type": "CAUSAL_LM",
        });
        Ok(AdapterSpec { settings, dropout, modules })
    }

    /// The adapter's `target_modules`. As in PEFT, `all-linear` leaves out the output layer.
    fn suffixes(&self, candidates: &[(String, Part)]) -> Result<BTreeSet<String>> {
        let last_part = |(name, _): &(String, Part)| name.rsplit('.').next().map(str::to_owned);
        let Some(names) = self.targets.as_ref().filter(|names| **names != [ALL_LINEAR]) else {
            let linear = candidates.iter().filter(|(_, part)| matches!(part, Part::Layer(..)));
            return Ok(linear.filter_map(last_part).collect());
        };
        require!(!names.is_empty(), "the targets: expected {ALL_LINEAR} or some names, got none");
        let known = BTreeSet::from_iter(candidates.iter().filter_map(last_part));
        for name in names {
            require!(name != ALL_LINEAR, "the targets: expected {ALL_LINEAR} or names, got both");
            require!(
                candidates.iter().any(|(module, _)| has_name_suffix(module, name)),
                "the target {name:?} is not a linear layer or an embedding of this model, which has {}",
                Vec::from_iter(known).join(", ")
            );
        }
        Ok(names.iter().cloned().collect())
    }

    /// Describes the first option that differs from the `saved` adapter's.
    pub(crate) fn difference_from(
        &self,
        saved: &AdapterSpec,
        config: &Config,
    ) -> Result<Option<String>> {
        let numbers = [
            ("the rank", self.rank.map(|rank| rank as f64), saved.settings["r"].as_f64()),
            ("alpha", self.alpha, saved.settings["lora_alpha"].as_f64()),
            ("the dropout", self.dropout, Some(saved.dropout)),
        ];
        for (name, asked, saved) in numbers {
            if let Some((asked, saved)) = asked.zip(saved).filter(|(asked, saved)| asked != saved) {
                return Ok(Some(format!("{name} was {saved}, and is now {asked}")));
            }
        }
        let names = |spec: &AdapterSpec| {
            BTreeSet::from_iter(spec.modules.iter().map(|module| module.name.clone()))
        };
        let asked = self.spec(config, "")?;
        let [before, now] = [saved, &asked].map(|it| &it.settings["target_modules"]);
        let differs = self.targets.is_some() && names(&asked) != names(saved);
        Ok(differs.then(|| format!("the targets were {before}, and are now {now}")))
    }
}

/// Every module that can be adapted, by its whole name in transformers.
fn candidates(config: &Config) -> Vec<(String, Part)> {
    let family = Family::of(config);
    let matrices = places(family, config).into_iter().filter_map(|(name, ((part, kind), _))| {
        let prefix = if part.is_in_head() { "" } else { family.prefix() };
        let name = format!("{prefix}{}", name.trim_end_matches(".weight"));
        (kind == Kind::Weight && !part.is_norm()).then_some((name, part))
    });
    matrices.collect()
}
