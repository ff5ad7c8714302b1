//! A copy of HDF5 in this process, and its symbols.
//!
//! We are not linked to libhdf5: Python wheels each carry a private copy, and a process may hold several. The connector
//! looks up no exported data: that can be stale, if the executable has a relocated copy of it.

use std::collections::HashMap;
use std::ffi::{CString, c_uint};
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::Module;
use crate::elf::Image;

/// Calls one of a [`Library`]'s functions by name. A missing function or a negative result is an error.
///
/// The function's signature is taken from the arguments, so each must have exactly the type that HDF5 declares.
#[macro_export]
#[doc(hidden)]
macro_rules! hdf5 {
    (@infer $argument:expr) => { _ };
    ($library:expr, $name:ident($($argument:expr),*) -> $result:ty) => {
        match $library.function::<unsafe extern "C" fn($($crate::hdf5!(@infer $argument)),*) -> $result>(stringify!($name)) {
            Ok(function) => Some(function($($argument),*))
                .filter(|result| *result >= 0)
                .ok_or(concat!("HDF5's ", stringify!($name), " failed")),
            Err(_) => Err(concat!("this HDF5 lacks ", stringify!($name))),
        }
    };
}

/// A loaded library or the executable, which we never close, so that its functions stay put.
pub struct Library {
    pub module: Module,
    handle: usize,
    /// The file's symbol table, which is all that a static HDF5 has without `-rdynamic`.
    table: OnceLock<HashMap<String, u64>>,
    pub(crate) folders: OnceLock<Folders>,
}

/// The plugin folders that an HDF5 would search if `HDF5_PLUGIN_PATH` were not set.
pub struct Folders {
    /// The HDF5's default folders, and its own wheel's.
    pub own: Vec<std::path::PathBuf>,
    /// The netCDF4 wheel's folder, for an HDF5 that is not the wheel's. If hdf5plugin saw this folder, it would take
    /// the filters there, which call another HDF5, in place of its own.
    pub borrowed: Option<std::path::PathBuf>,
}

impl Library {
    fn of(module: Module) -> &'static Library {
        static KNOWN: Mutex<Vec<&'static Library>> = Mutex::new(Vec::new());
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(same) = known.iter().find(|library| library.module.bias == module.bias) {
            return same;
        }
        let name = if module.name.is_empty() { std::ptr::null() } else { module.name.as_ptr() };
        // SAFETY: the name ends in NUL, and nothing new is loaded.
        let handle = unsafe { libc::dlopen(name, libc::RTLD_LAZY | libc::RTLD_NOLOAD) } as usize;
        known.push(Box::leak(Box::new(Library { module, handle, table: OnceLock::new(), folders: OnceLock::new() })));
        known[known.len() - 1]
    }

    /// The library whose own code is at `address`.
    pub fn containing(address: usize) -> Option<&'static Library> {
        Module::containing(address).map(Library::of)
    }

    /// The HDF5 that the code at `address` is linked to or, failing that, the only one there is.
    pub fn used_by(address: usize) -> Option<&'static Library> {
        let user = Library::containing(address)?;
        if user.address("H5_init_library").is_some() {
            return Some(user);
        }
        if let Some(linked) = user.exported("H5get_libversion").and_then(Library::containing) {
            return Some(linked);
        }
        match Library::all()[..] {
            [only] => Some(only),
            _ => None,
        }
    }

    /// Every shared HDF5 that is loaded.
    pub fn all() -> Vec<&'static Library> {
        let libraries = Module::all().into_iter().filter(|module| module.is_named("libhdf5")).map(Library::of);
        libraries
            .filter(|library| library.exported("H5get_libversion").is_some_and(|at| library.module.contains(at)))
            .collect()
    }

    pub fn path(&self) -> &std::path::Path {
        self.module.path()
    }

    /// The address of a symbol that is exported by the module, or by a library that the module is linked to.
    pub fn exported(&self, name: &str) -> Option<usize> {
        let name = CString::new(name).ok()?;
        if self.handle == 0 {
            return None;
        }
        // SAFETY: the handle is open, and the name ends in NUL.
        Some(unsafe { libc::dlsym(self.handle as _, name.as_ptr()) } as usize).filter(|at| *at != 0)
    }

    /// The address of a symbol of the module itself, from its exports or else from its file's symbol table.
    pub fn address(&self, name: &str) -> Option<usize> {
        let listed =
            || Some(self.module.bias.wrapping_add(*self.table.get_or_init(|| self.read_table()).get(name)? as _));
        self.exported(name).filter(|at| self.module.contains(*at)).or_else(listed)
    }

    /// The library's file, unless that is no longer the file that was loaded.
    pub fn image(&self) -> Option<Image> {
        // SAFETY: we hold the module open.
        unsafe { self.module.image() }
    }

    fn read_table(&self) -> HashMap<String, u64> {
        self.image().map(|image| image.hdf5_symbols()).unwrap_or_default()
    }

    /// Has every call to these exported functions reach their wrappers instead, and returns whether it could.
    ///
    /// A function's entry in the library's table of symbols is changed, which all later lookups read. Then the imports
    /// that were already bound to the function are pointed at the wrapper.
    ///
    /// # Safety
    /// Each wrapper must be able to stand for its function, and no other thread may be loading or unloading a library.
    pub unsafe fn wrap(&self, wrappers: &[(&str, usize)]) -> bool {
        let Some(image) = self.image() else { return false };
        let mut replaced = HashMap::new();
        for (name, wrapper) in wrappers {
            let Some((place, real)) = image.export(name) else { return false };
            // SAFETY: the place is that of the symbol's value, and the caller answers for the wrapper.
            if !unsafe { self.module.write_word(place, wrapper.wrapping_sub(self.module.bias)) } {
                return false;
            }
            replaced.insert(self.module.bias.wrapping_add(real as usize), *wrapper);
        }
        let is_wrapped = |name: &str| wrappers.iter().any(|(wrapped, _)| *wrapped == name);
        for module in Module::all() {
            // SAFETY: the caller's promise, and each import is the module's own.
            unsafe {
                let image = module.image().filter(|image| image.uses(is_wrapped));
                for import in image.and_then(|image| image.imports(is_wrapped)).unwrap_or_default() {
                    if let Some(wrapper) = replaced.get(&module.slot(&import).read()) {
                        module.overwrite(&import, *wrapper);
                    }
                }
            }
        }
        true
    }

    /// Looks up one of the library's own functions. If the function is missing, the error is its name.
    ///
    /// # Safety
    /// `F` must be the function's pointer type.
    pub unsafe fn function<F>(&self, name: &'static str) -> Result<F, &'static str> {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        // SAFETY: the caller's promise.
        self.address(name).map(|at| unsafe { std::mem::transmute_copy(&at) }).ok_or(name)
    }

    /// Looks up a function as [`Library::function`] does, but returns a preloaded library's replacement if HDF5's own
    /// calls would reach that.
    ///
    /// # Safety
    /// As for [`Library::function`].
    pub(crate) unsafe fn function_as_bound<F>(&self, name: &'static str) -> Result<F, &'static str> {
        // SAFETY: the caller's promise.
        let own = unsafe { self.function(name) }?;
        let is_global = global_symbol("H5get_libversion").is_some_and(|at| self.module.contains(at));
        match global_symbol(name) {
            // SAFETY: a replacement has the same type.
            Some(at) if is_global => Ok(unsafe { std::mem::transmute_copy(&at) }),
            _ => Ok(own),
        }
    }

    pub fn version(&self) -> Result<Version, &'static str> {
        let mut version = [0; 3];
        let [major, minor, release] = version.each_mut().map(std::ptr::from_mut);
        // SAFETY: the signature has never changed.
        unsafe { hdf5!(self, H5get_libversion(major, minor, release) -> i32) }?;
        Ok(Version(version))
    }
}

/// The address of a symbol of the executable, or of a library whose symbols are global.
pub fn global_symbol(name: &str) -> Option<usize> {
    let name = CString::new(name).ok()?;
    // SAFETY: the name ends in NUL.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) } as usize).filter(|at| *at != 0)
}

/// An HDF5's major, minor and release numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Version(pub [c_uint; 3]);

impl Version {
    pub fn major(self) -> c_uint {
        self.0[0]
    }

    /// Whether this version is no newer than those that we test. Chunk arguments and error handling have changed in
    /// minor releases, so a later version must pass a proof first.
    pub fn is_tested(self) -> bool {
        self.0 < [2, 4, 0]
    }

    /// Whether this HDF5 has no connectors that we can use, and is reached through wrappers around its reads and writes.
    pub fn is_wrapped(self) -> bool {
        matches!(self.0, [1, 10, (3..)] | [1, 12, _])
    }

    /// What to tell the user, if this HDF5 cannot have the connector.
    pub fn objection(self) -> Option<&'static str> {
        match self.0 {
            [1, 14, _] | [2, ..] => None,
            _ if self.is_wrapped() => Some("is accelerated only as a shared library, under `h5jet run` or `h5jet env`"),
            [(3..), ..] => Some("is not supported (1.10.3 to 2.x are); look for a newer h5jet"),
            _ => Some(
                "is not supported (1.10.3 to 2.x are); build the program with a newer HDF5, or take h5py and netCDF4 \
                 from pip or conda-forge",
            ),
        }
    }
}

impl std::fmt::Display for Version {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [major, minor, release] = self.0;
        write!(out, "HDF5 {major}.{minor}.{release}")
    }
}
