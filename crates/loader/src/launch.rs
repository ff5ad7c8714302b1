//! The two ways in which the environment switches the connector on: `LD_PRELOAD`, or HDF5's own two variables.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use memchr::memmem;

pub const CONNECTOR_VARIABLE: &str = "HDF5_VOL_CONNECTOR";
pub const PATH_VARIABLE: &str = "HDF5_PLUGIN_PATH";
pub const PRELOAD_VARIABLE: &str = "LD_PRELOAD";
pub const LIBRARIES_VARIABLE: &str = "LD_LIBRARY_PATH";
pub const CONNECTOR: &str = "h5jet";
pub const PLUGIN: &str = "libh5jet_vol.so";
pub const PRELOAD: &str = "libh5jet_preload.so";

/// The names and values of environment variables to set.
pub type Variables = Vec<(&'static str, OsString)>;

/// The connector that the environment names. Asking `getenv` would bring the preloaded library back to us.
fn selected() -> Option<String> {
    let (_, value) = std::env::vars_os().find(|(name, _)| name == CONNECTOR_VARIABLE)?;
    value.to_string_lossy().split_whitespace().next().map(String::from)
}

/// Whether HDF5's own variable selects the connector.
pub fn is_selected() -> bool {
    selected().as_deref() == Some(CONNECTOR)
}

/// The folders that `HDF5_PLUGIN_PATH` lists.
pub fn plugin_path() -> Vec<PathBuf> {
    let value = std::env::var_os(PATH_VARIABLE).unwrap_or_default();
    std::env::split_paths(&value).filter(|folder| !folder.as_os_str().is_empty()).collect()
}

/// Checks that `HDF5_VOL_CONNECTOR` is unset, or selects a connector of ours that HDF5 can find, since that variable
/// overrides the preloaded library. The error is a message for the user.
pub fn check_selection() -> Result<(), String> {
    let can_load = || {
        std::env::var_os("HDF5_PLUGIN_PRELOAD").is_none_or(|value| value != "::")
            && plugin_path().iter().any(|folder| folder.join(PLUGIN).exists())
    };
    match selected() {
        Some(other) if other != CONNECTOR => Err(format!(
            "{CONNECTOR_VARIABLE} already selects the connector \"{other}\", and HDF5 takes only one; unset it to use h5jet"
        )),
        Some(_) if !can_load() => Err(format!(
            "{CONNECTOR_VARIABLE} selects h5jet, but HDF5 cannot load {PLUGIN} from {PATH_VARIABLE}; unset it, as it \
             is not needed"
        )),
        _ => Ok(()),
    }
}

/// The variables that make new processes preload `library` first, and then whatever else they would have.
pub fn preloading(library: &Path) -> Result<Variables, String> {
    preloading_over(library, |name| std::env::var_os(name).unwrap_or_default())
}

fn preloading_over(library: &Path, current: impl Fn(&str) -> OsString) -> Result<Variables, String> {
    let path = library.as_os_str().as_bytes();
    let has = |text: &&str| memmem::find(path, text.as_bytes()).is_some();
    let has_space = has(&" ");
    // The dynamic linker splits its lists at these, or replaces them, and has no way to quote them.
    let special = [":", "$ORIGIN", "${ORIGIN}", "$LIB", "${LIB}", "$PLATFORM", "${PLATFORM}"];
    if let Some(text) = special.into_iter().chain(has_space.then_some(";")).find(has) {
        return Err(format!(
            "{} cannot be preloaded, since it has \"{text}\"; install h5jet elsewhere",
            library.display()
        ));
    }
    let list = |first: &[u8], others: &[&[u8]]| OsString::from_vec([&[first], others].concat().join(&b':'));

    let preloaded = current(PRELOAD_VARIABLE);
    let is_ours = |entry: &[u8]| Path::new(OsStr::from_bytes(entry)).ends_with(PRELOAD);
    let entries = preloaded.as_bytes().split(|byte| b": ".contains(byte));
    let others: Vec<_> = entries.filter(|entry| !entry.is_empty() && !is_ours(entry)).collect();
    if !has_space {
        return Ok(vec![(PRELOAD_VARIABLE, list(path, &others))]);
    }
    // A space ends an entry of LD_PRELOAD, but not one of LD_LIBRARY_PATH. There an empty entry is the current folder.
    let folder = library.parent().unwrap_or(library).as_os_str().as_bytes();
    let searched = current(LIBRARIES_VARIABLE);
    let entries = searched.as_bytes().split(|byte| *byte == b':');
    let folders: Vec<_> = entries.filter(|entry| !searched.is_empty() && *entry != folder).collect();
    Ok(vec![(PRELOAD_VARIABLE, list(PRELOAD.as_bytes(), &others)), (LIBRARIES_VARIABLE, list(folder, &folders))])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(folder: &str, preloaded: &str, searched: &str) -> Result<Vec<OsString>, String> {
        let current = |name: &str| if name == PRELOAD_VARIABLE { preloaded } else { searched }.into();
        Ok(preloading_over(&Path::new(folder).join(PRELOAD), current)?.into_iter().map(|(_, value)| value).collect())
    }

    #[test]
    fn ours_comes_first_and_once() {
        assert_eq!(values("/a;b", "", "/x").unwrap(), ["/a;b/libh5jet_preload.so"]);
        let preloaded = "one.so /old/libh5jet_preload.so::libh5jet_preload.so:/two.so";
        assert_eq!(values("/a", preloaded, "").unwrap(), ["/a/libh5jet_preload.so:one.so:/two.so"]);
    }

    #[test]
    fn a_folder_with_a_space_is_searched_and_the_current_folder_is_not_added() {
        assert_eq!(values("/a b", "", "").unwrap(), [PRELOAD, "/a b"]);
        assert_eq!(values("/a b", "x.so", "/x::/a b").unwrap(), ["libh5jet_preload.so:x.so", "/a b:/x:"]);
    }

    #[test]
    fn a_folder_that_the_linker_would_misread_is_refused() {
        for folder in ["/a:b", "/a b;c", "/$LIB", "/a/${ORIGIN}"] {
            assert!(values(folder, "", "").unwrap_err().contains("install h5jet elsewhere"), "{folder}");
        }
    }
}
