//! Reads attributes and comments.

use std::ffi::{CStr, c_char, c_int};

use h5jet_loader::abi::{self, DEFAULT_LIST, Hid, Status};

use super::{Id, call};

/// The size of the largest attribute that we read.
const MAX_BYTES: usize = 1 << 20;

impl Id {
    /// Whether this object has an attribute of that name.
    pub fn has_attribute(&self, name: &CStr) -> bool {
        // SAFETY: the object is open, and the name ends in NUL.
        unsafe { call!(self.library, H5Aexists(self.raw, name.as_ptr()) -> c_int) }.is_ok_and(|found| found > 0)
    }

    /// This object's comment; none if it has none.
    pub fn comment(&self) -> Option<String> {
        let read = |buffer: &mut [u8]| {
            // SAFETY: the object is open, and the buffer's length is passed with it.
            unsafe { call!(self.library, H5Oget_comment(self.raw, buffer.as_mut_ptr(), buffer.len()) -> isize) }.ok()
        };
        let len = read(&mut [0]).map(isize::cast_unsigned).filter(|len| (1..=MAX_BYTES).contains(len))?;
        let mut bytes = vec![0; len + 1];
        read(&mut bytes).map(|_| String::from_utf8_lossy(&bytes[..len]).into())
    }

    fn attribute(&self, name: &CStr) -> Option<Id> {
        if !self.has_attribute(name) {
            return None;
        }
        // SAFETY: the object is open, and the name ends in NUL.
        Some(self.own(unsafe { call!(self.library, H5Aopen(self.raw, name.as_ptr(), DEFAULT_LIST) -> Hid) }.ok()?))
    }

    /// The size of this datatype's elements, or zero for a bad one.
    pub(super) fn type_size(&self) -> usize {
        // SAFETY: it accepts any id.
        unsafe { call!(self.library, H5Tget_size(self.raw) -> isize) }.unwrap_or(0) as usize
    }

    /// Reads this attribute's elements, converted to `datatype`.
    fn elements(&self, datatype: &Id) -> Option<Vec<u8>> {
        // SAFETY: the ids are open, and the buffer has room for every element.
        unsafe {
            let space = self.own(call!(self.library, H5Aget_space(self.raw) -> Hid).ok()?);
            let count = call!(self.library, H5Sget_simple_extent_npoints(space.raw) -> i64).ok()?;
            let len = datatype.type_size().checked_mul(count as usize).filter(|len| (1..=MAX_BYTES).contains(len))?;
            let mut bytes = vec![0u8; len];
            call!(self.library, H5Aread(self.raw, datatype.raw, bytes.as_mut_ptr()) -> Status).ok()?;
            Some(bytes)
        }
    }

    /// The elements of one of this object's attributes, converted to `datatype`; none if it has no such attribute.
    pub(super) fn attribute_values(&self, name: &CStr, datatype: &Id) -> Option<Vec<u8>> {
        self.attribute(name)?.elements(datatype)
    }

    /// The strings of one of this object's attributes, with spaces between them; none if it has no such strings.
    pub fn text_attribute(&self, name: &CStr) -> Option<String> {
        let (library, attribute) = (self.library, self.attribute(name)?);
        // SAFETY: the ids are open. Each variable-length string is null, or a C string that is ours to free.
        unsafe {
            let datatype = self.own(call!(library, H5Aget_type(attribute.raw) -> Hid).ok()?);
            if call!(library, H5Tget_class(datatype.raw) -> c_int) != Ok(abi::TYPE_STRING) {
                return None;
            }
            let is_variable = call!(library, H5Tis_variable_str(datatype.raw) -> c_int).ok()? > 0;
            let text = |element: &[u8]| {
                if !is_variable {
                    return String::from_utf8_lossy(element).replace('\0', " ");
                }
                let string = element.as_ptr().cast::<*mut c_char>().read_unaligned();
                let text =
                    if string.is_null() { String::new() } else { CStr::from_ptr(string).to_string_lossy().into() };
                let _ = call!(library, H5free_memory(string) -> Status);
                text
            };
            let texts: Vec<_> = attribute.elements(&datatype)?.chunks(datatype.type_size()).map(text).collect();
            Some(texts.join(" ").trim().into())
        }
    }
}
