//! The connector's side of `libh5jet_preload.so`, whose `getenv` selects us when HDF5 reads `HDF5_VOL_CONNECTOR`.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::elf::Image;
use crate::launch::PRELOAD;
use crate::{Library, Module};

/// The path of the `libh5jet_preload.so` that was installed, or built, with this connector.
pub fn path() -> Result<PathBuf, String> {
    let own = Module::own().and_then(|own| own.path().canonicalize().ok()).ok_or("cannot find our own file")?;
    let beside = own.with_file_name(PRELOAD);
    let installed = own.ancestors().nth(3).unwrap_or(Path::new("/")).join("h5jet").join(PRELOAD);
    let path = if beside.exists() { beside } else { installed };
    match Image::open(&path) {
        Some(_) => Ok(path),
        None => Err(format!("{} is missing or damaged; install h5jet again", path.display())),
    }
}

/// Gives this process the effect of having preloaded the library at `path`, for each HDF5 that starts from now on.
///
/// # Safety
/// No other thread may be unloading a library.
pub unsafe fn load(path: &Path) -> Result<(), String> {
    let open = |name: &[u8], flags| {
        let name = CString::new(name).ok()?;
        // SAFETY: the names end in NUL. Later libraries find the hook that they call only among global symbols.
        unsafe {
            let handle = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL | flags).as_mut()?;
            std::ptr::NonNull::new(libc::dlsym(handle, c"h5jet_preload_watch".as_ptr()))
        }
    };
    let watch = open(PRELOAD.as_bytes(), libc::RTLD_NOLOAD).or_else(|| open(path.as_os_str().as_bytes(), 0));
    let watch = watch.ok_or(format!("{} cannot be loaded; install h5jet again", path.display()))?;
    // SAFETY: the function has this signature in every release, and returns a `getenv`. By the caller's promise, each
    // module stays loaded.
    unsafe {
        let getenv = std::mem::transmute::<*mut libc::c_void, extern "C" fn() -> usize>(watch.as_ptr())();
        for module in &Module::all() {
            module.redirect_getenv(getenv);
        }
    }
    Ok(())
}

impl Module {
    /// Makes the module call `getenv` in place of libc's, if the module holds an HDF5.
    ///
    /// # Safety
    /// `getenv` must be the address of such a function, and the module must stay loaded during this call.
    pub unsafe fn redirect_getenv(&self, getenv: usize) {
        // SAFETY: the caller's promise, and each import is the module's own.
        unsafe {
            let imports = match self.image() {
                Some(image) if self.is_named("libhdf5") || image.hdf5_version().is_some() => {
                    image.imports(|name| name == "getenv")
                }
                _ => None,
            };
            for import in imports.unwrap_or_default() {
                self.overwrite(&import, getenv);
            }
        }
    }
}

impl Library {
    /// The HDF5 whose own code is at `address`. Returns none for an HDF5 whose symbols are renamed or stripped, and for
    /// the code of a program that has HDF5 linked in.
    pub fn with_hdf5_code_at(address: usize) -> Option<&'static Library> {
        let module = Module::containing(address)?;
        let is_other_code = |image: Image| {
            image.function_at(address.wrapping_sub(module.bias) as u64).is_some_and(|name| !name.starts_with(b"H5"))
        };
        // SAFETY: the module is calling us.
        if !module.is_named("libhdf5") && unsafe { module.image() }.is_some_and(is_other_code) {
            return None;
        }
        Library::containing(address).filter(|library| library.address("H5get_libversion").is_some())
    }
}
