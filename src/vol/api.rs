//! What a program can ask of us directly. `plugin/vol` gives each function its C name and its description.

use std::ffi::c_void;
use std::path::PathBuf;
use std::ptr::null_mut;

use h5jet_core::codec::fz::Options;
use h5jet_core::pool::Pool;
use h5jet_guest::{Panic, in_default_mode};
use h5jet_hdf5::Handle;
use h5jet_hdf5::abi::{self, Hid, Object, Status};
use h5jet_loader::{Library, Module, Opener, Version, launch, preload};

use super::connector::Connector;
use super::loading::{self, Served, VALUE};
use super::{boundary, transfer};
use crate::policy::whole_write;
use crate::runtime::{OVERRIDES, Runtime, settings, stderr};

/// Why a function of the API has failed. Each message gives a cause and a remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Panic(#[from] Panic),
    #[error("{value} is not valid; give {accepted}")]
    InvalidValue { value: String, accepted: &'static str },
    #[error("\"{0}\" is not a format; give json, text or html")]
    UnknownFormat(String),
    #[error("{0} is NULL")]
    Null(&'static str),
    #[error("give the ids of an open dataset and of a datatype")]
    InvalidIds,
    #[error("fz: {0}")]
    Fz(&'static str),
    #[error("cannot tell which HDF5 the caller uses; link it to libhdf5, or link a static HDF5 with -rdynamic")]
    UnknownCaller,
    #[error("{0}")]
    Unsupported(String),
    #[error("{version} ({path}) already has another connector; unset {}", launch::CONNECTOR_VARIABLE)]
    OtherConnector { version: Version, path: PathBuf },
    #[error(
        "{version} ({path}) has files open, which would not see what h5jet writes; close them first, or start the \
             program with `h5jet run`"
    )]
    FilesOpen { version: Version, path: PathBuf },
    #[error("{0} cannot be read, or has been replaced; start the program with `h5jet run`")]
    Unreadable(PathBuf),
    /// The environment or the installation does not allow us to be switched on.
    #[error("{0}")]
    Setup(String),
    /// A call of ours to HDF5 has failed.
    #[error("{0}")]
    Hdf5(&'static str),
}

impl From<&'static str> for Error {
    fn from(cause: &'static str) -> Error {
        Error::Hdf5(cause)
    }
}

/// Runs a function of the C API behind the panic boundary.
pub fn guarded<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    boundary::run(work)?
}

/// Checks a number of threads. Zero stands for the usual number.
fn check_threads(count: usize) -> Result<(), Error> {
    match settings::thread_count(&count.to_string()) {
        Err(accepted) if count > 0 => Err(Error::InvalidValue { value: format!("{count} threads"), accepted }),
        _ => Ok(()),
    }
}

pub fn set_threads(count: usize) -> Result<(), Error> {
    check_threads(count)?;
    OVERRIDES.set_threads(count);
    Ok(())
}

pub fn parse_size(text: &str) -> Result<usize, Error> {
    settings::size(text.trim()).map_err(|accepted| Error::InvalidValue { value: format!("\"{text}\""), accepted })
}

pub fn set_memory(bytes: usize) -> Result<(), Error> {
    OVERRIDES.set_memory(if bytes == 0 { 0 } else { parse_size(&bytes.to_string())? });
    Ok(())
}

pub fn report(format: &str) -> Result<String, Error> {
    let now = || Runtime::global().report_now();
    match format {
        "json" => Ok(now().json()),
        "text" => Ok(now().table(false)),
        "html" => Ok(now().html()),
        other => Err(Error::UnknownFormat(other.into())),
    }
}

fn callers_hdf5() -> Result<&'static Library, Error> {
    Module::caller().and_then(Library::used_by).ok_or(Error::UnknownCaller)
}

fn connector_for(library: &'static Library) -> Result<&'static Connector, Error> {
    match loading::serve(library) {
        Served::Accelerated(connector) => Ok(connector),
        Served::Declined { why, .. } => Err(Error::Unsupported(why.into())),
    }
}

pub fn set_fapl(access_list: Hid) -> Result<(), Error> {
    let library = callers_hdf5()?;
    // SAFETY: the class was made for this HDF5.
    Ok(unsafe { library.select_on(access_list, connector_for(library)?.class_address()) }?)
}

pub fn set_fz(creation_list: Hid, bound: f64, zstd: u32, sentinel: Option<f64>) -> Result<(), Error> {
    let options = in_default_mode(|| Options::new(bound, zstd, sentinel));
    let library = callers_hdf5()?;
    options.and_then(|options| h5jet_fz_filter::set_on_list(library, creation_list, &options)).map_err(Error::Fz)
}

/// Every shared HDF5, and the caller's HDF5 if that is static.
fn libraries() -> Vec<&'static Library> {
    let mut libraries = Library::all();
    if let Ok(own) = callers_hdf5()
        && !libraries.iter().any(|other| std::ptr::eq(*other, own))
    {
        libraries.push(own);
    }
    libraries
}

/// Registers the FZ filter, and returns how many copies of HDF5 now have it.
pub fn register_fz() -> Result<usize, Error> {
    let libraries = libraries();
    for library in &libraries {
        h5jet_fz_filter::register(library)?;
    }
    Ok(libraries.len())
}

/// Makes the connector the default, and returns how many of the loaded copies of HDF5 now use it.
///
/// # Safety
/// No other thread may be using HDF5 or the environment, or unloading a library.
pub unsafe fn enable() -> Result<usize, Error> {
    loading::start();
    if Runtime::global().settings.disable {
        return Ok(0);
    }
    launch::check_selection().map_err(Error::Setup)?;
    // HDF5's own variables, if they select us, reach later copies and children by themselves.
    let preload = if launch::is_selected() { None } else { Some(preload::path().map_err(Error::Setup)?) };
    let variables = match &preload {
        Some(path) => launch::preloading(path).map_err(Error::Setup)?,
        None => Default::default(),
    };
    let (mut switch, mut ready, mut objections) = (Vec::new(), 0, Vec::new());
    for library in libraries() {
        // SAFETY: the caller's promise.
        if unsafe { loading::wrap_if_old(&library.module) } {
            ready += 1;
            continue;
        }
        let version = library.version()?;
        let path = library.path().to_owned();
        match connector_for(library).map(|connector| (connector, library.default_connector())) {
            Err(why) => objections.push(format!("{}: {why}", path.display())),
            Ok((_, Ok(VALUE))) => ready += 1,
            Ok((_, default)) if default? != abi::NATIVE_CONNECTOR => {
                return Err(Error::OtherConnector { version, path });
            }
            Ok(_) if library.has_open_files()? => {
                return Err(Error::FilesOpen { version, path });
            }
            Ok((connector, _)) => switch.push((library, connector)),
        }
    }
    if ready + switch.len() == 0 && !objections.is_empty() {
        return Err(Error::Unsupported(objections.join("; ")));
    }
    for objection in objections {
        stderr::warn(objection);
    }
    // SAFETY: the caller's promise, and each class was made for its HDF5.
    unsafe {
        if let Some(path) = preload {
            preload::load(&path).map_err(Error::Setup)?;
        }
        for (library, connector) in &switch {
            library.select_by_default(connector.class_address())?;
            if library.default_connector()? != VALUE {
                return Err(Error::Unreadable(library.path().into()));
            }
        }
        for (name, value) in variables {
            std::env::set_var(name, value);
        }
    }
    Ok(ready + switch.len())
}

/// Writes a whole dataset on `threads` threads, and holds nothing afterwards. Zero stands for the usual number.
///
/// # Safety
/// `values` must hold the whole dataset, as `memory_type`.
pub unsafe fn write_parallel(
    dataset: Hid,
    memory_type: Hid,
    values: *const c_void,
    threads: usize,
) -> Result<(), Error> {
    check_threads(threads)?;
    let library = callers_hdf5()?;
    if !(library.is_id_of(dataset, abi::ID_DATASET) && library.is_id_of(memory_type, abi::ID_DATATYPE)) {
        return Err(Error::InvalidIds);
    }
    // An HDF5 that is too old has no connectors to ask about.
    let opener = library.opener(dataset).unwrap_or(Opener::Other);
    // SAFETY: the caller's promise. HDF5 is entered on this thread, and the object is native's under either connector.
    unsafe {
        let connector = match connector_for(library) {
            Ok(connector) if opener != Opener::Other => connector,
            _ => return Ok(library.write_all(dataset, memory_type, values)?),
        };
        let usual = &connector.runtime.pool;
        let needs_own_pool = threads != 0 && threads != usual.threads();
        let own_pool = if needs_own_pool { Some(Pool::new(threads, usual.options())) } else { None };
        let outcome = library.enter(dataset, &mut |object, list| {
            if let Ok(Err(notice)) = connector.unlocked(list, |call| call.prove_guards()) {
                connector.runtime.report.notice(&notice);
            }
            connector.ask(list, |state, _| whole_write::begin(state, own_pool.as_ref().unwrap_or(usual).clone()));
            let status = write_whole(connector, object, memory_type, values, list);
            let stored = connector.with(list, |state, call| {
                whole_write::conclude(state, call, Handle::new(object), opener == Opener::Native)
            });
            if connector.default_list().is_none() {
                // We will not hear when HDF5 closes, and its ids end.
                connector.host.reset();
            }
            match stored {
                Err(failure) if status >= 0 => connector.fail(failure),
                _ => status,
            }
        });
        if let Some(pool) = own_pool {
            pool.stop();
        }
        Ok(outcome?)
    }
}

/// # Safety
/// As for a dataset's write callback.
unsafe fn write_whole(
    connector: &'static Connector,
    mut dataset: Object,
    mut memory_type: Hid,
    values: *const c_void,
    list: Hid,
) -> Status {
    let (mut all, mut buffer) = (abi::SPACE_ALL, values.cast_mut());
    let all = &raw mut all;
    // SAFETY: the caller's promise.
    unsafe {
        transfer::callback::<true, true>(
            connector,
            1,
            &mut dataset,
            &mut memory_type,
            all,
            all,
            list,
            &mut buffer,
            null_mut(),
        )
    }
}
