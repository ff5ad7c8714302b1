//! Puts [stand-ins](super::import_shims), or other replacements, in a module's table of imported functions.

use std::sync::{Mutex, PoisonError};

use tracing::debug;

use super::import_shims::shim_for;
use super::{Call, Library};
use h5jet_loader::elf::Import;

/// HDF5's own filters report errors through this, and call nothing else that has state.
const OWN_ERRORS: &str = "H5E_printf_stack";

impl Call {
    /// Keeps the module that holds a filter's function loaded for good, and puts stand-ins between it and HDF5. False if
    /// it may have a way round them.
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
        let earlier = known.iter().find(|(other, _)| std::ptr::eq(*other, library)).map(|(_, is_patched)| *is_patched);
        earlier.unwrap_or_else(|| {
            let is_patched = redirect(library, host).is_some();
            debug!(module = ?library.path(), is_patched, "redirecting a filter's imports");
            known.push((library, is_patched));
            is_patched
        })
    }
}

fn redirect(library: &Library, host: &Library) -> Option<()> {
    let (image, own) = (library.image()?, std::ptr::eq(library, host));
    let wanted = |name: &str| match own {
        true => name == OWN_ERRORS,
        false => name.starts_with("H5") && host.address(name).is_some_and(|at| host.module.has_code_at(at)),
    };
    let imports: Vec<_> = image.imports(wanted)?;
    // A module that defines such a function itself, as HDF5 and hdf5plugin's shims do, may have been linked to call
    // it directly. Then it imports none of them.
    if image.defines(wanted) && !imports.iter().any(|import| import.is_defined) || own && imports.is_empty() {
        return None;
    }
    let replacement = |import: &Import| shim_for(&import.name, resolve(library, import, host)?);
    let replacements: Vec<_> = imports.iter().map(replacement).collect::<Option<_>>()?;
    // SAFETY: each is one of the module's slots, and a stand-in does what its original does.
    imports.iter().zip(replacements).try_for_each(|(import, new)| unsafe { library.module.overwrite(import, new) })
}

/// The function that an import stands for. Until its first call, its slot may point to the module's own code for
/// asking the dynamic linker, which would undo our work.
fn resolve(library: &Library, import: &Import, host: &Library) -> Option<usize> {
    let name = std::ffi::CString::new(import.name.as_str()).ok()?;
    // SAFETY: the slot is in the module, which we hold open, and the name ends in NUL.
    let (bound, global) =
        unsafe { (library.module.slot(import).read(), libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())) };
    let elsewhere = |at: &usize| *at != 0 && !library.module.contains(*at);
    let real = |at: &usize| elsewhere(at) || *at != 0 && import.is_defined;
    let searched = [Some(global as usize), library.exported(&import.name)].into_iter().flatten().find(real);
    Some(bound).filter(elsewhere).or(searched).or_else(|| host.address(&import.name))
}
