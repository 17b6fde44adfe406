//! Fetching a model from a Hub that the tests serve themselves.

mod absences;
mod downloads;
mod gguf;
mod mock;
mod requests;

/// Shortens the tests that wait for the retries to run out.
const ONE_RETRY: &str = "TENSORHAL_HUB_RETRIES=1";
const NO_RETRY: &str = "TENSORHAL_HUB_RETRIES=0";
const OFFLINE: &str = "HF_HUB_OFFLINE=1";
