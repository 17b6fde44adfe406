//! Collects what is logged as a warning, in a test that has its process to itself.

use std::sync::Mutex;

use log::{LevelFilter, Log, Metadata, Record};

pub(crate) struct Warnings(Mutex<Vec<String>>);

impl Warnings {
    pub(crate) fn collect() -> &'static Self {
        static WARNINGS: Warnings = Warnings(Mutex::new(Vec::new()));
        log::set_logger(&WARNINGS).unwrap();
        log::set_max_level(LevelFilter::Warn);
        &WARNINGS
    }

    /// Counts the warnings that contain `words`. An empty string counts them all.
    pub(crate) fn containing(&self, words: &str) -> usize {
        self.0.lock().unwrap().iter().filter(|warning| warning.contains(words)).count()
    }
}

impl Log for Warnings {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        self.0.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}
