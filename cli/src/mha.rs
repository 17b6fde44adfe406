//! `tensorhal mha`

use anyhow::{Context as _, Result};
use serde_json::json;
use tensorhal::{Context, DType, Format, Fusions};
use tensorhal_conformance::{AttentionOutcome, AttentionSettings, AttentionTest};

use crate::output::{milliseconds, note, print, report, routes_json};
use crate::settings::{input_format, positive};
use crate::{Settings, Status};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The features of each input
    #[arg(long, value_name = "N", value_parser = positive, default_value_t = AttentionSettings::default().embed_dim)]
    embed: usize,
    /// The number of heads, which must divide the features
    #[arg(long, value_name = "N", value_parser = positive, default_value_t = AttentionSettings::default().heads)]
    heads: usize,
    /// The number of sequences
    #[arg(long, value_name = "N", value_parser = positive, default_value_t = AttentionSettings::default().batch)]
    batch: usize,
    /// The queries in each sequence
    #[arg(long, value_name = "N", value_parser = positive, default_value_t = AttentionSettings::default().query_length)]
    query_length: usize,
    /// The keys in each sequence
    #[arg(long, value_name = "N", value_parser = positive, default_value_t = AttentionSettings::default().key_length)]
    key_length: usize,
    /// f32, f16 or bf16
    #[arg(long, default_value_t = AttentionSettings::default().dtype)]
    dtype: DType,
    /// The probability of dropping an attention weight
    #[arg(long, value_name = "P", allow_negative_numbers = true, default_value_t = AttentionSettings::default().dropout)]
    dropout: f64,
    /// Chooses the inputs, the weights and the dropout mask
    #[arg(long, value_name = "N", default_value_t = AttentionSettings::default().seed)]
    seed: u64,
    /// Run in this format only
    #[arg(long, value_name = "nd|nz", value_parser = input_format)]
    format: Option<Format>,
    /// The warm calls whose median time is reported
    #[arg(long, value_name = "N", value_parser = positive, default_value_t = 9)]
    repeat: usize,
}

impl Arguments {
    fn sizes(&self) -> AttentionSettings {
        let mut sizes = AttentionSettings::default();
        (sizes.embed_dim, sizes.heads, sizes.batch) = (self.embed, self.heads, self.batch);
        (sizes.query_length, sizes.key_length) = (self.query_length, self.key_length);
        (sizes.dtype, sizes.dropout, sizes.seed) = (self.dtype, self.dropout, self.seed);
        sizes
    }
}

pub(crate) fn run(arguments: &Arguments, settings: &Settings) -> Result<Status> {
    let devices = settings.open_each_for_test()?;
    let present: Vec<_> = devices.iter().filter_map(|(_, opened)| opened.as_ref().ok()).collect();
    let sizes = arguments.sizes();
    let formats = arguments.format.map_or(vec![Format::Nd, Format::Nz], |format| vec![format]);
    let fusion_sets =
        settings.fusion.map_or(vec![Fusions::all(), Fusions::none()], |fusions| vec![fusions]);
    note("Computing the f64 reference…");
    let test = AttentionTest::new(sizes.clone())?;
    if !settings.json {
        print_heading(&sizes, &present)?;
    }

    let mut status = Status::Success;
    for context in present {
        for (&format, &fusions) in formats
            .iter()
            .flat_map(|format| fusion_sets.iter().map(move |fusions| (format, fusions)))
        {
            let context = context.with_fusions(fusions);
            let outcome = test.run(&context, format, arguments.repeat);
            status = status.max(
                match outcome.with_context(|| format!("format {format}, fusion {fusions}")) {
                    Ok(outcome) => Row { context: &context, format, outcome, flops: flops(&sizes) }
                        .print(settings.json)?,
                    Err(error) => report(&error),
                },
            );
        }
    }
    for (device, reason) in
        devices.iter().filter_map(|(device, opened)| Some((device, opened.as_ref().err()?)))
    {
        note(format_args!("{device} is absent: {reason}"));
    }
    Ok(status)
}

/// The floating-point operations in one call's matrix products.
fn flops(test: &AttentionSettings) -> f64 {
    let [batch, embed, queries, keys] =
        [test.batch, test.embed_dim, test.query_length, test.key_length].map(|size| size as f64);
    4.0 * batch * embed * ((queries + keys) * embed + queries * keys)
}

fn print_heading(sizes: &AttentionSettings, devices: &[&Context]) -> Result<()> {
    let AttentionSettings {
        embed_dim, heads, batch, query_length, key_length, dtype, dropout, ..
    } = sizes;
    print(format_args!(
        "Multi-head attention: embed {embed_dim}, {heads} heads, batch {batch}, \
         lengths {query_length} and {key_length}, {dtype}, dropout {dropout}\n"
    ))?;
    for context in devices {
        print(format_args!("{:<7} {}", context.device(), context.info().name))?;
    }
    print("\ndevice  format  fusion  result  error ±65504  error ±1  median ms  GFLOP/s  routes")
}

struct Row<'a> {
    context: &'a Context,
    format: Format,
    outcome: AttentionOutcome,
    flops: f64,
}

impl Row<'_> {
    fn print(&self, as_json: bool) -> Result<Status> {
        let AttentionOutcome { huge_mask, small_mask, median, routes, .. } = &self.outcome;
        let (device, format, fusion) = (self.context.device(), self.format, self.context.fusions());
        let (passed, median_ms) = (self.outcome.passed(), milliseconds(*median));
        let gflops = self.flops / median_ms / 1e6;
        if as_json {
            print(json!({
                "device": device,
                "name": self.context.info().name,
                "format": format.name(),
                "fusion": fusion.to_string(),
                "passed": passed,
                "error": huge_mask.error.max(small_mask.error),
                "huge_mask_error": huge_mask.error,
                "small_mask_error": small_mask.error,
                "median_ms": median_ms,
                "gflops": gflops,
                "routes": routes_json(*routes),
            }))?;
        } else {
            let result = if passed { "pass" } else { "FAIL" };
            print(format_args!(
                "{device:<7} {format:<7} {fusion:<7} {result:<6} {:>13.1e} {:>9.1e} {median_ms:>10.2} {gflops:>8.1}  {routes}",
                huge_mask.error, small_mask.error,
            ))?;
        }
        for (mask, verdict) in [("±65504", huge_mask), ("±1", small_mask)] {
            if let Some(failure) = &verdict.reason {
                note(format_args!(
                    "  with the mask in {mask}, over the tolerance of {:e}: {failure}",
                    verdict.tolerance
                ));
            }
        }
        Ok(if passed { Status::Success } else { Status::CheckFailed })
    }
}
