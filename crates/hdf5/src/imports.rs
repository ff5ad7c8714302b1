//! Puts [shims](super::import_shims) in a module's table of imported functions.

use std::sync::{Mutex, PoisonError};

use tracing::debug;

use super::import_shims::shim_for;
use super::{Call, Library};
use h5jet_loader::elf::Import;

/// The function through which HDF5's own filters report errors. They call nothing else that has state.
const OWN_ERRORS: &str = "H5E_printf_stack";

impl Call {
    /// Keeps the module that holds a filter's function loaded for good, and puts shims between that module and HDF5.
    /// Returns false if the module may have a way round the shims.
    pub fn patch_imports(&self, function: usize, is_hdf5s_own: bool) -> bool {
        static PATCHED: Mutex<Vec<(&Library, bool)>> = Mutex::new(Vec::new());
        let host = self.host.library;
        // A program that has HDF5 linked in calls it directly.
        let Some(library) =
            Library::containing(function).filter(|library| std::ptr::eq(*library, host) == is_hdf5s_own)
        else {
            return false;
        };
        let mut known = PATCHED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&(_, is_patched)) = known.iter().find(|(other, _)| std::ptr::eq(*other, library)) {
            return is_patched;
        }
        let is_patched = install_shims(library, host);
        debug!(module = ?library.path(), is_patched, "redirecting a filter's imports");
        known.push((library, is_patched));
        is_patched
    }
}

/// Points a library's imports of HDF5's functions at shims. Returns whether all its calls to HDF5 now go through them.
fn install_shims(library: &Library, host: &Library) -> bool {
    let Some(image) = library.image() else { return false };
    let own = std::ptr::eq(library, host);
    let wanted = |name: &str| {
        if own {
            name == OWN_ERRORS
        } else {
            name.starts_with("H5") && host.address(name).is_some_and(|at| host.module.has_code_at(at))
        }
    };
    let Some(imports) = image.imports(wanted) else { return false };
    // A module that defines such a function itself, as HDF5 and hdf5plugin's shims do, may have been linked to call
    // it directly. Then it imports none of them.
    if image.defines(wanted) && !imports.iter().any(|import| import.is_defined) || own && imports.is_empty() {
        return false;
    }
    let replacement = |import: &Import| shim_for(&import.name, resolve(library, import, host)?);
    let Some(replacements) = imports.iter().map(replacement).collect::<Option<Vec<_>>>() else { return false };
    for (import, shim) in imports.iter().zip(replacements) {
        // SAFETY: the import is one of the module's, and a shim does what its original does.
        if !unsafe { library.module.overwrite(import, shim) } {
            return false;
        }
    }
    true
}

/// The function that an import stands for. Until its first call, its slot may point to the module's own code for
/// asking the dynamic linker, which would undo our work.
fn resolve(library: &Library, import: &Import, host: &Library) -> Option<usize> {
    let name = std::ffi::CString::new(import.name.as_str()).ok()?;
    // SAFETY: the slot is in the module, which we hold open.
    let bound = unsafe { library.module.slot(import).read() };
    // SAFETY: the name ends in NUL.
    let global = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    let elsewhere = |at: &usize| *at != 0 && !library.module.contains(*at);
    let real = |at: &usize| elsewhere(at) || *at != 0 && import.is_defined;
    let searched = [Some(global as usize), library.exported(&import.name)].into_iter().flatten().find(real);
    Some(bound).filter(elsewhere).or(searched).or_else(|| host.address(&import.name))
}
