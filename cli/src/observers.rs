//! The flags that watch a command's operations.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use tensorhal::Context;
use tensorhal::observe::{Event, Finish, FiniteGuard, Observer, Profile, Trace};
use tensorhal_files::write_whole;

use crate::Status;
use crate::destination::claim_file;
use crate::output::note;

/// The scope in which a model's weights are read.
pub(crate) const LOADING: &str = "loading";

/// A profile that leaves out loading, which would dwarf a pass.
struct AfterLoading(Arc<Profile>);

impl Observer for AfterLoading {
    fn after(&self, event: &Event<'_>, finish: &Finish) -> tensorhal::Result<()> {
        if event.scope == LOADING { Ok(()) } else { self.0.after(event, finish) }
    }
}

/// An observer that does nothing. An observed context replays no graphs, and ranks must agree on
/// that, so every rank is observed if one is.
struct NoOp;

impl Observer for NoOp {
    fn after(&self, _: &Event<'_>, _: &Finish) -> tensorhal::Result<()> {
        Ok(())
    }
}

#[derive(Clone, clap::Args)]
pub(crate) struct Observers {
    /// Print time, calls and routes (native, converted, decomposed or host), by operation and by
    /// layer, on standard error
    #[arg(long, global = true)]
    profile: bool,
    /// Write a timeline of the operations, which ui.perfetto.dev opens
    #[arg(long, global = true, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Stop at the first operation that gives NaN or infinity
    #[arg(long, global = true)]
    check_finite: bool,
    #[arg(skip)]
    times: Option<Arc<Profile>>,
    #[arg(skip)]
    timeline: Option<Arc<Trace>>,
}

impl Observers {
    pub(crate) fn prepare(&mut self) -> Result<()> {
        if let Some(path) = &self.trace {
            claim_file("--trace", path)?;
            self.timeline = Some(Arc::default());
        }
        self.times = self.profile.then(Arc::default);
        Ok(())
    }

    pub(crate) fn are_enabled(&self) -> bool {
        self.profile || self.trace.is_some() || self.check_finite
    }

    /// Only rank 0 is profiled and traced.
    pub(crate) fn for_rank(&self, rank: usize) -> Self {
        if rank == 0 { self.clone() } else { Self { times: None, timeline: None, ..self.clone() } }
    }

    pub(crate) fn attach_to(&self, mut context: Context) -> Context {
        if let Some(profile) = &self.times {
            context = context.with_observer(Arc::new(AfterLoading(profile.clone())));
        }
        if let Some(trace) = &self.timeline {
            context = context.with_observer(trace.clone());
        }
        if self.check_finite {
            context = context.with_observer(Arc::new(FiniteGuard::default()));
        }
        if self.are_enabled() && !context.is_observed() {
            context = context.with_observer(Arc::new(NoOp));
        }
        context
    }

    /// Prints the profile and writes the trace. If nothing ran, an earlier trace is left alone.
    pub(crate) fn finish(&self) -> Result<Status> {
        if let Some(profile) = self.times.as_ref().filter(|profile| !profile.is_empty()) {
            profile.to_string().lines().for_each(note);
        }
        let trace = self.timeline.as_ref().filter(|trace| !trace.is_empty());
        if let Some((trace, path)) = trace.zip(self.trace.as_ref()) {
            let mut json = Vec::new();
            trace.write_json(&mut json)?;
            write_whole(path, &json).with_context(|| format!("--trace {}", path.display()))?;
        }
        Ok(Status::Success)
    }
}
