//! Reads attributes.

use std::ffi::{CStr, c_char};
use std::ptr::null_mut;

use super::abi::{self, Hid, Location};
use super::call::{Owned, word};
use super::file::read_name;
use super::{Call, Failed, Handle, ok};

/// The most elements in an attribute that we read.
const MAX_ELEMENTS: i64 = 64;
/// The largest string type that we read, in bytes.
const MAX_TEXT: usize = 1 << 16;

impl Call {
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
