//! Self-tests of the [fast paths](crate::fast_paths).
//!
//! Before a device offers its first sequence on such a path, the path runs on a tiny input and is
//! compared with the safe route or a known answer. If they differ, the device warns and keeps to
//! the safe route while it is open.

mod cases;
mod decoding;
mod runner;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use tensorhal_hal::{ErrorKind, Result};

use crate::fast_paths::FastPath;
use crate::sequence::Resources;

/// Whether each path that has been tried on one open device agreed with the safe route.
#[derive(Default)]
pub(crate) struct TrialResults(Mutex<HashMap<FastPath, bool>>);

impl TrialResults {
    /// The first of `paths` that may not be taken.
    pub(crate) fn first_rejected(
        &self,
        paths: &[FastPath],
        resources: &Arc<Resources>,
    ) -> Result<Option<FastPath>> {
        for &path in paths {
            if !self.confirm(path, resources)? {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    /// Whether `path` may be taken. A fault of the device is an error, and is not remembered.
    fn confirm(&self, path: FastPath, resources: &Arc<Resources>) -> Result<bool> {
        let mut trials = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&agrees) = trials.get(&path) {
            return Ok(agrees);
        }
        // Arg-max is tried for each shape, until it fails for one.
        let is_argmax = |path: &FastPath| matches!(path, FastPath::ArgMax(..));
        if is_argmax(&path) && trials.iter().any(|(tried, agrees)| is_argmax(tried) && !agrees) {
            return Ok(false);
        }
        let failure = match cases::agrees_with_safe_route(path, resources) {
            Ok(true) => None,
            Ok(false) => Some("it differs from the safe route on a test input".to_owned()),
            Err(error) if error.is_refusal() => Some(error.to_string()),
            // The safe route may still fit, since the runtime can empty its pool for that.
            Err(error) if error.kind() == ErrorKind::OutOfMemory => return Ok(false),
            Err(error) => return Err(error),
        };
        if let Some(failure) = &failure {
            log::warn!("this NPU takes a slower route in place of {path}: {failure}");
        }
        trials.insert(path, failure.is_none());
        Ok(failure.is_none())
    }
}
