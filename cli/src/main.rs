//! The `tensorhal` command.

#![deny(unsafe_code)]

mod case_files;
mod check;
mod destination;
mod devices;
mod escape;
#[cfg(unix)]
mod interrupt;
/// Elsewhere Ctrl-C ends the process at once.
#[cfg(not(unix))]
mod interrupt {
    pub(crate) fn postpone(_notice: &str) {}

    pub(crate) fn is_pending() -> bool {
        false
    }
}
mod mha;
mod models;
mod observers;
mod output;
mod ranks;
mod run;
mod settings;

use std::env;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use settings::Settings;

/// Transformer operations on any device.
#[derive(Parser)]
#[command(
    name = "tensorhal",
    version,
    after_help = "Exit status: 0 success, 1 a check failed, 2 bad input or another error."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Subcommand)]
enum Command {
    /// List the devices, and say why a backend is absent
    Devices,
    /// Run the multi-head attention test on every device, in ND and NZ, fused and unfused
    Mha(mha::Arguments),
    /// Run case files, or folders of them
    Run(run::Arguments),
    /// Check every device against the reference, and save each failure as a case file
    Check(check::Arguments),
    /// Run a model on a file of token ids, and write its outputs
    Forward(models::forward::Arguments),
    /// Find the first operation of a model at which two devices differ, or a value is not finite
    Compare(models::compare::Arguments),
    /// Print the sentence embedding of each text
    Embed(models::embed::Arguments),
    /// Label each text or each of its tokens, or rank texts for a query
    Classify(models::classify::Arguments),
    /// Continue a prompt, or reply to it
    Generate(models::generate::Arguments),
    /// Hold a conversation, with each line of standard input as a message
    Chat(models::chat::Arguments),
    /// Write a model as a Hugging Face folder or a GGUF file, with any adapter merged
    Export(models::export::Arguments),
    /// Print statistics of each tensor in a file, a model or an adapter
    Describe(models::describe::Arguments),
    /// Ask each conversation's question, and check that the reply contains its answer
    Eval(models::eval::Arguments),
    /// Train a LoRA adapter, and write it as a PEFT folder
    Train(models::train::Arguments),
}

/// The exit status. A run ends with the worst that it met.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Success = 0,
    CheckFailed = 1,
    BadInput = 2,
}

/// A shell's wildcard makes arguments of file names, and a usage error repeats an argument.
fn parse_arguments() -> Arguments {
    Arguments::try_parse().unwrap_or_else(|error| {
        let escaped = env::args_os().map(|argument| escape::one_line(argument.display()));
        Arguments::try_parse_from(escaped).err().unwrap_or(error).exit()
    })
}

fn prepare(settings: &mut Settings) -> Result<()> {
    output::show_warnings();
    tensorhal_files::protect_inputs();
    #[cfg(unix)]
    interrupt::clean_up_on_signals()?;
    settings.observers.prepare()?;
    settings.load_drivers()
}

fn run(command: Command, settings: &mut Settings) -> Result<Status> {
    use models::{
        chat, classify, compare, describe, embed, eval, export, forward, generate, train,
    };
    prepare(settings)?;
    match command {
        Command::Devices => devices::list(settings.require_one_rank("listing devices")?),
        Command::Mha(it) => mha::run(&it, settings.require_one_rank("the attention test")?),
        Command::Run(it) => run::run(&it, settings.require_one_rank("running case files")?),
        Command::Check(it) => check::run(&it, settings.require_one_rank("checking")?),
        Command::Compare(it) => compare::run(&it, settings.require_one_rank("comparing")?),
        Command::Export(it) => export::run(&it, settings.require_one_rank("exporting")?),
        Command::Describe(it) => describe::run(&it, settings.require_one_rank("describing")?),
        Command::Train(it) => train::run(&it, settings.require_one_rank("training")?),
        Command::Forward(it) => settings.on_each_rank(|settings| forward::run(&it, settings)),
        Command::Embed(it) => settings.on_each_rank(|settings| embed::run(&it, settings)),
        Command::Classify(it) => settings.on_each_rank(|settings| classify::run(&it, settings)),
        Command::Generate(it) => settings.on_each_rank(|settings| generate::run(&it, settings)),
        Command::Chat(it) => settings.on_each_rank(|settings| chat::run(&it, settings)),
        Command::Eval(it) => settings.on_each_rank(|settings| eval::run(&it, settings)),
    }
}

fn main() -> ExitCode {
    let Arguments { command, mut settings } = parse_arguments();
    let result = run(command, &mut settings);
    // What was observed before a failure is wanted too.
    let statuses = [settings.observers.finish(), result];
    let statuses =
        statuses.map(|status| status.unwrap_or_else(|error| output::report_final(&error)));
    #[cfg(unix)]
    interrupt::die_if_pending();
    ExitCode::from(statuses[0].max(statuses[1]) as u8)
}
