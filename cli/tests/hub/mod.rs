//! Fetching a model from a Hub that the tests serve themselves.

mod absences;
mod downloads;
mod gguf;
mod mock;
mod requests;

/// Keeps short the tests that wait for a fault to be given up on.
const ONE_RETRY: &str = "TENSORHAL_HUB_RETRIES=1";
const NO_RETRY: &str = "TENSORHAL_HUB_RETRIES=0";
const OFFLINE: &str = "HF_HUB_OFFLINE=1";
