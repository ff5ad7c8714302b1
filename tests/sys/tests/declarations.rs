//! Our copies of HDF5's signatures, constants and layouts, against the originals.

#![allow(non_snake_case)]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use h5jet_loader::abi::*;
use hdf5_sys::{h5::*, h5d::*, h5e::*, h5f::*, h5i::*, h5p::*, h5s::*, h5t::*, h5vl::*, h5z::*};

/// The sizes of a function's result and arguments. The crates name enums and structures differently.
trait Signature {
    fn sizes(self) -> Vec<usize>;
}

macro_rules! signatures {
    ($($($argument:ident)*;)*) => {$(
        impl<R, $($argument),*> Signature for unsafe extern "C" fn($($argument),*) -> R {
            fn sizes(self) -> Vec<usize> {
                vec![size_of::<R>(), $(size_of::<$argument>()),*]
            }
        }
    )*};
}
signatures!(; A; A B; A B C; A B C D; A B C D E; A B C D E F; A B C D E F G; A B C D E F G H;);

#[test]
fn signatures_are_those_of_hdf5_sys() {
    macro_rules! infer {
        ($type:ty) => {
            _
        };
    }
    macro_rules! compare {
        ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {$(
            let theirs = $name as unsafe extern "C" fn($(infer!($argument)),*) -> _;
            assert_eq!(theirs.sizes(), [size_of::<$result>(), $(size_of::<$argument>()),*], stringify!($name));
        )*};
    }
    h5jet_hdf5::with_public_functions!(compare);
}

/// `hdf5-sys` leaves out the native connector's header, and its `H5VL_class_t` is a word shorter than HDF5's. So the C
/// compiler checks these, against the headers that the crate built.
#[test]
fn constants_and_arguments_are_those_of_the_headers() {
    macro_rules! offsets {
        ($($ours:ty = $theirs:literal { $($($field:ident).+ = $name:literal),* })*) => {
            [$($((concat!("offsetof(", $theirs, ", ", $name, ")"), offset_of!($ours, $($field).+) as i64),)*)*]
        };
    }
    let offsets = offsets! {
        ChunkRead = "H5VL_native_dataset_chunk_read_t" { mask = "filters", buffer = "buf", size = "buf_size" }
        ChunkWrite<usize> = "H5VL_native_dataset_chunk_write_t" { mask = "filters", size = "size", buffer = "buf" }
        ObjectInfo = "H5O_info2_t" { file = "fileno", token = "token", links = "rc", attributes = "num_attrs" }
        ErrorRecord = "H5E_error2_t" { function = "func_name", description = "desc" }
        FilterClass = "H5Z_class3_t" {
            id = "id", encodes = "encoder_present", name = "name", function = "filter", features = "feature_flags"
        }
        Location = "H5VL_loc_params_t" { by = "type", words = "loc_data" }
        Args = "H5VL_file_get_args_t" { words = "args" }
        Class = "H5VL_class_t" {
            value = "value", name = "name", initialize = "initialize",
            attribute.open = "attr_cls.open", attribute.read = "attr_cls.read", attribute.get = "attr_cls.get",
            attribute.create = "attr_cls.create", attribute.specific = "attr_cls.specific",
            attribute.optional = "attr_cls.optional", attribute.write = "attr_cls.write", attribute.close = "attr_cls.close",
            terminate = "terminate", dataset.create = "dataset_cls.create", dataset.open = "dataset_cls.open",
            dataset.read = "dataset_cls.read", dataset.write = "dataset_cls.write", dataset.get = "dataset_cls.get",
            dataset.specific = "dataset_cls.specific", dataset.optional = "dataset_cls.optional", dataset.close = "dataset_cls.close",
            file.create = "file_cls.create", file.open = "file_cls.open", file.get = "file_cls.get",
            file.specific = "file_cls.specific", file.optional = "file_cls.optional", file.close = "file_cls.close",
            group.specific = "group_cls.specific", link.specific = "link_cls.specific", object.open = "object_cls.open",
            object.copy = "object_cls.copy", object.get = "object_cls.get", object.specific = "object_cls.specific",
            object.optional = "object_cls.optional"
        }
    };
    let others = [
        ("sizeof(H5VL_class_t)", size_of::<Class>() as i64),
        ("sizeof(H5O_info2_t)", size_of::<ObjectInfo>() as i64),
        ("sizeof(H5VL_loc_params_t)", size_of::<Location>() as i64),
        ("offsetof(H5VL_loc_by_name_t, lapl_id)", 8),
        ("offsetof(H5VL_loc_by_idx_t, lapl_id)", 24),
        ("offsetof(H5VL_file_get_name_args_t, file_name_len)", 24),
        ("offsetof(H5VL_attr_get_name_args_t, attr_name_len)", 56),
        ("offsetof(H5VL_loc_by_idx_t, n)", 16),
        ("offsetof(H5VL_attr_get_info_args_t, attr_name)", 40),
        ("offsetof(H5VL_attr_delete_by_idx_args_t, n)", 8),
        ("offsetof(H5VL_attr_iterate_args_t, op_data)", 24),
        ("offsetof(H5VL_object_visit_args_t, op_data)", 24),
        ("offsetof(H5VL_native_file_get_vfd_handle_t, file_handle)", 8),
    ];
    let mut source = "#include <hdf5.h>\n#include <H5FDdevelop.h>\n#include <stddef.h>\n".to_owned();
    for (name, value) in CONSTANTS.iter().chain(&offsets).chain(&others) {
        source += &format!("_Static_assert(({name}) == {value}, \"{name}\");\n");
    }
    let flags = ["-fsyntax-only", "-I", env!("HDF5_INCLUDE"), "-x", "c", "-"];
    let mut compiler = Command::new("cc").args(flags).stdin(Stdio::piped()).spawn().unwrap();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success());
}
