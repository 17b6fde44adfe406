//! The flags that all commands share, and the contexts that they describe.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use tensorhal::group::Group;
use tensorhal::{
    Context, CpuDriver, Drivers, ErrorKind, Fallback, Format, Fusions, InstructionSet, Precision,
};
use tensorhal_conformance::{check_required, skip_software_device};

use crate::observers::Observers;
use crate::output::quoted;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Common options")]
pub(crate) struct Settings {
    /// cpu, cuda:N, npu:N, vulkan:N or <plugin name>:N. A list such as cuda:0,cuda:1 splits a model
    /// between those devices [default: cpu, but every device for `devices`, `mha` and `check`]
    #[arg(long, global = true)]
    pub(crate) device: Option<String>,
    /// Split a model between the processes that mpirun or srun started
    #[arg(long, global = true)]
    pub(crate) mpi: bool,
    /// The fused kernels to use [default: all; `mha` also runs with none]
    #[arg(long, global = true, value_name = "all|none|NAME,…")]
    pub(crate) fusion: Option<Fusions>,
    /// full, or reduced, which lets a device multiply f32 matrices in TF32 or HF32, run norms,
    /// gated activations and RoPE in 16 bits, and quantise activations to 8 bits for quantised
    /// weights [default: full, but reduced for a model with quantised weights]
    #[arg(long, global = true, value_name = "full|reduced")]
    pub(crate) precision: Option<Precision>,
    /// CPU threads in this process, which its ranks share [default: one for each usable core]
    #[arg(long, global = true, value_name = "N")]
    pub(crate) threads: Option<usize>,
    /// The CPU's vector instructions: avx512, avx2, neon or portable [default: the fastest]
    #[arg(long, global = true, value_name = "SET")]
    instruction_set: Option<InstructionSet>,
    /// Fail instead of falling back to the CPU for an operation that the device cannot run
    #[arg(long, global = true)]
    deny_fallback: bool,
    /// Wait for each kernel, so that a fault is reported by the operation that caused it
    #[arg(long, global = true)]
    blocking: bool,
    /// Load a device from this shared library, which runs its code; may be repeated
    #[arg(long, global = true, value_name = "FILE")]
    plugin: Vec<PathBuf>,
    /// Print JSON Lines
    #[arg(long, global = true)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(crate) observers: Observers,
    #[arg(skip)]
    drivers: Arc<Drivers>,
    #[arg(skip)]
    pub(crate) rank: Option<Rank>,
}

/// One rank's device and group.
#[derive(Clone)]
pub(crate) struct Rank {
    pub(crate) context: Context,
    pub(crate) group: Group,
}

/// A device's name, and the device or the reason for its absence.
type Listed = (String, tensorhal::Result<Context>);

impl Settings {
    /// Applies the CPU's settings and loads the plugins.
    pub(crate) fn load_drivers(&mut self) -> Result<()> {
        let mut drivers = Drivers::new().with_cpu(self.cpu_driver(self.threads));
        for path in &self.plugin {
            tensorhal_files::note_input(path)
                .with_context(|| format!("plugin {}", path.display()))?;
            // SAFETY: A user who names a plugin takes responsibility for its code.
            #[allow(unsafe_code)]
            unsafe { drivers.load_plugin(path) }?;
        }
        self.drivers = Arc::new(drivers);
        Ok(())
    }

    fn cpu_driver(&self, threads: Option<usize>) -> CpuDriver {
        let mut cpu = CpuDriver::new();
        if let Some(threads) = threads {
            cpu = cpu.with_threads(threads);
        }
        if let Some(set) = self.instruction_set {
            cpu = cpu.with_instruction_set(set);
        }
        cpu
    }

    /// Opens the CPU with one rank's share of the threads.
    pub(crate) fn open_cpu(&self, name: &str, threads: usize) -> Result<Context> {
        Ok(Drivers::new().with_cpu(self.cpu_driver(Some(threads))).open(name)?)
    }

    /// These settings as one rank has them.
    pub(crate) fn for_rank(&self, rank: Rank) -> Self {
        let observers = self.observers.for_rank(rank.group.rank());
        Self { rank: Some(rank), observers, ..self.clone() }
    }

    pub(crate) fn drivers(&self) -> &Drivers {
        &self.drivers
    }

    pub(crate) fn fallback(&self) -> Fallback {
        if self.deny_fallback { Fallback::Deny } else { Fallback::Host }
    }

    /// This rank's device, or the chosen one, or the CPU.
    pub(crate) fn open(&self) -> Result<Context> {
        if let Some(rank) = &self.rank {
            return Ok(self.apply(&rank.context));
        }
        Ok(self.apply(&self.drivers.open(self.device.as_deref().unwrap_or("cpu"))?))
    }

    /// The chosen device, or all of them.
    pub(crate) fn open_each(&self) -> Result<Vec<Listed>> {
        // Opened even when all are listed, so that a bad CPU setting is an error rather than an
        // absence.
        let chosen = self.open()?;
        if self.device.is_some() {
            return Ok(vec![(chosen.device().to_owned(), Ok(chosen))]);
        }
        let all = self.drivers.open_all().into_iter();
        Ok(all.map(|(name, opened)| (name, opened.map(|context| self.apply(&context)))).collect())
    }

    /// As [`open_each`](Self::open_each), for a test. A device that fails to open is an error,
    /// unless it is merely absent and `TENSORHAL_REQUIRE` does not name it. A software driver is
    /// skipped unless that variable or `--device` names it.
    pub(crate) fn open_each_for_test(&self) -> Result<Vec<Listed>> {
        let mut devices = self.open_each()?;
        if self.device.is_none() {
            for (_, opened) in &mut devices {
                *opened = opened.clone().and_then(skip_software_device);
            }
        }
        check_required(&self.drivers)?;
        let mut errors = devices.iter().filter_map(|(_, opened)| opened.as_ref().err());
        match errors.find(|error| error.kind() != ErrorKind::DeviceAbsent) {
            Some(error) => Err(error.clone().into()),
            None => Ok(devices),
        }
    }

    /// The flags that open `device` again as it is open now, as a shell would take them.
    pub(crate) fn flags_for(&self, device: &str, precision: Precision) -> String {
        let mut flags = vec![format!("--device {device}")];
        flags.extend(self.plugin.iter().map(|path| format!("--plugin {}", quoted(path))));
        flags.extend(self.instruction_set.map(|set| format!("--instruction-set {set}")));
        flags.extend(self.deny_fallback.then(|| "--deny-fallback".to_owned()));
        if precision != Precision::Full {
            flags.push(format!("--precision {precision}"));
        }
        flags.join(" ")
    }

    fn apply(&self, context: &Context) -> Context {
        let context = context.with_fallback(self.fallback()).with_blocking(self.blocking);
        let context = context.with_fusions(self.fusion.unwrap_or(Fusions::all()));
        self.observers.attach_to(context.with_precision(self.precision.unwrap_or_default()))
    }
}

/// Parses a format that inputs can be put in.
pub(crate) fn input_format(text: &str) -> Result<Format, &'static str> {
    text.parse()
        .ok()
        .filter(|format| matches!(format, Format::Nd | Format::Nz))
        .ok_or("expected nd or nz")
}

/// Parses a count that must not be zero.
pub(crate) fn positive(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|&count| count > 0).ok_or("expected a whole number, 1 or more")
}
