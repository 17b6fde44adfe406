//! Launches recorded once in secondary command buffers, which a replay adds to the batch.

use std::sync::{Arc, Mutex};

use tensorhal_hal::{LaunchStep, Recording, Result};

use crate::recorded::Recorded;
use crate::status::lock;
use crate::stream::VulkanStream;

pub(crate) struct Graph {
    recorded: Recorded,
    stream: Arc<Mutex<VulkanStream>>,
}

impl Graph {
    pub(crate) fn record(
        stream: &Arc<Mutex<VulkanStream>>,
        steps: usize,
        launch: &mut LaunchStep<'_>,
    ) -> Result<Self> {
        lock(stream).start_recording();
        let _even_after_a_panic = EndRecording(stream);
        (0..steps).try_for_each(launch)?;
        let recorded = lock(stream).end_recording()?;
        Ok(Self { recorded, stream: stream.clone() })
    }
}

/// A stream that was left recording would never run a dispatch again.
struct EndRecording<'a>(&'a Mutex<VulkanStream>);

impl Drop for EndRecording<'_> {
    fn drop(&mut self) {
        _ = lock(self.0).end_recording();
    }
}

// SAFETY: The parts hold every dispatch in order, with barriers. No kernel reads a host copy.
unsafe impl Recording for Graph {
    unsafe fn replay(&self, _: &mut LaunchStep<'_>) -> Result<()> {
        let mut stream = lock(&self.stream);
        // SAFETY: The runtime keeps the graph and its memory while its work is queued.
        self.recorded.parts.iter().try_for_each(|part| unsafe { stream.replay(part) })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        lock(&self.stream).drain_after_failure();
    }
}
