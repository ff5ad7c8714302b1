//! The HDF5 functions that we call, looked up in the host.

#![allow(non_snake_case)]

use std::ffi::{c_char, c_int, c_uint, c_void};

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
        }

        /// The public functions that we call. A static program that lacks any of them cannot be accelerated.
        pub const NEEDED: &[&str] = &[$(stringify!($name)),*];

        impl Api {
            /// Looks up every function. The error is the name of a missing one.
            pub fn find(library: &Library, major: c_uint) -> Result<Api, &'static str> {
                // SAFETY: each type is the one that HDF5 declares for the name.
                unsafe {
                    Ok(Api {
                        $($name: library.function(stringify!($name))?,)*
                        H5Epush2: library.function("H5Epush2")?,
                        old_printer: library.function("H5Eget_auto1").ok().zip(library.function("H5Eset_auto1").ok()),
                        contexts: match major {
                            1 => Contexts::Stacked(
                                library.function("H5VLstart_lib_state")?,
                                library.function("H5VLfinish_lib_state")?,
                            ),
                            _ => Contexts::Owned(
                                library.function("H5VLopen_lib_context")?,
                                library.function("H5VLclose_lib_context")?,
                            ),
                        },
                        H5VL_native_get_file_struct: library.function("H5VL_native_get_file_struct")?,
                        H5F_has_feature: library.function("H5F_has_feature")?,
                        pausing: Pausing::find(library).ok(),
                        H5VLobject: library.function("H5VLobject")?,
                        H5I_object: library.function("H5I_object")?,
                        H5Z_can_apply: library.function("H5Z_can_apply")?,
                        H5Z_find: library.function("H5Z_find").ok(),
                        H5F_get_nrefs: library.function("H5F_get_nrefs").ok(),
                        selections: SelectionFunctions::find(library).ok(),
                    })
                }
            }
        }
    };
}
with_public_functions!(table);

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
