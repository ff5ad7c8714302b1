//! Gives back the plugin folders that a program loses when `HDF5_PLUGIN_PATH` is set for our sake, to go with
//! `HDF5_VOL_CONNECTOR`.

use std::ffi::{CStr, CString, OsStr, c_char, c_uint};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memchr::{memchr, memmem, memrchr};

use crate::abi::Status;
use crate::launch::{PLUGIN, plugin_path};
use crate::library::Folders;
use crate::{Library, Module};

/// When the plugin path is being restored.
#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    /// HDF5 is loading the connector.
    Loading,
    /// The program has opened its first file. netCDF has reset the path since the connector was loaded, and hdf5plugin
    /// has usually registered its filters.
    FirstFile,
}

/// Appends to HDF5's plugin path the folders that it would search if `HDF5_PLUGIN_PATH` were not set.
///
/// # Safety
/// This thread must be inside this HDF5.
pub unsafe fn restore_plugin_path(library: &Library, moment: Moment) -> Result<(), &'static str> {
    let Folders { own, borrowed } = library.folders.get_or_init(|| Folders {
        own: wheel_folder_of(library.path()).into_iter().chain(default_folders(library)).collect(),
        borrowed: set_by_wheel(),
    });
    // SAFETY: the caller's promise, and the signatures have not changed since 1.10. These stand behind the public
    // calls, which would clear the error stack, and which a static program rarely has.
    unsafe {
        let count = library.function::<unsafe extern "C" fn() -> c_uint>("H5PL__get_num_paths")?;
        let get = library.function::<unsafe extern "C" fn(c_uint) -> *const c_char>("H5PL__get_path")?;
        let append = library.function::<unsafe extern "C" fn(*const c_char) -> Status>("H5PL__append_path")?;
        // HDF5 2.x makes the table on first need, and these functions would not notice that it is missing.
        if count() == 0 {
            return Ok(());
        }
        let entry = |i: c_uint| Some(get(i)).filter(|path| !path.is_null()).map(|path| CStr::from_ptr(path));
        let borrowed = if moment == Moment::FirstFile { borrowed.as_ref() } else { None };
        for folder in own.iter().chain(borrowed) {
            let Ok(name) = CString::new(folder.as_os_str().as_bytes()) else { continue };
            if !(0..count()).any(|i| entry(i) == Some(&name)) && folder.is_dir() {
                append(name.as_ptr());
            }
        }
    }
    Ok(())
}

/// Finds an HDF5's default plugin folders. The default differs with each build, and no call gives it: it is only a
/// string among the library's constants.
fn default_folders(library: &Library) -> Vec<PathBuf> {
    // SAFETY: we hold the module open.
    let segments: Vec<_> = unsafe { library.module.constant_segments() }.collect();
    // Older linkers put constants and code in one segment.
    let separate = segments.iter().skip(1).any(|(_, is_code)| !is_code);
    let constants = segments.into_iter().filter(|(_, is_code)| !(separate && *is_code));
    constants.flat_map(|(bytes, _)| folders_in(bytes)).map(Path::to_owned).collect()
}

/// The paths in those C strings that are lists of absolute paths, and speak of plugins.
fn folders_in(bytes: &[u8]) -> impl Iterator<Item = &Path> {
    let around = |at: usize| {
        let start = memrchr(0, &bytes[..at]).map_or(0, |before| before + 1);
        Some(&bytes[start..at + memchr(0, &bytes[at..])?])
    };
    let lists = memmem::find_iter(bytes, b"plugin").filter_map(around).map(|string| string.split(|byte| *byte == b':'));
    let lists = lists.filter(|list| list.clone().all(|path| path.starts_with(b"/")));
    lists.flatten().map(|path| Path::new(OsStr::from_bytes(path)))
}

/// The folder that the netCDF4 wheel would have put in `HDF5_PLUGIN_PATH` by now. The wheel sets that variable when it
/// is imported, if the variable is unset.
fn set_by_wheel() -> Option<PathBuf> {
    let is_ours = |folder: &PathBuf| folder.join(PLUGIN).exists();
    let netcdf = Module::all().into_iter().filter(|module| module.is_named("libnetcdf"));
    let folder = netcdf.filter_map(|module| wheel_folder_of(module.path())).next()?;
    if plugin_path().iter().all(is_ours) { Some(folder) } else { None }
}

/// The folder of the netCDF4 wheel's filters, if `library` belongs to that wheel.
fn wheel_folder_of(library: &Path) -> Option<PathBuf> {
    let libraries = library.parent()?.canonicalize().ok()?;
    let folder = libraries.with_file_name("netCDF4").join("plugins");
    (libraries.file_name()?.eq_ignore_ascii_case("netcdf4.libs") && folder.is_dir()).then_some(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lists_of_absolute_paths_are_taken_for_plugin_folders() {
        let constants = b"can't load plugin\0/opt/lib/plugin:/more\0/tmp\0/a b/plugins\0\0/plugin: %s\0/cut/plugin";
        let found: Vec<_> = folders_in(constants).collect();
        assert_eq!(found, ["/opt/lib/plugin", "/more", "/a b/plugins"].map(Path::new));
    }
}
