//! What a backend implements.

use std::fmt;

use crate::{
    Collectives, DType, Format, Fusions, Interop, LaunchStep, Memory, OpDesc, Packing, Recording,
    Region, Result, Revision, TensorDesc,
};

/// An open device: memory, and one ordered queue that may run asynchronously.
///
/// Any thread may call it, so a backend binds its vendor's context on every entry, `Drop`
/// included. The runtime makes one call at a time on a device and its kernels, with two
/// exceptions: [`Launch::scratch`] may call [`alloc`](Self::alloc), [`free`](Self::free) and
/// [`synchronize`](Self::synchronize) from within a launch, on the launching thread, and a
/// [recording](Self::record) launches kernels. A kernel may be dropped unused, but never while work
/// of its own is queued, nor after its device.
///
/// The [crate's documentation](crate) has a whole device.
///
/// # Safety
///
/// Blocks from `alloc` must be disjoint, aligned to [`ALIGNMENT`](crate::ALIGNMENT) and valid
/// until freed. Transfers and launches must take effect in the order of their calls, because the
/// runtime reuses a block as soon as the last work on it has been queued. Only the runtime promises
/// one call at a time, so the safe methods must be sound whoever calls them, and whenever.
pub unsafe trait Device: Send + Sync {
    /// What the device is and what it supports.
    fn info(&self) -> &DeviceInfo;

    /// Allocates a block of `bytes`, which is never zero. Its contents are unspecified.
    ///
    /// # Errors
    ///
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) makes the runtime free its idle blocks and
    /// ask once more.
    fn alloc(&self, bytes: usize) -> Result<Memory>;

    /// Releases a block.
    ///
    /// # Safety
    ///
    /// `memory` came from this device's `alloc`, no queued work uses it, and it is not used again.
    unsafe fn free(&self, memory: Memory);

    /// Queues a copy from the host. On return the device has finished with `source`.
    ///
    /// # Safety
    ///
    /// `destination` lies within a live block of this device. It is as long as `source`, and
    /// not empty.
    unsafe fn upload(&self, destination: Region, source: &[u8]) -> Result<()>;

    /// Waits for earlier work, then fills `destination` from the device.
    ///
    /// # Safety
    ///
    /// `source` lies within a live block of this device. It is as long as `destination`, and
    /// not empty.
    unsafe fn download(&self, source: Region, destination: &mut [u8]) -> Result<()>;

    /// Waits for all queued work and reports its failures.
    fn synchronize(&self) -> Result<()>;

    /// Chooses a kernel for a valid operation, or declines it.
    ///
    /// This may be slow: the runtime remembers the answer under the whole descriptor. Declining
    /// is always allowed. The runtime then converts the operands, decomposes the operation or
    /// runs it on the host.
    ///
    /// Callers other than the runtime may pass anything, so a backend whose soundness rests on the
    /// descriptor calls [`OpDesc::validate`] first.
    fn prepare(&self, op: &OpDesc) -> Result<Offer>;

    /// The private layout, if any, in which the device would like a linear layer's `[N, K]` weight.
    ///
    /// A device that returns one must accept [`Op::Copy`](crate::Op::Copy) between that layout
    /// and contiguous ND, in both directions. For a quantised weight it must instead accept copies
    /// to and from [`Format::Quantized`], and keep every bit of the blocks.
    ///
    /// A weight stays quantised if the device, given it in this layout or else as it is, offers
    /// kernels for [`Op::Linear`](crate::Op::Linear) and for [`Op::Gather`](crate::Op::Gather) of
    /// its rows. Otherwise the runtime decodes it.
    fn packing(&self, _weight: &TensorDesc) -> Option<Packing> {
        None
    }

    /// The granularity, in rows and a power of two, at which a weight can be
    /// [packed](Self::packing) in chunks. Split a weight at multiples of it, into chunks at least
    /// that tall: their packed bytes, concatenated, must be those of the whole. A weight can then
    /// be packed as it is read, and is never in memory twice.
    #[doc(hidden)]
    fn rows_packed_together(&self) -> Option<usize> {
        None
    }

    /// What lets other code work on the device's memory and queue: a program's own kernels, and
    /// libraries that exchange tensors. Without it, their data is copied through the host.
    fn interop(&self) -> Option<&dyn Interop> {
        None
    }

    /// The vendor's library for collectives. Without it, those of a group go through the host.
    fn collectives(&self) -> Option<&dyn Collectives> {
        None
    }

    /// Records what `launch` queues for each of `0..steps`, and runs none of it. Without this, or
    /// after an error, the runtime replays a graph by launching its kernels one by one.
    ///
    /// Every step has run once already. Meanwhile the runtime calls nothing but the steps' kernels
    /// and communicators, and refuses them more scratch than they took then. However this ends, the
    /// queue must be left ready for ordinary work.
    ///
    /// # Safety
    ///
    /// `launch` launches only this device's kernels, and no other call on the device is in
    /// progress.
    unsafe fn record(
        &self,
        _steps: usize,
        _launch: &mut LaunchStep<'_>,
    ) -> Result<Option<Box<dyn Recording>>> {
        Ok(None)
    }
}

/// One operation, prepared for one descriptor.
///
/// # Safety
///
/// A launch must write every element of its outputs and the zero padding of an NZ output (a
/// scatter writes only what it selects). It must write nothing else but its scratch, and read
/// nothing outside its operands and scratch. An arg-max or a sort must yield indices within its
/// axis, and integer results must be exact, because the runtime trusts both when it checks indices.
pub unsafe trait Kernel: Send + Sync {
    /// A name for traces and messages, such as `avx512.f32.gemm`.
    fn name(&self) -> &str;

    /// Queues the work.
    ///
    /// # Errors
    ///
    /// An error ends the operation, unless it is marked as a [refusal](crate::Error::into_refusal).
    ///
    /// # Safety
    ///
    /// The descriptor passes [`OpDesc::validate`]. `call` has a live region on the
    /// kernel's device for each operand, in the same slots, with the described span and alignment.
    /// Indices are in range. No output overlaps another operand, except as
    /// [`Op::works_in_place`](crate::Op::works_in_place) allows. No other launch or transfer on the
    /// device is in progress. Each host copy holds the bytes of its input's region.
    unsafe fn launch(&self, call: &mut Launch<'_>) -> Result<()>;
}

/// A device's answer to [`Device::prepare`].
#[non_exhaustive]
pub enum Offer {
    /// The kernel that runs the operation.
    Kernel(Box<dyn Kernel>),
    /// Why the device will not run it, in words that a user can act on.
    Declined(String),
}

impl fmt::Debug for Offer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kernel(kernel) => f.debug_tuple("Kernel").field(&kernel.name()).finish(),
            Self::Declined(reason) => f.debug_tuple("Declined").field(reason).finish(),
        }
    }
}

/// The memory of one launch, slot for slot as in its [`OpDesc`].
pub struct Launch<'a> {
    inputs: &'a [Option<Region>],
    outputs: &'a [Region],
    host_copies: &'a [Option<&'a [u8]>],
    scratch: &'a mut dyn FnMut(usize) -> Result<Region>,
}

impl<'a> Launch<'a> {
    /// Gathers the operands, and the allocator behind [`scratch`](Self::scratch).
    pub fn new(
        inputs: &'a [Option<Region>],
        outputs: &'a [Region],
        scratch: &'a mut dyn FnMut(usize) -> Result<Region>,
    ) -> Self {
        Self { inputs, outputs, host_copies: &[], scratch }
    }

    /// Adds what [`host_copy`](Self::host_copy) gives, by slot. Slots may be left off the end.
    #[must_use]
    pub fn with_host_copies(self, host_copies: &'a [Option<&'a [u8]>]) -> Self {
        Self { host_copies, ..self }
    }

    /// The bytes of the input region in `slot`, if the host knows them without asking the device.
    ///
    /// It usually knows small integer inputs that it uploaded, such as a seed or key lengths. That
    /// is never promised, so a kernel that finds none reads the region back. The bytes may have any
    /// alignment.
    pub fn host_copy(&self, slot: usize) -> Option<&'a [u8]> {
        *self.host_copies.get(slot)?
    }

    /// The inputs, with `None` for an absent optional one.
    pub fn inputs(&self) -> &'a [Option<Region>] {
        self.inputs
    }

    /// The outputs.
    pub fn outputs(&self) -> &'a [Region] {
        self.outputs
    }

    /// Aligned working memory with unspecified contents, valid for the work this launch queues.
    pub fn scratch(&mut self, bytes: usize) -> Result<Region> {
        (self.scratch)(bytes)
    }
}

impl fmt::Debug for Launch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { inputs, outputs, .. } = self;
        f.debug_struct("Launch").field("inputs", inputs).field("outputs", outputs).finish()
    }
}

/// What a device is and what it supports. Start from [`DeviceInfo::new`] and set the fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// A description of the hardware.
    pub name: String,
    /// The revision that the backend was written for. It is offered nothing newer.
    pub revision: Revision,
    /// The device's memory, if known.
    pub memory_bytes: Option<u64>,
    /// The largest block that it can allocate, if that is less than its memory. The runtime rounds
    /// sizes up so that it can reuse blocks, but not beyond this.
    pub max_block_bytes: Option<u64>,
    /// Whether it emulates an accelerator on the CPU, so that its timings mean nothing.
    /// Tests of every device leave it out unless it is asked for.
    pub is_software: bool,
    /// The element types that its kernels take.
    pub dtypes: Vec<DType>,
    /// The formats that its kernels take.
    pub formats: Vec<Format>,
    /// The fusions for which it has kernels.
    pub fusions: Fusions,
}

impl DeviceInfo {
    /// A device that lists `f32` in ND and no fusions.
    ///
    /// Only [`Device::prepare`] decides what runs. The lists are for people to read, and the
    /// conformance kit holds a device to the fusions that it lists.
    pub fn new(name: impl Into<String>, revision: Revision) -> Self {
        Self {
            name: name.into(),
            revision,
            memory_bytes: None,
            max_block_bytes: None,
            is_software: false,
            dtypes: vec![DType::F32],
            formats: vec![Format::Nd],
            fusions: Fusions::none(),
        }
    }
}
