//! HDF5's own two variables, which select the connector.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub const CONNECTOR_VARIABLE: &str = "HDF5_VOL_CONNECTOR";
pub const PATH_VARIABLE: &str = "HDF5_PLUGIN_PATH";
pub const CONNECTOR: &str = "h5jet";
pub const PLUGIN: &str = "libh5jet_vol.so";

/// The connector that the environment names.
fn selected() -> Option<String> {
    std::env::var_os(CONNECTOR_VARIABLE)?.to_string_lossy().split_whitespace().next().map(String::from)
}

pub fn is_selected() -> bool {
    selected().as_deref() == Some(CONNECTOR)
}

pub fn plugin_path() -> Vec<PathBuf> {
    let value = std::env::var_os(PATH_VARIABLE).unwrap_or_default();
    std::env::split_paths(&value).filter(|folder| !folder.as_os_str().is_empty()).collect()
}

/// netCDF's Zarr code reads the variable before HDF5 loads us, so the netCDF4 wheel's filters must be in it from the
/// start. This spelling of their folder tells the connector that it is not the user's choice.
pub const LENT_FOLDER: &str = "netCDF4/plugins/.";

pub fn is_lent(folder: &[u8]) -> bool {
    folder.ends_with(LENT_FOLDER.as_bytes())
}

/// The values that select the connector in `folder`, and keep the user's own plugins. `packages` is where the
/// program's Python has netCDF4.
pub fn selection(folder: &Path, packages: Option<&Path>) -> Result<[(&'static str, OsString); 2], String> {
    if let Some(other) = selected().filter(|name| name != CONNECTOR) {
        return Err(format!(
            "{CONNECTOR_VARIABLE} already selects the connector \"{other}\", and HDF5 takes only one; unset it to use h5jet"
        ));
    }
    if std::env::var_os("HDF5_PLUGIN_PRELOAD").is_some_and(|value| value == "::") {
        return Err("HDF5_PLUGIN_PRELOAD=:: forbids every plugin, and h5jet is one; unset it to use h5jet".into());
    }
    let lent = packages.map(|packages| packages.join(LENT_FOLDER));
    let lent = lent.filter(|lent| lent.is_dir() && !lent.as_os_str().as_encoded_bytes().contains(&b':'));
    let replaced =
        |listed: &PathBuf| listed == folder || (lent.is_some() && is_lent(listed.as_os_str().as_encoded_bytes()));
    let others = plugin_path().into_iter().filter(|listed| !replaced(listed)).chain(lent.clone());
    let path = std::env::join_paths(std::iter::once(folder.into()).chain(others)).map_err(|_| {
        format!("{} cannot go on {PATH_VARIABLE}, since it has a colon; install h5jet elsewhere", folder.display())
    })?;
    Ok([(CONNECTOR_VARIABLE, CONNECTOR.into()), (PATH_VARIABLE, path)])
}
