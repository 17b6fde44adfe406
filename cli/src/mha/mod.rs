//! `tensorhal mha`: the attention test on each device, in each format, fused and unfused.

mod backward;

use anyhow::{Context as _, Result};
use serde_json::{Value, json};
use tensorhal::{Context, DType, Format, Fusions};
use tensorhal_conformance::{AttentionOutcome, AttentionSettings, AttentionTest, Verdict};

use crate::output::{device_column_width, milliseconds, note, print, report, routes_json};
use crate::settings::{input_format, positive};
use crate::{Settings, Status};
use backward::Backward;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The embedding dimension
    #[arg(long, value_name = "N", value_parser = positive, default_value_t = defaults().embed_dim)]
    embed_dim: usize,
    /// The number of heads, which must divide --embed-dim
    #[arg(long, value_name = "N", value_parser = positive, default_value_t = defaults().heads)]
    heads: usize,
    /// The number of sequences
    #[arg(long, value_name = "N", value_parser = positive, default_value_t = defaults().batch)]
    batch: usize,
    /// The queries in each sequence
    #[arg(long, value_name = "N", value_parser = positive)]
    #[arg(default_value_t = defaults().query_length)]
    query_length: usize,
    /// The keys in each sequence
    #[arg(long, value_name = "N", value_parser = positive, default_value_t = defaults().key_length)]
    key_length: usize,
    /// f32, f16 or bf16
    #[arg(long, default_value_t = defaults().dtype)]
    dtype: DType,
    /// The probability of dropping an attention weight
    #[arg(long, value_name = "P", default_value_t = defaults().dropout)]
    #[arg(allow_negative_numbers = true)]
    dropout: f64,
    /// The seed of the inputs, the weights and the dropout mask
    #[arg(long, value_name = "N", default_value_t = defaults().seed)]
    seed: u64,
    /// Run in this memory layout only: nd (strided) or nz (tiled)
    #[arg(long, value_name = "nd|nz", value_parser = input_format)]
    format: Option<Format>,
    /// How many warm calls, and how many graph replays, to time; the medians are reported
    #[arg(long, value_name = "N", value_parser = positive, default_value_t = 9)]
    repeat: usize,
    /// Also run the backward pass, and check the gradients of the inputs and the parameters
    #[arg(long)]
    backward: bool,
}

fn defaults() -> AttentionSettings {
    AttentionSettings::default()
}

impl Arguments {
    fn attention(&self) -> AttentionSettings {
        let mut attention = defaults();
        attention.embed_dim = self.embed_dim;
        attention.heads = self.heads;
        attention.batch = self.batch;
        attention.query_length = self.query_length;
        attention.key_length = self.key_length;
        attention.dtype = self.dtype;
        attention.dropout = self.dropout;
        attention.seed = self.seed;
        attention
    }
}

pub(crate) fn run(arguments: &Arguments, settings: &Settings) -> Result<Status> {
    let devices = settings.open_each_for_test()?;
    let present: Vec<_> = devices.iter().filter_map(|(_, opened)| opened.as_ref().ok()).collect();
    let attention = arguments.attention();
    let formats = arguments.format.map_or(vec![Format::Nd, Format::Nz], |format| vec![format]);
    let fusion_sets =
        settings.fusion.map_or(vec![Fusions::all(), Fusions::none()], |fusions| vec![fusions]);
    note("Computing the f64 reference…");
    let test = AttentionTest::new(attention.clone())?;
    let flops = flops(&attention);
    let backward = arguments.backward.then(|| test.backward_case()).transpose()?;
    let device_width = device_column_width(present.iter().map(|context| context.device()));
    if !settings.json {
        print_heading(&attention, &present, device_width)?;
    }

    let run_row = |context: &Context, format| {
        let row = test.run(context, format, arguments.repeat).and_then(|outcome| {
            let run_backward = |case| Backward::run(case, context, format, arguments.repeat);
            let backward = backward.as_ref().map(run_backward).transpose()?;
            Ok(Row { context, format, outcome, backward, flops, device_width })
        });
        match row.with_context(|| format!("format {format}, fusion {}", context.fusions())) {
            Ok(row) => row.print(settings.json),
            Err(error) => Ok(report(&error)),
        }
    };
    let mut status = Status::Success;
    for context in present {
        for &format in &formats {
            for &fusions in &fusion_sets {
                status = status.max(run_row(&context.with_fusions(fusions), format)?);
            }
        }
    }
    for (device, opened) in &devices {
        if let Err(reason) = opened {
            note(format_args!("{device} is absent: {reason}"));
        }
    }
    Ok(status)
}

/// The floating-point operations in one call's matrix products.
fn flops(attention: &AttentionSettings) -> f64 {
    let AttentionSettings { batch, embed_dim, query_length, key_length, .. } = *attention;
    let [batch, embed, queries, keys] =
        [batch, embed_dim, query_length, key_length].map(|size| size as f64);
    4.0 * batch * embed * ((queries + keys) * embed + queries * keys)
}

fn print_heading(
    attention: &AttentionSettings,
    devices: &[&Context],
    device_width: usize,
) -> Result<()> {
    let AttentionSettings {
        embed_dim, heads, batch, query_length, key_length, dtype, dropout, ..
    } = attention;
    print(format_args!(
        "Multi-head attention: embed {embed_dim}, {heads} heads, batch {batch}, \
         lengths {query_length} and {key_length}, {dtype}, dropout {dropout}"
    ))?;
    print("")?;
    for context in devices {
        print(format_args!("{:<device_width$} {}", context.device(), context.info().name))?;
    }
    print("")?;
    let columns =
        "format  fusion  result  error ±65504  error ±1  median ms  GFLOP/s  replayed ms  routes";
    print(format_args!("{:<device_width$} {columns}", "device"))
}

struct Row<'a> {
    context: &'a Context,
    format: Format,
    outcome: AttentionOutcome,
    backward: Option<Backward>,
    flops: f64,
    device_width: usize,
}

impl Row<'_> {
    fn print(&self, as_json: bool) -> Result<Status> {
        if as_json {
            print(self.to_json())?;
        } else {
            self.print_text()?;
        }
        self.note_failures();
        Ok(if self.passed() { Status::Success } else { Status::CheckFailed })
    }

    fn passed(&self) -> bool {
        self.outcome.passed() && self.backward.as_ref().is_none_or(Backward::passed)
    }

    fn gflops(&self) -> f64 {
        self.flops / milliseconds(self.outcome.median) / 1e6
    }

    fn to_json(&self) -> Value {
        let AttentionOutcome { huge_mask, small_mask, median, replayed_median, routes, .. } =
            &self.outcome;
        let mut line = json!({
            "device": self.context.device(),
            "name": self.context.info().name,
            "format": self.format.name(),
            "fusion": self.context.fusions().to_string(),
            "passed": self.passed(),
            "error": huge_mask.error.max(small_mask.error),
            "huge_mask_error": huge_mask.error,
            "small_mask_error": small_mask.error,
            "median_ms": milliseconds(*median),
            "gflops": self.gflops(),
            "replayed_ms": milliseconds(*replayed_median),
            "routes": routes_json(*routes),
        });
        self.backward.iter().for_each(|backward| backward.add_to(&mut line, self.flops));
        line
    }

    fn print_text(&self) -> Result<()> {
        let Self { context, format, outcome, backward, flops, device_width } = self;
        let AttentionOutcome { huge_mask, small_mask, routes, .. } = outcome;
        let label =
            format!("{:<device_width$} {format:<7} {:<7}", context.device(), context.fusions());
        let result = if outcome.passed() { "pass" } else { "FAIL" };
        let errors = format!("{:>13.1e} {:>9.1e}", huge_mask.error, small_mask.error);
        let median_ms = milliseconds(outcome.median);
        let replayed_ms = milliseconds(outcome.replayed_median);
        let times = format!("{median_ms:>10.3} {:>8.1} {replayed_ms:>12.3}", self.gflops());
        print(format_args!("{label} {result:<6} {errors} {times}  {routes}"))?;
        backward.iter().try_for_each(|backward| backward.print(*flops, *device_width))
    }

    fn note_failures(&self) {
        let masks = [("±65504", &self.outcome.huge_mask), ("±1", &self.outcome.small_mask)];
        for (mask, Verdict { reason, tolerance, .. }) in masks {
            if let Some(reason) = reason {
                let excess = format!("over the tolerance of {tolerance:e}");
                note(format_args!("  with the mask in {mask}, {excess}: {reason}"));
            }
        }
        self.backward.iter().for_each(Backward::note_failures);
    }
}
