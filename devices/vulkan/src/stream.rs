//! One open device's ordered work: launches, replays and transfers, gathered into batches.
//!
//! A batch is submitted when it is full or waited for, and the next is recorded while it runs.
//! Transfers are commands in the batch like any other, so none can overtake a launch.

use std::collections::VecDeque;
use std::sync::Arc;

use ash::vk;
use tensorhal_hal::{ALIGNMENT, Error, ErrorKind, Result};

use crate::buffer::{Buffer, Purpose};
use crate::commands::Commands;
use crate::dispatch::Dispatch;
use crate::gpu::Gpu;
use crate::parameter_page::ParameterPage;
use crate::recorded::Recorded;
use crate::status::Check;

/// One is recorded while one runs and one waits, so the card is never idle for lack of work.
const BATCHES: usize = 3;
/// For each batch. A larger transfer goes in pieces.
const STAGING_BYTES: usize = 4 << 20;

struct Batch {
    commands: Commands,
    parameters: ParameterPage,
    staging: Buffer,
    staged_bytes: usize,
    fence: vk::Fence,
    is_running: bool,
    gpu: Arc<Gpu>,
}

impl Batch {
    fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let commands = Commands::new(gpu, vk::CommandBufferLevel::PRIMARY)?;
        let parameters = ParameterPage::new(gpu)?;
        let staging = Buffer::new(gpu, Purpose::Staging, STAGING_BYTES)?;
        // SAFETY: The info struct is valid.
        let fence =
            unsafe { gpu.device.create_fence(&Default::default(), None) }.check("vkCreateFence")?;
        Ok(Self {
            commands,
            parameters,
            staging,
            staged_bytes: 0,
            fence,
            is_running: false,
            gpu: gpu.clone(),
        })
    }

    /// Waits for it if it is running, and makes it ready to record again. What it staged stays
    /// until then.
    fn finish(&mut self) -> Result<()> {
        if self.is_running {
            // SAFETY: The fence was submitted, and after the wait the card has done with the batch.
            unsafe {
                self.gpu.wait_for(self.fence)?;
                self.is_running = false;
                self.staged_bytes = 0;
                self.parameters.clear();
                self.commands.begin()?;
            }
        }
        Ok(())
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        // If the wait fails, nothing more can be done for it.
        _ = self.finish();
        // SAFETY: The card has done with it.
        unsafe { self.gpu.device.destroy_fence(self.fence, None) }
    }
}

pub(crate) struct VulkanStream {
    /// The first is being recorded, and the last is the latest to have been submitted.
    batches: VecDeque<Batch>,
    /// While a graph is being recorded, dispatches are added to it instead of being run.
    recording: Option<Recorded>,
    /// Work has been lost, so nothing later can be trusted.
    failure: Option<Error>,
    gpu: Arc<Gpu>,
}

impl VulkanStream {
    /// It takes all its memory now, so that a full card can still be read.
    pub(crate) fn new(gpu: Arc<Gpu>) -> Result<Self> {
        let batches = (0..BATCHES).map(|_| Batch::new(&gpu)).collect::<Result<_>>()?;
        Ok(Self { batches, recording: None, failure: None, gpu })
    }

    /// Does `action` unless the stream has failed, and marks the stream as permanently failed if
    /// `action` fails.
    fn guarded(&mut self, action: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.failure.is_none() {
            self.failure = action(self).err().map(into_fault);
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn submit(&mut self) -> Result<()> {
        let batch = &mut self.batches[0];
        if batch.commands.is_empty() {
            return Ok(());
        }
        // SAFETY: The batch is being recorded, and is waited for before it is reused or dropped.
        unsafe {
            batch.commands.end()?;
            self.gpu.submit(batch.commands.handle, batch.fence)?;
        }
        batch.is_running = true;
        self.batches.rotate_left(1);
        self.batches[0].finish()
    }

    fn batch_with_room(&mut self, work: u64, staged_bytes: usize) -> Result<&mut Batch> {
        self.guarded(|stream| {
            let batch = &stream.batches[0];
            let fits = batch.commands.has_room_for(work)
                && batch.staged_bytes + staged_bytes <= STAGING_BYTES;
            if fits { Ok(()) } else { stream.submit() }
        })?;
        Ok(&mut self.batches[0])
    }

    pub(crate) fn synchronize(&mut self) -> Result<()> {
        self.guarded(|stream| {
            stream.submit()?;
            stream.batches.iter_mut().try_for_each(Batch::finish)
        })
    }

    /// Waits for what was submitted before a failure, so that its memory can be freed.
    pub(crate) fn drain_after_failure(&mut self) {
        if self.failure.is_some() {
            self.batches.iter_mut().for_each(|batch| _ = batch.finish());
        }
    }

    /// # Safety
    ///
    /// The shader stays within memory that lives until it has run.
    pub(crate) unsafe fn dispatch(&mut self, dispatch: &Dispatch<'_>) -> Result<()> {
        if let Some(recording) = &mut self.recording {
            // SAFETY: It ends only as it is taken out, and the caller vouches for the rest.
            return unsafe { recording.add(&self.gpu, dispatch) };
        }
        let batch = self.batch_with_room(dispatch.work, 0)?;
        let parameters = batch.parameters.push(dispatch.parameters);
        // SAFETY: The batch is being recorded and has room, and the caller vouches for the rest.
        unsafe { batch.commands.dispatch(dispatch, parameters) };
        Ok(())
    }

    pub(crate) fn start_recording(&mut self) {
        self.recording = Some(Recorded::default());
    }

    pub(crate) fn end_recording(&mut self) -> Result<Recorded> {
        // SAFETY: Only this ends a recording.
        unsafe { self.recording.take().unwrap_or_default().end() }
    }

    /// # Safety
    ///
    /// `recorded` is a part from [`end_recording`](Self::end_recording). It and the memory that it
    /// uses live until it has run.
    pub(crate) unsafe fn replay(&mut self, recorded: &Commands) -> Result<()> {
        let batch = self.batch_with_room(recorded.work(), 0)?;
        // SAFETY: The batch is being recorded and has room, and the caller vouches for the rest.
        unsafe { batch.commands.run(recorded) };
        Ok(())
    }

    /// # Safety
    ///
    /// `buffer` has as many bytes as `source` from `offset_bytes` on, and lives until the copy has
    /// run.
    pub(crate) unsafe fn upload(
        &mut self,
        buffer: vk::Buffer,
        offset_bytes: u64,
        source: &[u8],
    ) -> Result<()> {
        for (piece, dst_offset) in
            source.chunks(STAGING_BYTES).zip((offset_bytes..).step_by(STAGING_BYTES))
        {
            let batch = self.batch_with_room(0, piece.len())?;
            let range = vk::BufferCopy {
                src_offset: batch.staged_bytes as u64,
                dst_offset,
                size: piece.len() as u64,
            };
            // SAFETY: The batch is being recorded and has room, and the caller vouches for the
            // rest.
            unsafe {
                batch.staging.write(batch.staged_bytes, piece);
                batch.commands.copy(batch.staging.handle, buffer, range);
            }
            // Some cards copy much faster from an aligned offset.
            batch.staged_bytes += piece.len().next_multiple_of(ALIGNMENT);
        }
        Ok(())
    }

    /// # Safety
    ///
    /// `buffer` has as many bytes as `destination` from `offset_bytes` on.
    pub(crate) unsafe fn download(
        &mut self,
        buffer: vk::Buffer,
        offset_bytes: u64,
        destination: &mut [u8],
    ) -> Result<()> {
        for (piece, src_offset) in
            destination.chunks_mut(STAGING_BYTES).zip((offset_bytes..).step_by(STAGING_BYTES))
        {
            let batch = self.batch_with_room(0, piece.len())?;
            let staged_at = batch.staged_bytes;
            let range = vk::BufferCopy {
                src_offset,
                dst_offset: staged_at as u64,
                size: piece.len() as u64,
            };
            // SAFETY: The batch is being recorded and has room, and the caller vouches for the
            // rest.
            unsafe { batch.commands.copy(buffer, batch.staging.handle, range) };
            self.synchronize()?;
            // SAFETY: Submitting put that batch last, and it has been waited for.
            unsafe { self.batches[BATCHES - 1].staging.read(staged_at, piece) };
        }
        Ok(())
    }
}

/// Callers treat out-of-memory as recoverable, but lost work is not, so it becomes a device fault.
fn into_fault(error: Error) -> Error {
    if error.kind() == ErrorKind::DeviceFault {
        return error;
    }
    Error::new(
        ErrorKind::DeviceFault,
        format_args!("{error}, so queued work was lost; open the device again"),
    )
}
