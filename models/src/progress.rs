//! Progress bars, which show only when standard error is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::variables::is_switched_on;

/// A bar over `bytes`, which clears itself when it is dropped.
pub(crate) fn bar(label: &str, bytes: u64) -> ProgressBar {
    if is_switched_on("HF_HUB_DISABLE_PROGRESS_BARS") {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left");
    ProgressBar::new(bytes)
        .with_style(style.expect("the template is valid"))
        // A label may be a name from a file, with control characters in it.
        .with_message(label.escape_debug().to_string())
        .with_finish(ProgressFinish::AndClear)
}
