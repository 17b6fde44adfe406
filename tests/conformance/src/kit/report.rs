//! What a conformance check found.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use tensorhal::{Context, Routes};

use super::credit::{Credit, Work};
use crate::devices::REQUIRE;
use crate::{Case, Result};

/// The checks in which every case may need random numbers, which a device may leave to the host.
const RANDOM_CHECKS: [&str; 4] = ["uniform", "dropout", "attention", "multi_head_attention"];

/// What a conformance check found on one device. It prints as a table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The name that the device was opened under.
    pub device: String,
    /// The device's description of itself.
    pub name: String,
    /// The seed of the random cases.
    pub seed: u64,
    /// The total of [`CheckReport::passed`].
    pub passed: u64,
    /// The total of [`CheckReport::unsupported`].
    pub unsupported: u64,
    /// The total of [`CheckReport::assisted`].
    pub assisted: u64,
    /// The total of [`CheckReport::routes`].
    pub routes: Routes,
    /// Each check that ran.
    pub checks: Vec<CheckReport>,
    /// The name of each kernel that was launched under guards, that is, with guard bytes around its
    /// operands, in alphabetical order.
    pub kernels: Vec<String>,
    /// The kernels that ran under guards and never in a failing run, sorted by operation.
    pub credits: Vec<Credit>,
}

/// What one check found. It prints as a row of the table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CheckReport {
    /// One of [`Kit::check_names`](crate::Kit::check_names).
    pub name: String,
    /// The cases that the device alone got right, in every layout, fused and unfused.
    pub passed: u64,
    /// The cases that were right, but only with the host running some primitive.
    pub unsupported: u64,
    /// The unsupported cases in which the device's kernels did part of the work.
    pub assisted: u64,
    /// The random cases that were never run, because rounding alone could have failed them.
    pub set_aside: u64,
    /// The routes of the passed and unsupported cases.
    pub routes: Routes,
    /// The primitives that the host ran in them.
    pub on_host: BTreeSet<String>,
    /// The kinds of quantised weight that were not tried, because the device has no kernels for
    /// them and gets them dequantised. Each reads like `q4_k`, `q8_0 in f32` or `q4_1 in f16 at
    /// full precision`.
    pub without_kernels: Vec<String>,
    /// What the device got wrong. A check of random cases stops at its first failure.
    pub failures: Vec<Failure>,
}

/// Something that the device got wrong.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failure {
    /// What failed: an operation, a hard case, a claimed fusion or a whole check.
    pub name: String,
    /// What happened.
    pub reason: String,
    /// The smallest case found that shows it, unless it takes more than one call.
    pub case: Option<Case>,
}

impl CheckReport {
    /// The heading of the table that these are the rows of.
    #[doc(hidden)]
    pub const HEADING: &str = "check                 passed  unsupported  assisted  failed  routes";

    pub(super) fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            passed: 0,
            unsupported: 0,
            assisted: 0,
            set_aside: 0,
            routes: Routes::default(),
            on_host: BTreeSet::new(),
            without_kernels: Vec::new(),
            failures: Vec::new(),
        }
    }

    fn exercises_the_device(&self) -> bool {
        let has_launched = self.routes.native + self.routes.converted > 0;
        has_launched && (self.passed > 0 || RANDOM_CHECKS.contains(&self.name.as_str()))
    }

    /// Counts a case that was right, unless its result was empty and so nothing ran.
    pub(super) fn count(&mut self, work: &Work) {
        let routes = work.routes;
        self.on_host.extend(work.on_host.iter().map(|&primitive| primitive.to_owned()));
        if routes.host > 0 {
            self.unsupported += 1;
            self.assisted += u64::from(routes.native + routes.converted > 0);
        } else if routes != Routes::default() {
            self.passed += 1;
        }
        self.routes += routes;
    }
}

impl Report {
    pub(super) fn new(context: &Context, seed: u64) -> Self {
        let device = context.device().to_owned();
        let name = context.info().name.clone();
        Self {
            device,
            name,
            seed,
            passed: 0,
            unsupported: 0,
            assisted: 0,
            routes: Routes::default(),
            checks: Vec::new(),
            kernels: Vec::new(),
            credits: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, check: CheckReport) {
        self.passed += check.passed;
        self.unsupported += check.unsupported;
        self.assisted += check.assisted;
        self.routes += check.routes;
        self.checks.push(check);
    }

    /// Right answers that all came from the host say nothing about the device.
    pub(super) fn fail_if_the_host_did_everything(&mut self) {
        if self.routes.host > 0
            && !self.checks.iter().any(CheckReport::exercises_the_device)
            && let Some(last) = self.checks.last_mut()
        {
            let reason = format!("{} is required, but left every case to the host", self.device);
            last.failures.push(Failure { name: REQUIRE.to_owned(), reason, case: None });
        }
    }

    /// Whether nothing failed.
    pub fn conforms(&self) -> bool {
        self.failures().next().is_none()
    }

    /// The failures of every check.
    pub fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.checks.iter().flat_map(|check| &check.failures)
    }

    /// Saves the case of `failure`, if it has one, as a file in `folder` that `tensorhal run`
    /// replays. The folder is created if need be.
    pub fn save_failure(
        &self,
        failure: &Failure,
        folder: impl AsRef<Path>,
    ) -> Result<Option<PathBuf>> {
        let Failure { name, case: Some(case), .. } = failure else { return Ok(None) };
        let device = self.device.replace(':', "-");
        let seed = self.seed;
        let path = folder.as_ref().join(format!("{device}-{name}-seed{seed}.safetensors"));
        tensorhal_files::create_folder(folder.as_ref())?;
        case.save(&path)?;
        Ok(Some(path))
    }

    /// What the device can do, what it left to the host, and which weights it gets decoded. Empty
    /// if it did everything itself.
    #[doc(hidden)]
    pub fn division_of_work(&self) -> String {
        let decoded = self.checks.iter().filter(|check| !check.without_kernels.is_empty());
        let decoded =
            decoded.map(|it| format!("no kernels for: {}\n", it.without_kernels.join(", ")));
        if self.unsupported == 0 {
            return decoded.collect();
        }
        let mut by_dtype = BTreeMap::<_, Vec<_>>::new();
        for Credit { operation, function, dtype, .. } in &self.credits {
            let name =
                function.as_ref().map_or(operation.clone(), |it| format!("{operation}.{it}"));
            by_dtype.entry(dtype).or_default().push(name);
        }
        let right = by_dtype.into_iter().map(|(dtype, mut names)| {
            names.dedup();
            format!("right in {dtype}: {}\n", names.join(" "))
        });
        let on_host = self.checks.iter().flat_map(|check| &check.on_host).map(String::as_str);
        let on_host = Vec::from_iter(BTreeSet::from_iter(on_host)).join(" ");
        right.chain([format!("on the host: {on_host}\n")]).chain(decoded).collect()
    }

    /// The totals, in one line.
    #[doc(hidden)]
    pub fn summary(&self) -> String {
        let Self { device, name, passed, unsupported, routes, .. } = self;
        let failed = self.failures().count();
        let counts = format!("{passed} passed, {unsupported} unsupported, {failed} failed");
        format!("{device}: {counts} ({routes}) on {name}")
    }
}

impl fmt::Display for CheckReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, passed, unsupported, assisted, routes, .. } = self;
        let failed = self.failures.len();
        write!(f, "{name:<20} {passed:>7} {unsupported:>12} {assisted:>9} {failed:>7}  {routes}")
    }
}

impl Failure {
    /// The parts of its `Display` text: the reason, which may contain newlines, and then any case.
    #[doc(hidden)]
    pub fn lines(&self) -> Vec<String> {
        let case = self.case.iter().map(|case| {
            let inputs = case.inputs().map(|(name, array)| format!(", {name} {}", array.summary()));
            format!("     {} {}{}", case.op(), case.attrs(), inputs.collect::<String>())
        });
        [format!("FAIL {}: {}", self.name, self.reason)].into_iter().chain(case).collect()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.lines().join("\n"))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, name, seed, .. } = self;
        writeln!(f, "{device} ({name}), seed {seed}\n{}", CheckReport::HEADING)?;
        self.checks.iter().try_for_each(|check| writeln!(f, "{check}"))?;
        f.write_str(&self.division_of_work())?;
        self.failures().try_for_each(|failure| writeln!(f, "{failure}"))?;
        f.write_str(&self.summary())
    }
}
