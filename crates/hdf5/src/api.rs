//! The HDF5 functions that we call, looked up in the host.

#![allow(non_snake_case)]

use std::ffi::{c_char, c_int, c_uint, c_void};

use h5jet_loader::Version;

use super::Library;
use super::abi::{ErrorRecord, FilterClass, Hid, Object, Status};

/// Passes the macro `$receiver` the signatures of the public functions that every supported HDF5 has.
#[macro_export]
#[doc(hidden)]
macro_rules! with_public_functions {
    ($receiver:ident) => {
        $receiver! {
            H5atclose(unsafe extern "C" fn(*mut c_void), *mut c_void) -> Status;
            H5Dclose(Hid) -> Status;
            H5Eauto_is_v2(Hid, *mut c_uint) -> Status;
            H5Eclear2(Hid) -> Status;
            H5Ecreate_msg(Hid, c_int, *const c_char) -> Hid;
            H5Eget_auto2(Hid, *mut usize, *mut usize) -> Status;
            H5Eget_current_stack() -> Hid;
            H5Eget_num(Hid) -> isize;
            H5Eregister_class(*const c_char, *const c_char, *const c_char) -> Hid;
            H5Eset_auto2(Hid, usize, usize) -> Status;
            H5Eset_current_stack(Hid) -> Status;
            H5Ewalk2(Hid, c_int, unsafe extern "C" fn(c_uint, *const ErrorRecord, *mut c_void) -> Status, *mut c_void)
                -> Status;
            H5Fget_obj_count(Hid, c_uint) -> isize;
            H5Fget_obj_ids(Hid, c_uint, usize, *mut Hid) -> isize;
            H5Idec_ref(Hid) -> c_int;
            H5Iis_valid(Hid) -> c_int;
            H5Pcopy(Hid) -> Hid;
            H5Pexist(Hid, *const c_char) -> c_int;
            H5Pfill_value_defined(Hid, *mut c_int) -> Status;
            H5Pget(Hid, *const c_char, *mut c_void) -> Status;
            H5Pget_alloc_time(Hid, *mut c_int) -> Status;
            H5Pget_chunk(Hid, c_int, *mut u64) -> c_int;
            H5Pget_chunk_cache(Hid, *mut usize, *mut usize, *mut f64) -> Status;
            H5Pget_chunk_opts(Hid, *mut c_uint) -> Status;
            H5Pget_data_transform(Hid, *mut c_char, usize) -> isize;
            H5Pget_evict_on_close(Hid, *mut bool) -> Status;
            H5Pget_external_count(Hid) -> c_int;
            H5Pget_fill_time(Hid, *mut c_int) -> Status;
            H5Pget_fill_value(Hid, Hid, *mut c_void) -> Status;
            H5Pget_filter2(Hid, c_uint, *mut c_uint, *mut usize, *mut c_uint, usize, *mut c_char, *mut c_uint) -> c_int;
            H5Pget_layout(Hid) -> c_int;
            H5Pget_nfilters(Hid) -> c_int;
            H5Premove_filter(Hid, c_int) -> Status;
            H5Pset_chunk(Hid, c_int, *const u64) -> Status;
            H5Pset_fill_time(Hid, c_int) -> Status;
            H5Pset_filter(Hid, c_int, c_uint, usize, *const c_uint) -> Status;
            H5Pset_layout(Hid, c_int) -> Status;
            H5Scopy(Hid) -> Hid;
            H5Screate_simple(c_int, *const u64, *const u64) -> Hid;
            H5Sget_regular_hyperslab(Hid, *mut u64, *mut u64, *mut u64, *mut u64) -> c_int;
            H5Sget_select_bounds(Hid, *mut u64, *mut u64) -> Status;
            H5Sget_select_npoints(Hid) -> i64;
            H5Sget_select_type(Hid) -> c_int;
            H5Sget_simple_extent_dims(Hid, *mut u64, *mut u64) -> c_int;
            H5Sis_regular_hyperslab(Hid) -> c_int;
            H5Soffset_simple(Hid, *const i64) -> Status;
            H5Ssel_iter_create(Hid, usize, c_uint) -> Hid;
            H5Ssel_iter_get_seq_list(Hid, usize, usize, *mut usize, *mut usize, *mut u64, *mut usize) -> Status;
            H5Sselect_hyperslab(Hid, c_int, *const u64, *const u64, *const u64, *const u64) -> Status;
            H5Sselect_valid(Hid) -> c_int;
            H5Tconvert(Hid, Hid, usize, *mut c_void, *mut c_void, Hid) -> Status;
            H5Tencode(Hid, *mut c_void, *mut usize) -> Status;
            H5Tequal(Hid, Hid) -> c_int;
            H5Tfind(Hid, Hid, *mut *mut c_void) -> *const c_void;
            H5Tget_class(Hid) -> c_int;
            H5Tget_member_type(Hid, c_uint) -> Hid;
            H5Tget_nmembers(Hid) -> c_int;
            H5Tget_size(Hid) -> usize;
            H5Tget_super(Hid) -> Hid;
            H5Tis_variable_str(Hid) -> c_int;
            H5VLget_connector_id_by_value(c_int) -> Hid;
            H5Zfilter_avail(c_int) -> c_int;
        }
    };
}

macro_rules! table {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        /// The addresses of the functions that we call in one host.
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> $result,)*
            pub H5Epush2: unsafe extern "C" fn(Hid, Text, Text, c_uint, Hid, Hid, Hid, Text, ...) -> Status,
            /// The getter and setter of the version 1 API's error printer, which a build may leave out.
            pub old_printer: Option<OldPrinter>,
            pub contexts: Contexts,
            /// The getters by id, with which HDF5 1.10 and 1.12 are asked. They fail where they are missing.
            pub H5Dget_access_plist: ById,
            pub H5Dget_create_plist: ById,
            pub H5Dget_space: ById,
            pub H5Dget_type: ById,
            pub H5Dget_chunk_index_type: unsafe extern "C" fn(Hid, *mut c_int) -> Status,
            pub H5Dget_storage_size: unsafe extern "C" fn(Hid) -> u64,
            pub H5Iget_type: unsafe extern "C" fn(Hid) -> c_int,
            /// Gives an id's object. The function is public, but `hdf5-sys` has no declaration to check it against.
            pub H5VLobject: unsafe extern "C" fn(Hid) -> Object,
            /// The functions that pause the error stack, which an HDF5 before 1.14.5 lacks.
            pub pausing: Option<Pausing>,
            // No public call gives a dataset's file without keeping it open for good, or tells an MPI file from
            // another without a collective. Every build exports these two.
            pub H5VL_native_get_file_struct: unsafe extern "C" fn(Object, c_int, *mut Object) -> Status,
            pub H5F_has_feature: unsafe extern "C" fn(Object, c_uint) -> bool,
            /// Gives HDF5's own copy of a connector's class, which no public call does.
            pub H5I_object: unsafe extern "C" fn(Hid) -> Object,
            /// Asks a dataset's filters whether they can encode, which no public call does. The mask of the filters
            /// that will not encode came with HDF5 2.3.
            pub H5Z_can_apply: unsafe extern "C" fn(Hid, Hid, *mut c_uint) -> Status,
            /// Gives a filter's function, which no public call does.
            pub H5Z_find: Option<unsafe extern "C" fn(c_int, c_int, *mut *const FilterClass) -> usize>,
            /// Tells how many times a file is open, which no public call does.
            pub H5F_get_nrefs: Option<unsafe extern "C" fn(Object) -> c_uint>,
            pub selections: Option<SelectionFunctions>,
            pub internals: Option<Internals>,
        }

        /// The public functions that we call. A static program that lacks any of them cannot be accelerated.
        pub const NEEDED: &[&str] = &[$(stringify!($name)),*];

        impl Api {
            /// Looks up every function. The error is the name of a missing one.
            pub fn find(library: &Library, version: Version) -> Result<Api, &'static str> {
                let is_wrapped = version.is_wrapped();
                // SAFETY: each type is the one that HDF5 declares for the name.
                unsafe {
                    Ok(Api {
                        $($name: function(library, stringify!($name), is_wrapped && LATER.contains(&stringify!($name)))?,)*
                        H5Epush2: library.function("H5Epush2")?,
                        old_printer: library.function("H5Eget_auto1").ok().zip(library.function("H5Eset_auto1").ok()),
                        contexts: match version.major() {
                            1 => Contexts::Stacked(
                                function(library, "H5VLstart_lib_state", is_wrapped)?,
                                function(library, "H5VLfinish_lib_state", is_wrapped)?,
                            ),
                            _ => Contexts::Owned(
                                library.function("H5VLopen_lib_context")?,
                                library.function("H5VLclose_lib_context")?,
                            ),
                        },
                        H5Dget_access_plist: function(library, "H5Dget_access_plist", !is_wrapped)?,
                        H5Dget_create_plist: function(library, "H5Dget_create_plist", !is_wrapped)?,
                        H5Dget_space: function(library, "H5Dget_space", !is_wrapped)?,
                        H5Dget_type: function(library, "H5Dget_type", !is_wrapped)?,
                        H5Dget_chunk_index_type: function(library, "H5Dget_chunk_index_type", !is_wrapped)?,
                        H5Dget_storage_size: function(library, "H5Dget_storage_size", !is_wrapped)?,
                        H5Iget_type: function(library, "H5Iget_type", !is_wrapped)?,
                        H5VL_native_get_file_struct: function(library, "H5VL_native_get_file_struct", is_wrapped)?,
                        H5F_has_feature: library.function("H5F_has_feature")?,
                        pausing: Pausing::find(library).ok(),
                        H5VLobject: function(library, "H5VLobject", version.0 < [1, 12, 0])?,
                        H5I_object: library.function("H5I_object")?,
                        H5Z_can_apply: library.function("H5Z_can_apply")?,
                        H5Z_find: library.function("H5Z_find").ok(),
                        H5F_get_nrefs: library.function("H5F_get_nrefs").ok(),
                        // A wrapper runs outside HDF5's lock.
                        selections: SelectionFunctions::find(library).ok().filter(|_| !is_wrapped),
                        internals: Internals::find(library).ok().filter(|_| version.is_tested()),
                    })
                }
            }
        }
    };
}
with_public_functions!(table);

/// The public functions in the table that HDF5 1.10 lacks.
const LATER: [&str; 4] =
    ["H5atclose", "H5Ssel_iter_create", "H5Ssel_iter_get_seq_list", "H5VLget_connector_id_by_value"];

/// Looks up a function. One that `may_be_missing` is then replaced by a function that fails.
///
/// # Safety
/// `F` must be the function's pointer type.
unsafe fn function<F>(library: &Library, name: &'static str, may_be_missing: bool) -> Result<F, &'static str> {
    extern "C" fn fail() -> i64 {
        -1
    }
    // SAFETY: the caller's promise. Spare arguments do no harm, and every integer type reads the result as -1.
    unsafe {
        match library.function(name) {
            Err(_) if may_be_missing => Ok(std::mem::transmute_copy(&(fail as extern "C" fn() -> i64))),
            found => found,
        }
    }
}

type ById = unsafe extern "C" fn(Hid) -> Hid;

type Text = *const c_char;
type OldPrinter =
    (unsafe extern "C" fn(*mut usize, *mut usize) -> Status, unsafe extern "C" fn(usize, usize) -> Status);

/// The pair of functions that enter and leave a fresh API context.
pub enum Contexts {
    Stacked(unsafe extern "C" fn() -> Status, unsafe extern "C" fn() -> Status),
    Owned(unsafe extern "C" fn(*mut Object) -> Status, unsafe extern "C" fn(Object) -> Status),
}

/// The functions with which a program stops HDF5 from recording errors. Pauses nest.
#[derive(Clone, Copy)]
pub struct Pausing {
    pub is_paused: unsafe extern "C" fn(Hid, *mut bool) -> Status,
    pub pause: unsafe extern "C" fn(Hid) -> Status,
    pub resume: unsafe extern "C" fn(Hid) -> Status,
}

impl Pausing {
    fn find(library: &Library) -> Result<Pausing, &'static str> {
        // SAFETY: each type is the one that HDF5 declares for the name.
        unsafe {
            Ok(Pausing {
                is_paused: library.function("H5Eis_paused")?,
                pause: library.function("H5Epause_stack")?,
                resume: library.function("H5Eresume_stack")?,
            })
        }
    }
}

/// The internal functions behind the public calls on a selection. `boxes.rs` says why they are used.
pub struct SelectionFunctions {
    pub H5I_object_verify: unsafe extern "C" fn(Hid, c_int) -> Object,
    pub H5S_get_select_type: unsafe extern "C" fn(Object) -> c_int,
    pub H5S_get_select_npoints: unsafe extern "C" fn(Object) -> u64,
    pub H5S_select_valid: unsafe extern "C" fn(Object) -> c_int,
    pub H5S_get_select_bounds: unsafe extern "C" fn(Object, *mut u64, *mut u64) -> Status,
    pub H5S_get_simple_extent_dims: unsafe extern "C" fn(Object, *mut u64, *mut u64) -> c_int,
}

impl SelectionFunctions {
    pub fn find(library: &Library) -> Result<SelectionFunctions, &'static str> {
        // SAFETY: each type is the one that HDF5 has declared for the name since 1.8.
        unsafe {
            Ok(SelectionFunctions {
                H5I_object_verify: library.function("H5I_object_verify")?,
                H5S_get_select_type: library.function("H5S_get_select_type")?,
                H5S_get_select_npoints: library.function("H5S_get_select_npoints")?,
                H5S_select_valid: library.function("H5S_select_valid")?,
                H5S_get_select_bounds: library.function("H5S_get_select_bounds")?,
                H5S_get_simple_extent_dims: library.function("H5S_get_simple_extent_dims")?,
            })
        }
    }
}

macro_rules! internals {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// The functions that the hooked route needs, nearly all of them internal. `coming.rs` says why. Their
        /// signatures are the same from HDF5 1.10.3 to the newest that is tested.
        pub struct Internals {
            $(pub $name: unsafe extern "C-unwind" fn($($argument),*) $(-> $result)?,)*
        }

        impl Internals {
            fn find(library: &Library) -> Result<Internals, &'static str> {
                // SAFETY: each type is the one that HDF5 declares for the name.
                Ok(Internals { $($name: unsafe { library.function(stringify!($name)) }?,)* })
            }
        }
    };
}
internals! {
    H5AC_tag(u64, *mut u64);
    H5CX_get_tag() -> u64;
    H5D__chunk_lookup(Object, *const u64, Object) -> Status;
    H5D_oloc(Object) -> Object;
    H5Dget_chunk_storage_size(Hid, *const u64, *mut u64) -> Status;
    H5F_block_read(Object, c_int, u64, usize, *mut u8) -> Status;
    H5F_get_access_plist(Object, bool) -> Hid;
    H5F_get_actual_name(Object) -> Text;
    H5F_get_base_addr(Object) -> u64;
    H5F_get_driver_id(Object) -> Hid;
    H5F_get_extpath(Object) -> Text;
    H5F_get_fcpl(Object) -> Hid;
    H5F_get_intent(Object) -> c_uint;
    H5F_get_vfd_handle(Object, Hid, *mut Object) -> Status;
    H5I_dec_ref(Hid) -> c_int;
}
