//! Profiling and debugging: where time goes, and where a NaN comes from.
//!
//! An [`Observer`] on a [derived context](crate::Context::with_observer) is told of each operation,
//! under the [scopes](crate::Context::scope) that layers and models set.
//!
//! ```
//! use std::sync::Arc;
//! use tensorhal::observe::{FiniteGuard, Profile};
//!
//! let profile = Arc::new(Profile::default());
//! let cpu = tensorhal::open("cpu")?.with_observer(profile.clone());
//! let cpu = cpu.with_observer(Arc::new(FiniteGuard::default()));
//!
//! let error = cpu.scope("head").log(&cpu.tensor(&[2], &[1.0f32, -1.0])?).unwrap_err();
//! assert!(error.to_string().contains("log in head gave NaN at [1]"));
//! println!("{profile}");
//! # Ok::<(), tensorhal::Error>(())
//! ```

mod finite;
mod profile;
#[cfg(feature = "trace")]
mod trace;

pub use finite::FiniteGuard;
pub use profile::Profile;
pub use tensorhal_ops::observe::{Event, Finish, Observer};
#[cfg(feature = "trace")]
pub use trace::Trace;

/// Ignores poisoning: a panic elsewhere leaves what an observer has gathered usable.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
