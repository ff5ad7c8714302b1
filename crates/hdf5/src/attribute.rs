//! Reads, adds and removes attributes.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};

use h5jet_loader::hdf5;

use super::abi::{self, Args, Hid, Location, Status};
use super::call::{Owned, word};
use super::file::read_name;
use super::{Call, Failed, Handle, ObjectAt, ok};

/// The most elements in an attribute that we read.
const MAX_ELEMENTS: i64 = 64;
/// The largest string type that we read, in bytes.
const MAX_TEXT: usize = 1 << 16;

/// An index of attributes and a direction in it, as the one word that they are in a callback's arguments.
#[derive(Clone, Copy)]
pub struct AttributeOrder(pub usize);

/// How a file is open.
#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    Write,
    /// For writing while others read, when no attribute may be added or removed.
    SwmrWrite,
    /// Read-only, on an MPI driver, or in a way that HDF5 does not tell.
    Other,
}

impl Call {
    /// How the file of an object's handle is open.
    pub fn file_intent(&self, object: ObjectAt) -> Intent {
        let file = self.file_of(object.handle, object.location.object_type).ok();
        let file = file.filter(|file| !self.driver_has(*file, abi::DRIVER_MPI));
        match file.and_then(|file| self.file_get::<c_uint>(file, abi::FILE_GET_INTENT).ok()) {
            Some(intent) if intent & abi::INTENT_SWMR_WRITE != 0 => Intent::SwmrWrite,
            Some(intent) if intent & abi::INTENT_WRITE != 0 => Intent::Write,
            _ => Intent::Other,
        }
    }

    /// # Safety
    /// `words` must be what the operation expects.
    unsafe fn attribute_specific(&self, object: ObjectAt, operation: c_int, words: &[usize]) -> Result<(), Failed> {
        let (specific, mut args) = (self.native().attribute.specific, Args::new(operation, words));
        // SAFETY: the object is open, and the rest is the caller's promise.
        ok(unsafe { specific(object.handle.object(), object.location, &mut args, self.list, null_mut()) }).map(drop)
    }

    /// The type of an id.
    pub fn kind_of(&self, id: Hid) -> c_int {
        // SAFETY: it accepts any id.
        unsafe { (self.api().H5Iget_type)(id) }
    }

    pub fn attribute_exists(&self, object: ObjectAt, name: &CStr) -> bool {
        let mut exists = false;
        // SAFETY: these are the fields of the operation's argument.
        unsafe { self.attribute_specific(object, abi::ATTRIBUTE_EXISTS, &[name.as_ptr() as usize, word(&mut exists)]) }
            .is_ok_and(|()| exists)
    }

    pub fn remove_attribute(&self, object: ObjectAt, name: &CStr) -> Result<(), Failed> {
        // SAFETY: the operation takes only the name.
        unsafe { self.attribute_specific(object, abi::ATTRIBUTE_DELETE, &[name.as_ptr() as usize]) }
    }

    /// The names of all of an object's attributes.
    pub fn attribute_names(&self, object: ObjectAt, order: AttributeOrder) -> Result<Vec<CString>, Failed> {
        unsafe extern "C" fn note(_: Hid, name: *const c_char, _: *const c_void, names: *mut Vec<CString>) -> Status {
            // SAFETY: HDF5 gives a name, and the pointer that it was given.
            unsafe { (*names).push(CStr::from_ptr(name).into()) };
            0
        }
        let mut names = Vec::<CString>::new();
        let words = [order.0, 0, note as *const () as usize, word(&mut names)];
        // SAFETY: these are the fields of the operation's argument, with no position to start at.
        unsafe { self.attribute_specific(object, abi::ATTRIBUTE_ITERATE, &words) }.map(|()| names)
    }

    /// Gives an object a new attribute, in the form that netCDF gives its own.
    pub fn add_text_attribute(&self, object: ObjectAt, name: &CStr, text: &str) -> Result<(), Failed> {
        let (library, class, api) = (self.host.library, &self.native().attribute, self.api());
        // SAFETY: each argument has the type that HDF5 declares, and the text is one element of the datatype.
        unsafe {
            let datatype = self.own(hdf5!(library, H5Tcreate(abi::TYPE_STRING, text.len()) -> Hid).or(Err(Failed))?)?;
            let space = self.own((api.H5Screate_simple)(0, null(), null()))?;
            let (parent, at, name) = (object.handle.object(), object.location, name.as_ptr());
            let create = |creation| {
                library.with_list(abi::ATTRIBUTE_ACCESS_LIST, |access| {
                    Ok((class.create)(parent, at, name, datatype.id, space.id, creation, access, self.list, null_mut()))
                })
            };
            let attribute = library.with_list(abi::ATTRIBUTE_CREATION_LIST, create).ok();
            let attribute = attribute.filter(|attribute| !attribute.is_null()).ok_or(Failed)?;
            let written = (class.write)(attribute, datatype.id, text.as_ptr() as _, self.list, null_mut());
            ok((class.close)(attribute, self.list, null_mut()).min(written)).map(drop)
        }
    }

    /// Lends `work` one of a dataset's attributes. Fails if the dataset has no attribute of that name.
    fn with_attribute<T>(
        &self,
        dataset: Handle,
        name: &CStr,
        work: impl FnOnce(Handle) -> Result<T, Failed>,
    ) -> Result<T, Failed> {
        let class = &self.native().attribute;
        // SAFETY: the dataset is open, and the list is of the right class.
        unsafe {
            let open = |access| {
                Ok((class.open)(dataset.object(), &Location::DATASET, name.as_ptr(), access, self.list, null_mut()))
            };
            let attribute = self.host.library.with_list(abi::ATTRIBUTE_ACCESS_LIST, open).ok();
            let attribute = attribute.filter(|attribute| !attribute.is_null()).ok_or(Failed)?;
            let outcome = work(Handle::new(attribute));
            (class.close)(attribute, self.list, null_mut());
            outcome
        }
    }

    /// The name of an open attribute, or an empty string if HDF5 cannot give it.
    pub fn attribute_name(&self, attribute: Handle) -> String {
        read_name(|buffer, len| {
            // The first five words are a location, whose kind is zero for the attribute itself.
            let words = [0, 0, 0, 0, 0, buffer.len(), word(buffer), word(len)];
            // SAFETY: these are the fields of the operation's argument.
            unsafe { self.operate(self.native().attribute.get, attribute.object(), abi::ATTRIBUTE_GET_NAME, &words) }
                .map(drop)
        })
    }

    fn attribute_get(&self, attribute: Handle, operation: i32) -> Result<Owned<'_>, Failed> {
        // SAFETY: the attribute is open, and each operation that uses this returns a new id.
        let args = unsafe { self.operate(self.native().attribute.get, attribute.object(), operation, &[]) }?;
        self.own(args.words[0] as Hid)
    }

    /// Reads an attribute's elements, converted to `datatype`.
    fn read_attribute(&self, attribute: Handle, datatype: &Owned) -> Result<Vec<u8>, Failed> {
        let space = self.attribute_get(attribute, abi::ATTRIBUTE_GET_SPACE)?;
        // SAFETY: the ids are open, and the buffer has room for every element.
        unsafe {
            let count = (self.api().H5Sget_select_npoints)(space.id);
            if !(1..=MAX_ELEMENTS).contains(&count) {
                return Err(Failed);
            }
            let mut bytes = vec![0u8; count as usize * datatype.type_size()];
            let read = self.native().attribute.read;
            ok(read(attribute.object(), datatype.id, bytes.as_mut_ptr().cast(), self.list, null_mut()))?;
            Ok(bytes)
        }
    }

    /// The elements of a dataset's attribute, converted to the dataset's own type, which must be a number.
    pub fn attribute_values(&self, dataset: Handle, name: &CStr) -> Result<Vec<u8>, Failed> {
        self.with_attribute(dataset, name, |attribute| self.read_attribute(attribute, &self.datatype(dataset)?))
    }

    /// Whether the dataset has an attribute of this name that can be opened.
    pub fn has_attribute(&self, dataset: Handle, name: &CStr) -> bool {
        self.with_attribute(dataset, name, |_| Ok(())).is_ok()
    }

    /// The [text](Call::attribute_text) of one of a dataset's attributes.
    pub fn text_attribute(&self, dataset: Handle, name: &CStr) -> Result<String, Failed> {
        self.with_attribute(dataset, name, |attribute| self.attribute_text(attribute))
    }

    /// The strings of an open attribute, with spaces between them. Fails for an attribute of any other type.
    pub fn attribute_text(&self, attribute: Handle) -> Result<String, Failed> {
        let api = self.api();
        let datatype = self.attribute_get(attribute, abi::ATTRIBUTE_GET_TYPE)?;
        // SAFETY: the type is open. Each variable-length string is null, or a C string that is ours to free.
        unsafe {
            if (api.H5Tget_class)(datatype.id) != abi::TYPE_STRING || datatype.type_size() > MAX_TEXT {
                return Err(Failed);
            }
            let bytes = self.read_attribute(attribute, &datatype)?;
            let is_variable = (api.H5Tis_variable_str)(datatype.id);
            let text = |element: &[u8]| {
                if is_variable <= 0 {
                    return String::from_utf8_lossy(element).replace('\0', " ");
                }
                let string = element.as_ptr().cast::<*mut c_char>().read_unaligned();
                let text =
                    if string.is_null() { String::new() } else { CStr::from_ptr(string).to_string_lossy().into() };
                libc::free(string.cast());
                text
            };
            Ok(bytes.chunks(datatype.type_size()).map(text).collect::<Vec<_>>().join(" ").trim().into())
        }
    }
}
