//! Dispatches that are kept in secondary command buffers, to be run again and again.

use std::sync::Arc;

use ash::vk;
use tensorhal_hal::Result;

use crate::commands::Commands;
use crate::dispatch::Dispatch;
use crate::gpu::Gpu;
use crate::parameter_page::ParameterPage;

#[derive(Default)]
pub(crate) struct Recorded {
    /// Each is short enough for one submission.
    pub(crate) parts: Vec<Commands>,
    /// The parts share them, as a large model has many parts of a few dispatches each.
    pages: Vec<ParameterPage>,
}

impl Recorded {
    /// # Safety
    ///
    /// The recording has not ended, and the shader stays within memory that lives as long as it.
    pub(crate) unsafe fn add(&mut self, gpu: &Arc<Gpu>, dispatch: &Dispatch<'_>) -> Result<()> {
        if self.pages.last().is_none_or(ParameterPage::is_full) {
            self.pages.push(ParameterPage::new(gpu)?);
        }
        if !self.parts.last().is_some_and(|part| part.has_room_for(dispatch.work)) {
            self.parts.push(Commands::new(gpu, vk::CommandBufferLevel::SECONDARY)?);
        }
        let (page, part) =
            self.pages.last_mut().zip(self.parts.last_mut()).expect("both were just added");
        // SAFETY: The part is being recorded and has room, and the caller vouches for the rest.
        unsafe { part.dispatch(dispatch, page.push(dispatch.parameters)) };
        Ok(())
    }

    /// # Safety
    ///
    /// It has not ended yet.
    pub(crate) unsafe fn end(mut self) -> Result<Self> {
        // SAFETY: Each part has begun, and none has ended.
        self.parts.iter_mut().try_for_each(|part| unsafe { part.end() })?;
        Ok(self)
    }
}
