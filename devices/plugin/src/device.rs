//! A plugin's device as a [`Device`].

use std::ptr;
use std::sync::Arc;

use tensorhal_hal::abi::{
    TH_DECLINED, TH_OK, ThDeviceInfo, ThError, ThRegion, ThTensor, with_op_record,
};
use tensorhal_hal::{
    ALIGNMENT, Device, DeviceInfo, Error, ErrorKind, Interop, LaunchStep, Memory, Offer, OpDesc,
    Packing, Platform, Recording, Region, Result, Revision, TensorDesc,
};

use crate::handle::Handle;
use crate::kernel::PluginKernel;
use crate::recording::PluginRecording;
use crate::table::{Table, read_text, slot};

pub(crate) struct PluginDevice {
    handle: Arc<Handle>,
    info: DeviceInfo,
}

impl PluginDevice {
    pub(crate) fn open(table: Table, index: u32) -> Result<Self> {
        let mut device = ptr::null_mut();
        // SAFETY: The driver handle is the table's own, and the other pointers are live.
        ThError::check("open", |error| unsafe {
            slot!(table, open)(table.0.driver, index, &raw mut device, error)
        })?;
        // SAFETY: The device was just opened.
        let handle = unsafe { Handle::new(table, device) };

        let mut record = ThDeviceInfo::cleared();
        // SAFETY: The device is open, and its name stays valid while it is.
        let name = unsafe {
            ThError::check("info", |error| slot!(table, info)(device, &raw mut record, error))?;
            read_text(record.name).unwrap_or_else(|| "unnamed".to_owned())
        };
        let info = record.to_info(name);
        if info.revision < Revision::FIRST {
            // It would be offered nothing, and seem to work while the host did everything.
            let subject = "the plugin's revision";
            let expected = "TH_REVISION_FIRST or later";
            return Err(Error::mismatch(ErrorKind::DeviceFault, subject, expected, info.revision));
        }
        Ok(Self { handle, info })
    }
}

// SAFETY: Whoever loaded the plugin vouched that it keeps the same contract, in C.
unsafe impl Device for PluginDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn alloc(&self, bytes: usize) -> Result<Memory> {
        let _guard = self.handle.lock();
        let Handle { table, device, .. } = &*self.handle;
        let mut address = 0;
        // SAFETY: The device is open, and the pointers are live.
        ThError::check("alloc", |error| unsafe {
            slot!(table, alloc)(*device, bytes.max(1) as u64, &raw mut address, error)
        })?;
        if !address.is_multiple_of(ALIGNMENT as u64) {
            // SAFETY: The block is new, so no work uses it.
            unsafe { slot!(table, free)(*device, address, bytes.max(1) as u64) };
            let expected = format!("a multiple of {ALIGNMENT}");
            let actual = format!("{address:#x}");
            return Err(Error::mismatch(
                ErrorKind::DeviceFault,
                "the address from the plugin's `alloc`",
                expected,
                actual,
            ));
        }
        Ok(Memory::new(address, bytes.max(1)))
    }

    unsafe fn free(&self, memory: Memory) {
        let _guard = self.handle.lock();
        let Handle { table, device, .. } = &*self.handle;
        // SAFETY: The caller's promise is the one that the slot asks for.
        unsafe { slot!(table, free)(*device, memory.address(), memory.bytes() as u64) }
    }

    unsafe fn upload(&self, destination: Region, source: &[u8]) -> Result<()> {
        let _guard = self.handle.lock();
        let Handle { table, device, .. } = &*self.handle;
        let region = ThRegion::from(destination);
        // SAFETY: The caller's promise is the one that the slot asks for.
        ThError::check("upload", |error| unsafe {
            slot!(table, upload)(*device, &raw const region, source.as_ptr().cast(), error)
        })
    }

    unsafe fn download(&self, source: Region, destination: &mut [u8]) -> Result<()> {
        let _guard = self.handle.lock();
        let Handle { table, device, .. } = &*self.handle;
        let region = ThRegion::from(source);
        // SAFETY: The caller's promise is the one that the slot asks for.
        ThError::check("download", |error| unsafe {
            slot!(table, download)(
                *device,
                &raw const region,
                destination.as_mut_ptr().cast(),
                error,
            )
        })
    }

    fn synchronize(&self) -> Result<()> {
        let _guard = self.handle.lock();
        let Handle { table, device, .. } = &*self.handle;
        // SAFETY: The device is open.
        ThError::check("synchronize", |error| unsafe { slot!(table, synchronize)(*device, error) })
    }

    fn prepare(&self, op: &OpDesc) -> Result<Offer> {
        // The header promises the plugin a valid operation that it knows, whoever is calling.
        op.validate()?;
        if let Some(reason) = op.too_new_for(self.info.revision) {
            return Ok(Offer::Declined(reason));
        }
        let _guard = self.handle.lock();
        let Handle { table, device, .. } = &*self.handle;
        let mut kernel = ptr::null_mut();
        let mut error = ThError::default();
        // SAFETY: The device is open, and the pointers are live.
        match with_op_record(op, |op| unsafe {
            slot!(table, prepare)(*device, op, &raw mut kernel, &raw mut error)
        }) {
            // SAFETY: The kernel is new, and this device's.
            TH_OK => Ok(Offer::Kernel(Box::new(unsafe {
                PluginKernel::new(self.handle.clone(), kernel, op)
            }))),
            TH_DECLINED if error.message().is_empty() => {
                Ok(Offer::Declined("it gave no reason".to_owned()))
            }
            TH_DECLINED => Ok(Offer::Declined(error.message())),
            status => Err(error.to_error("prepare", status)),
        }
    }

    fn packing(&self, weight: &TensorDesc) -> Option<Packing> {
        if weight.elements() == 0 || weight.revision() > self.info.revision {
            return None;
        }
        let _guard = self.handle.lock();
        let Handle { table, device, .. } = &*self.handle;
        let weight = ThTensor::from(weight);
        let mut id = 0;
        let mut bytes = 0;
        // SAFETY: The device is open, and the pointers are live.
        let has_packing =
            unsafe { table.0.packing?(*device, &raw const weight, &raw mut id, &raw mut bytes) };
        (has_packing != 0).then(|| Packing::new(id, bytes as usize))
    }

    fn interop(&self) -> Option<&dyn Interop> {
        Some(self)
    }

    unsafe fn record(
        &self,
        steps: usize,
        launch: &mut LaunchStep<'_>,
    ) -> Result<Option<Box<dyn Recording>>> {
        // SAFETY: The caller's promise is passed on.
        let recording = unsafe { PluginRecording::record(&self.handle, steps, launch) }?;
        Ok(recording.map(|recording| Box::new(recording) as _))
    }
}

// SAFETY: `Platform::Other` promises nothing, and whoever loaded the plugin vouched for its stream.
unsafe impl Interop for PluginDevice {
    fn platform(&self) -> Platform {
        Platform::Other
    }

    fn stream(&self) -> u64 {
        let _guard = self.handle.lock();
        let Handle { table, device, .. } = &*self.handle;
        // SAFETY: The device is open.
        table.0.stream.map_or(0, |stream| unsafe { stream(*device) })
    }
}
