//! File input and output for tensorhal's own crates. Its items are hidden, and may change in any
//! release.
//!
//! - A `FileDraft` or a `FolderDraft` takes the place of what was there only once it is whole.
//! - An `InputFile` or an `InputStream` fails if its file has changed since it was opened.
//! - After `protect_inputs`, no draft replaces anything that the program has read.
//! - `safetensors` reads that format's header, for both models and case files.

#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

mod draft;
mod file;
mod folder;
mod input;
mod overlap;
mod registry;
mod resolve;
#[doc(hidden)]
pub mod safetensors;
#[cfg_attr(windows, path = "system/windows.rs")]
#[cfg_attr(unix, path = "system/unix.rs")]
mod system;

#[doc(hidden)]
pub use {
    draft::abandon_drafts,
    file::{FileDraft, is_standard_output, write_whole},
    folder::{FolderDraft, create_folder},
    input::{InputFile, InputStream, Reader},
    overlap::Inputs,
    registry::{claim_file, claim_place, note_input, protect_inputs},
};
