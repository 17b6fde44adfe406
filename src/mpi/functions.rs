//! MPI's functions, as far as they are used. `checks` holds the declarations to both headers.

use std::ffi::{c_char, c_int, c_void};

use tensorhal_hal::Result;

use super::abi::{Abi, SUCCESS, TEXT_BYTES};
use super::fault;
use super::library::{MpiLibrary, one_line, text};

pub(super) type Comm<A> = <A as Abi>::Handle;
pub(super) type Datatype<A> = <A as Abi>::Handle;
pub(super) type Request<A> = <A as Abi>::Handle;
type Errhandler<A> = <A as Abi>::Handle;
type Info<A> = <A as Abi>::Handle;
type Status<A> = <A as Abi>::Status;

macro_rules! functions {
    ($($field:ident = $name:ident($($parameter:ty),*);)+) => {
        #[derive(Clone, Copy)]
        pub(super) struct Functions<A: Abi> {
            $(pub(super) $field: unsafe extern "C" fn($($parameter),*) -> c_int,)+
        }

        impl<A: Abi> Functions<A> {
            pub(super) fn load(library: &MpiLibrary) -> Result<Self> {
                // SAFETY: each has the type that the standard gives it, and the library stays loaded.
                unsafe { Ok(Self { $($field: library.symbol(stringify!($name))?,)+ }) }
            }
        }

        /// Each function's name, and its parameters' types as Rust spells them.
        #[cfg(test)]
        pub(super) const DECLARATIONS: &[(&str, &[&str])] =
            &[$((stringify!($name), &[$(stringify!($parameter)),*]),)+];
    };
}

functions! {
    initialized = MPI_Initialized(*mut c_int);
    init_thread = MPI_Init_thread(*mut c_int, *mut *mut *mut c_char, c_int, *mut c_int);
    query_thread = MPI_Query_thread(*mut c_int);
    finalized = MPI_Finalized(*mut c_int);
    finalize = MPI_Finalize();
    error_string = MPI_Error_string(c_int, *mut c_char, *mut c_int);
    comm_dup = MPI_Comm_dup(Comm<A>, *mut Comm<A>);
    comm_split_type = MPI_Comm_split_type(Comm<A>, c_int, c_int, Info<A>, *mut Comm<A>);
    comm_set_errhandler = MPI_Comm_set_errhandler(Comm<A>, Errhandler<A>);
    comm_rank = MPI_Comm_rank(Comm<A>, *mut c_int);
    comm_size = MPI_Comm_size(Comm<A>, *mut c_int);
    comm_free = MPI_Comm_free(*mut Comm<A>);
    isend = MPI_Isend(*const c_void, c_int, Datatype<A>, c_int, c_int, Comm<A>, *mut Request<A>);
    irecv = MPI_Irecv(*mut c_void, c_int, Datatype<A>, c_int, c_int, Comm<A>, *mut Request<A>);
    iprobe = MPI_Iprobe(c_int, c_int, Comm<A>, *mut c_int, *mut Status<A>);
    get_count = MPI_Get_count(*const Status<A>, Datatype<A>, *mut c_int);
    test = MPI_Test(*mut Request<A>, *mut c_int, *mut Status<A>);
}

impl<A: Abi> Functions<A> {
    /// Turns what a function returned into an error that says what it was `doing`.
    pub(super) fn check(&self, code: c_int, doing: impl std::fmt::Display) -> Result<()> {
        if code == SUCCESS {
            return Ok(());
        }
        let mut words = [0; TEXT_BYTES];
        // SAFETY: the code came from this library, and there is room for its longest text.
        unsafe { (self.error_string)(code, words.as_mut_ptr().cast(), &mut 0) };
        let error = fault(format!("MPI failed while {doing}"));
        Err(error.with_vendor(code.into(), one_line(&text(&words))))
    }

    pub(super) fn is_initialized(&self) -> bool {
        let mut flag = 0;
        // SAFETY: any thread may ask at any time.
        unsafe { (self.initialized)(&mut flag) };
        flag != 0
    }

    pub(super) fn is_finalized(&self) -> bool {
        let mut flag = 0;
        // SAFETY: any thread may ask at any time.
        unsafe { (self.finalized)(&mut flag) };
        flag != 0
    }
}
