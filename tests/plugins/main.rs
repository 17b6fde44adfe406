//! Devices loaded through the C table: from Rust, from C, and ones that are broken.

#![cfg(feature = "plugins")]

mod from_c;
mod from_rust;
mod planted;

use std::path::Path;

use tensorhal::{Drivers, Result};

fn load(path: &Path) -> Result<Drivers> {
    let mut drivers = Drivers::new();
    // SAFETY: These tests load only their own plugins, whose flaws are ones that the loader checks.
    unsafe { drivers.load_plugin(path) }?;
    Ok(drivers)
}

#[track_caller]
fn assert_says<T: std::fmt::Debug>(result: Result<T>, words: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} in {message:?}");
}
