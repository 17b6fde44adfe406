//! The record of how operations reached the device.

use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tensorhal_hal::fork::Process;

use crate::runtime::lock_unless_orphaned;

/// Reasons may quote shapes, so their number is unbounded.
const MAX_DECLINES: usize = 64;

/// A way in which an operation ran. Dispatch tries them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Route {
    /// The device's kernel, on the operands as they were.
    Native,
    /// The device's kernel, after some operands were made contiguous ND.
    Converted,
    /// Simpler operations on the same device.
    Decomposed,
    /// The CPU, for a primitive that the device declined.
    Host,
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Native => "native",
            Self::Converted => "converted",
            Self::Decomposed => "decomposed",
            Self::Host => "host",
        })
    }
}

/// How many operations took each [`Route`]. One with an empty result takes none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Routes {
    /// See [`Route::Native`].
    pub native: u64,
    /// See [`Route::Converted`]. The copies that convert are counted under their own routes.
    pub converted: u64,
    /// See [`Route::Decomposed`]. The operations inside are counted under their own routes.
    pub decomposed: u64,
    /// See [`Route::Host`].
    pub host: u64,
}

impl std::ops::AddAssign for Routes {
    fn add_assign(&mut self, other: Self) {
        self.native += other.native;
        self.converted += other.converted;
        self.decomposed += other.decomposed;
        self.host += other.host;
    }
}

impl fmt::Display for Routes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = [
            (self.native, Route::Native),
            (self.converted, Route::Converted),
            (self.decomposed, Route::Decomposed),
            (self.host, Route::Host),
        ];
        let taken = counts.iter().filter(|(count, _)| *count > 0);
        let taken: Vec<_> = taken.map(|(count, route)| format!("{count} {route}")).collect();
        if taken.is_empty() { f.pad("none") } else { f.pad(&taken.join(", ")) }
    }
}

/// An operation that the device would not run as it stood.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decline {
    /// The operation's name.
    pub operation: &'static str,
    /// The device's reason.
    pub reason: String,
    /// The route taken instead.
    pub route: Route,
    /// How often this happened.
    pub count: u64,
}

pub(crate) struct RouteLog {
    counts: [AtomicU64; 4],
    declines: Mutex<Vec<Decline>>,
    made_in: Process,
}

impl Default for RouteLog {
    fn default() -> Self {
        Self { counts: Default::default(), declines: Mutex::default(), made_in: Process::current() }
    }
}

impl RouteLog {
    pub(crate) fn count(&self, route: Route) {
        self.counts[route as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn note_decline(&self, operation: &'static str, reason: &str, route: Route) {
        let Some(mut declines) = lock_unless_orphaned(&self.declines, self.made_in) else { return };
        let same = |seen: &&mut Decline| {
            seen.operation == operation && seen.route == route && seen.reason == reason
        };
        if let Some(seen) = declines.iter_mut().find(same) {
            seen.count += 1;
        } else if declines.len() < MAX_DECLINES {
            declines.push(Decline { operation, reason: reason.to_owned(), route, count: 1 });
        }
    }

    pub(crate) fn routes(&self) -> Routes {
        let [native, converted, decomposed, host] = self.counts.each_ref().map(|n| n.load(Relaxed));
        Routes { native, converted, decomposed, host }
    }

    pub(crate) fn declines(&self) -> Vec<Decline> {
        lock_unless_orphaned(&self.declines, self.made_in).as_deref().cloned().unwrap_or_default()
    }
}
