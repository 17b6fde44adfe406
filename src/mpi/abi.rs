//! What differs between the two binary interfaces of MPI. `checks` holds it to their headers.

use std::ffi::{c_int, c_void};

use tensorhal_hal::Result;

pub(super) const SUCCESS: c_int = 0;
pub(super) const THREAD_SERIALIZED: c_int = 2;
/// Room for any text that either library writes, with its final zero.
pub(super) const TEXT_BYTES: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    OpenMpi,
    Mpich,
}

/// One of MPI's own objects.
pub(super) struct Predefined {
    /// Its address is Open MPI's handle.
    pub(super) open_mpi_symbol: &'static str,
    pub(super) mpich_handle: c_int,
}

pub(super) const COMM_WORLD: Predefined =
    Predefined { open_mpi_symbol: "ompi_mpi_comm_world", mpich_handle: 0x4400_0000 };
pub(super) const COMM_SELF: Predefined =
    Predefined { open_mpi_symbol: "ompi_mpi_comm_self", mpich_handle: 0x4400_0001 };
pub(super) const BYTE: Predefined =
    Predefined { open_mpi_symbol: "ompi_mpi_byte", mpich_handle: 0x4c00_010d };
pub(super) const ERRORS_RETURN: Predefined =
    Predefined { open_mpi_symbol: "ompi_mpi_errors_return", mpich_handle: 0x5400_0001 };
pub(super) const INFO_NULL: Predefined =
    Predefined { open_mpi_symbol: "ompi_mpi_info_null", mpich_handle: 0x1c00_0000 };

type AddressOf<'a> = &'a dyn Fn(&str) -> Result<*mut c_void>;

pub(super) trait Abi: Copy + 'static {
    /// Every kind of object has the same kind of handle.
    type Handle: Copy + Default + Send + 'static;
    type Status: Default;
    const ANY_SOURCE: c_int;
    const COMM_TYPE_SHARED: c_int;

    /// `address_of` looks a symbol up in the library.
    fn handle(object: Predefined, address_of: AddressOf<'_>) -> Result<Self::Handle>;
    fn source(status: &Self::Status) -> c_int;
}

#[derive(Clone, Copy)]
pub(super) struct OpenMpi;

#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub(super) struct Address(*mut c_void);

// SAFETY: only MPI follows the pointer, and a session lets any thread call MPI.
unsafe impl Send for Address {}

#[derive(Default)]
#[repr(C)]
pub(super) struct OpenMpiStatus {
    pub(super) source: c_int,
    tag: c_int,
    error: c_int,
    cancelled: c_int,
    count: usize,
}

impl Abi for OpenMpi {
    type Handle = Address;
    type Status = OpenMpiStatus;
    const ANY_SOURCE: c_int = -1;
    const COMM_TYPE_SHARED: c_int = 0;

    fn handle(object: Predefined, address_of: AddressOf<'_>) -> Result<Address> {
        address_of(object.open_mpi_symbol).map(Address)
    }

    fn source(status: &OpenMpiStatus) -> c_int {
        status.source
    }
}

#[derive(Clone, Copy)]
pub(super) struct Mpich;

#[derive(Default)]
#[repr(C)]
pub(super) struct MpichStatus {
    count_and_cancelled: [c_int; 2],
    pub(super) source: c_int,
    tag: c_int,
    error: c_int,
}

impl Abi for Mpich {
    type Handle = c_int;
    type Status = MpichStatus;
    const ANY_SOURCE: c_int = -2;
    const COMM_TYPE_SHARED: c_int = 1;

    fn handle(object: Predefined, _: AddressOf<'_>) -> Result<c_int> {
        Ok(object.mpich_handle)
    }

    fn source(status: &MpichStatus) -> c_int {
        status.source
    }
}
