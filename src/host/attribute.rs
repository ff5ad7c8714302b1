//! Reads a dataset's attributes.

use std::ffi::CStr;
use std::ptr::null_mut;

use super::abi::{self, Hid, Location};
use super::{Call, Failed, Handle, ok};

/// Longer attributes are not read.
const MAX_ELEMENTS: i64 = 16;

impl Call {
    /// An attribute's elements, converted to the dataset's own type, which must be plain. It fails if there is none.
    pub fn attribute(&self, dataset: Handle, name: &CStr) -> Result<Vec<u8>, Failed> {
        let (class, datatype) = (&self.native().attribute, self.datatype(dataset)?);
        // SAFETY: the dataset is open, the list is of the right class, and the buffer has room for every element.
        unsafe {
            let open = |access| {
                Ok((class.open)(dataset.object(), &Location::DATASET, name.as_ptr(), access, self.list, null_mut()))
            };
            let attribute = self.host.library.with_list(abi::ATTRIBUTE_ACCESS_LIST, open).ok();
            let attribute = attribute.filter(|attribute| !attribute.is_null()).ok_or(Failed)?;
            let read = self.operate(class.get, attribute, abi::ATTRIBUTE_GET_SPACE, &[]).and_then(|args| {
                let space = self.own(args.words[0] as Hid)?;
                let count =
                    Some((self.api().H5Sget_select_npoints)(space.id)).filter(|n| (1..=MAX_ELEMENTS).contains(n));
                let mut bytes = vec![0u8; count.ok_or(Failed)? as usize * datatype.type_size()];
                ok((class.read)(attribute, datatype.id, bytes.as_mut_ptr().cast(), self.list, null_mut()))
                    .map(|_| bytes)
            });
            (class.close)(attribute, self.list, null_mut());
            read
        }
    }
}
