//! Datasets that are about to be created, and changes to creation lists.

use std::ffi::{CStr, CString, c_int};
use std::mem::ManuallyDrop;
use std::ptr::null_mut;

use super::abi::{self, Args, Hid, Location};
use super::call::word;
use super::dataset::Creation;
use super::file::{escaped, read_name};
use super::{Call, Failed, Handle, ok};
use h5jet_core::codec::FilterSpec;
use h5jet_core::codec::fz::Element;
use h5jet_core::grid::Dims;

/// How a creation list has a dataset's elements stored.
#[derive(Clone, Copy, PartialEq)]
pub enum StorageLayout {
    Contiguous,
    Chunked,
    /// The dataset is compact, virtual, or in external files.
    Other,
}

/// What rules need to know about a datatype.
pub struct TypeFacts {
    /// The size of an element in bytes.
    pub size: usize,
    /// Whether an element is only its own bytes, with nothing that points elsewhere.
    pub is_plain: bool,
    /// The kind of float, if the type is an IEEE float of 32 or 64 bits.
    pub float: Option<Element>,
}

/// An object as a callback names it: a handle, and a location that is the handle's own object or a way from there.
#[derive(Clone, Copy)]
pub struct ObjectAt<'a> {
    pub(crate) handle: Handle,
    pub(crate) location: &'a Location,
}

impl<'a> ObjectAt<'a> {
    /// # Safety
    /// `handle` and `location` must be arguments of the current callback.
    pub unsafe fn new(handle: Handle, location: &'a Location) -> ObjectAt<'a> {
        ObjectAt { handle, location }
    }

    pub fn dataset(handle: Handle) -> ObjectAt<'static> {
        ObjectAt { handle, location: &Location::DATASET }
    }
}

impl Call {
    /// The absolute path of `name`, as seen from `parent`, whose type of id is `kind`. Returns none if `name` is
    /// relative and the parent has no name yet.
    pub fn path_of(&self, parent: Handle, kind: c_int, name: &CStr) -> Option<String> {
        let name = escaped(name.to_bytes());
        let base = if name.starts_with('/') { "/".into() } else { self.object_name(parent, kind) };
        let parts = base.split('/').chain(name.split('/')).filter(|part| !matches!(*part, "" | "."));
        (!base.is_empty()).then(|| parts.map(|part| format!("/{part}")).collect())
    }

    /// Describes one of the program's datatypes, which stays open.
    pub fn type_facts(&self, id: Hid) -> Result<TypeFacts, Failed> {
        let datatype = ManuallyDrop::new(self.own(id)?);
        let size = datatype.type_size();
        let float = self.number(id).filter(|number| number.is_float()).map(|number| Element {
            is_double: size == 8,
            is_big_endian: number.swapped != cfg!(target_endian = "big"),
        });
        Ok(TypeFacts { size, is_plain: datatype.is_plain_type()?, float })
    }

    /// Copies a creation list. The copy is closed when it is dropped.
    pub fn copy_creation(&self, list: Hid) -> Result<Creation<'_>, Failed> {
        // SAFETY: it accepts any id.
        self.own(unsafe { (self.api().H5Pcopy)(list) }).map(Creation)
    }

    /// Wraps a creation list that belongs to the program, without copying or closing it.
    pub fn borrow_creation(&self, list: Hid) -> Result<ManuallyDrop<Creation<'_>>, Failed> {
        self.own(list).map(|list| ManuallyDrop::new(Creation(list)))
    }

    /// Takes the innermost cause of the last failure off the error stack.
    pub fn last_cause(&self) -> String {
        self.take_errors().cause
    }

    fn object_optional<T>(&self, object: ObjectAt, operation: c_int, argument: &mut T) -> Result<(), Failed> {
        let mut args = Args::new(operation, &[word(argument)]);
        // SAFETY: the object is open, and our callers pass what their operations expect.
        ok(unsafe {
            (self.native().object.optional)(object.handle.object(), object.location, &mut args, self.list, null_mut())
        })
        .map(drop)
    }

    /// An object's comment, or an empty string if it has none.
    pub fn comment(&self, object: ObjectAt) -> String {
        read_name(|buffer, len| {
            self.object_optional(object, abi::OBJECT_GET_COMMENT, &mut [buffer.len(), word(buffer), word(len)])
        })
    }

    /// Replaces an object's comment. Fails if `text` contains a NUL.
    pub fn set_comment(&self, object: ObjectAt, text: &str) -> Result<(), Failed> {
        let text = CString::new(text).map_err(|_| Failed)?;
        self.object_optional(object, abi::OBJECT_SET_COMMENT, &mut text.as_ptr())
    }
}

impl Creation<'_> {
    pub fn id(&self) -> Hid {
        self.0.id
    }

    pub fn layout(&self) -> Result<StorageLayout, Failed> {
        let api = self.0.call.api();
        // SAFETY: the list is open.
        let layout = ok(unsafe { (api.H5Pget_layout)(self.0.id) })?;
        // SAFETY: the list is open.
        let external_files = ok(unsafe { (api.H5Pget_external_count)(self.0.id) })?;
        Ok(match (layout, external_files) {
            (abi::LAYOUT_CONTIGUOUS, 0) => StorageLayout::Contiguous,
            (abi::LAYOUT_CHUNKED, 0) => StorageLayout::Chunked,
            _ => StorageLayout::Other,
        })
    }

    /// Sets the shape of the chunks, or with none makes the dataset contiguous.
    pub fn set_chunk(&self, chunk: Option<&Dims>) -> Result<(), Failed> {
        let api = self.0.call.api();
        // SAFETY: the list is open, and the rank is passed with the shape.
        ok(unsafe {
            match chunk {
                Some(chunk) => (api.H5Pset_chunk)(self.0.id, chunk.len() as c_int, chunk.as_ptr()),
                None => (api.H5Pset_layout)(self.0.id, abi::LAYOUT_CONTIGUOUS),
            }
        })
        .map(drop)
    }

    /// Changes a fill time of "never" to "if set". What was never written reads as zeros in a contiguous dataset, even
    /// with filling off. In a chunked dataset such a read would leave the program's buffer as it was.
    pub fn fill_if_set(&self) -> Result<(), Failed> {
        let api = self.0.call.api();
        if self.get(api.H5Pget_fill_time)? == abi::FILL_TIME_NEVER {
            // SAFETY: the list is open.
            ok(unsafe { (api.H5Pset_fill_time)(self.0.id, abi::FILL_TIME_IF_SET) })?;
        }
        Ok(())
    }

    /// Replaces all of the list's filters.
    pub fn set_filters(&self, filters: &[FilterSpec]) -> Result<(), Failed> {
        let (api, list) = (self.0.call.api(), self.0.id);
        // SAFETY: the list is open, and each array's length is passed with it.
        unsafe {
            ok((api.H5Premove_filter)(list, abi::ALL_FILTERS))?;
            for FilterSpec { id, flags, parameters } in filters {
                ok((api.H5Pset_filter)(list, *id as c_int, *flags, parameters.len(), parameters.as_ptr()))?;
            }
            Ok(())
        }
    }
}
