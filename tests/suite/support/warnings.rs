//! What the library logs. Tests run side by side, so each thread has its own.

use std::cell::RefCell;

thread_local! {
    static WARNINGS: RefCell<Vec<String>> = RefCell::default();
}

struct Recorder;

impl log::Log for Recorder {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.level() <= log::Level::Warn
    }

    fn log(&self, record: &log::Record<'_>) {
        WARNINGS.with_borrow_mut(|warnings| warnings.push(record.args().to_string()));
    }

    fn flush(&self) {}
}

pub(crate) fn with_warnings<T>(work: impl FnOnce() -> T) -> (T, Vec<String>) {
    _ = log::set_logger(&Recorder);
    log::set_max_level(log::LevelFilter::Warn);
    WARNINGS.take();
    (work(), WARNINGS.take())
}
