//! `mha --backward`: the gradients of the attention test, under each row of its table.

use anyhow::Result;
use serde_json::{Value, json};
use tensorhal::{Context, Format, Routes};
use tensorhal_conformance::{Case, Verdict};

use crate::output::{milliseconds, note, print, routes_json};

/// Each product of the forward pass has two of its size in the backward pass.
const FLOPS_PER_FORWARD_FLOP: f64 = 2.0;
const GRADIENTS_PER_LINE: usize = 4;

/// How the backward pass did on one device, in one format and with one set of fusions.
pub(super) struct Backward {
    /// By the name of the input or parameter.
    verdicts: Vec<(&'static str, Verdict)>,
    median_ms: f64,
    /// Counted over building the layer on a tape, the forward pass and the backward pass.
    routes: Routes,
}

impl Backward {
    pub(super) fn run(
        case: &Case,
        context: &Context,
        format: Format,
        repeat: usize,
    ) -> tensorhal_conformance::Result<Self> {
        let outcome = case.replay(context, format, repeat)?;
        let mut verdicts = case.verdicts(&outcome.outputs, None);
        verdicts.iter_mut().for_each(|(name, _)| *name = name.trim_start_matches("gradient."));
        Ok(Self { verdicts, median_ms: milliseconds(outcome.median), routes: outcome.routes })
    }

    pub(super) fn passed(&self) -> bool {
        self.verdicts.iter().all(|(_, verdict)| verdict.passed())
    }

    fn error(&self) -> f64 {
        self.verdicts.iter().map(|(_, verdict)| verdict.error).fold(0.0, f64::max)
    }

    fn gflops(&self, forward_flops: f64) -> f64 {
        FLOPS_PER_FORWARD_FLOP * forward_flops / self.median_ms / 1e6
    }

    pub(super) fn add_to(&self, line: &mut Value, forward_flops: f64) {
        let errors = self.verdicts.iter().map(|(name, verdict)| (*name, verdict.error));
        line["backward_passed"] = json!(self.passed());
        line["backward_error"] = json!(self.error());
        line["gradient_errors"] = errors.collect();
        line["backward_ms"] = json!(self.median_ms);
        line["backward_gflops"] = json!(self.gflops(forward_flops));
        line["backward_routes"] = routes_json(self.routes);
    }

    pub(super) fn print(&self, forward_flops: f64, device_width: usize) -> Result<()> {
        let Self { verdicts, median_ms, routes } = self;
        let result = if self.passed() { "pass" } else { "FAIL" };
        let figures = format!("{:>23.1e} {median_ms:>10.3}", self.error());
        let gflops = self.gflops(forward_flops);
        let label_width = device_width + " format  fusion ".len();
        print(format_args!(
            "{:<label_width$} {result:<6} {figures} {gflops:>8.1} {:>12}  {routes}",
            "  backward", ""
        ))?;
        verdicts.chunks(GRADIENTS_PER_LINE).try_for_each(|some| {
            let errors = some.iter().map(|(name, it)| format!("{name:>14} {:<7.1e}", it.error));
            print(errors.collect::<String>().trim_end())
        })
    }

    pub(super) fn note_failures(&self) {
        for (_, Verdict { reason, tolerance, .. }) in &self.verdicts {
            if let Some(reason) = reason {
                note(format_args!(
                    "  in the backward pass, over the tolerance of {tolerance:e}: {reason}"
                ));
            }
        }
    }
}
