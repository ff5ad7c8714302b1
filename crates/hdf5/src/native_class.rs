//! HDF5's own copy of the native connector's class, through which HDF5 calls for every handle that is not ours.

use super::abi::{self, Class};
use super::{Call, Failed};

impl Call {
    /// Has handles that are opened through native use `callbacks`, until HDF5 is closed.
    ///
    /// # Safety
    /// Each callback must do what native's does.
    pub unsafe fn hook_native(&self, callbacks: Class) -> Result<(), Failed> {
        let (api, native) = (self.api(), self.native());
        // SAFETY: the id's object is the class in 1.14, and begins with its address in 2.x. Only this thread is in
        // HDF5.
        unsafe {
            let connector = self.own((api.H5VLget_connector_id_by_value)(abi::NATIVE_CONNECTOR))?;
            let object = (api.H5I_object)(connector.id).cast::<*mut Class>().as_mut().ok_or(Failed)?;
            let class = if self.host.version.major() == 1 { std::ptr::from_mut(object).cast() } else { *object };
            let class = class.as_mut().ok_or(Failed)?;
            if class.version != native.version || class.file.get as usize != native.file.get as usize {
                return Err(Failed);
            }
            (class.attribute, class.dataset, class.file) = (callbacks.attribute, callbacks.dataset, callbacks.file);
            (class.group, class.link, class.object) = (callbacks.group, callbacks.link, callbacks.object);
        }
        Ok(())
    }
}
