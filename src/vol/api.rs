//! What a program can ask of us directly. `plugin/vol` gives each function its C name and its description.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::null_mut;

use super::connector::Connector;
use super::state::{Failure, State};
use super::{Served, VALUE, callbacks, fork};
use crate::codec::fz::Options;
use crate::config::{self, Settings};
use crate::engine::WriteBack;
use crate::host::abi::{self, Hid, Object, Status};
use crate::host::{Call, Handle, Library, Module, Opener, preload};
use crate::pool::Pool;
use crate::report::Direction;
pub use h5jet_guest::Panic;
use h5jet_guest::in_default_mode;
use h5jet_loader::launch;

fn checked_threads(count: usize) -> Result<usize, Failure> {
    let check = |count: usize| config::thread_count(&count.to_string());
    if count == 0 {
        Ok(0)
    } else {
        check(count).map_err(|accepted| format!("{count} threads is not valid; give {accepted}"))
    }
}

pub fn set_threads(count: usize) -> Result<(), Failure> {
    config::set_threads(checked_threads(count)?);
    fork::pool().set_threads(config::threads());
    Ok(())
}

pub fn parse_size(text: &str) -> Result<usize, Failure> {
    config::size(text.trim()).map_err(|accepted| format!("\"{text}\" is not valid; give {accepted}"))
}

pub fn set_memory(bytes: usize) -> Result<(), Failure> {
    config::set_memory(if bytes == 0 { 0 } else { parse_size(&bytes.to_string())? });
    Ok(())
}

fn callers_hdf5() -> Result<&'static Library, Failure> {
    let found = Module::caller().and_then(Library::used_by);
    found.ok_or(
        "cannot tell which HDF5 the caller uses; link it to libhdf5, or link a static HDF5 with -rdynamic".into(),
    )
}

fn connector_for(library: &'static Library) -> Result<&'static Connector, Failure> {
    match super::serve(library) {
        Served::Accelerated(connector) => Ok(connector),
        Served::Declined { why, .. } => Err(why.into()),
    }
}

pub fn set_fapl(access_list: Hid) -> Result<(), Failure> {
    let library = callers_hdf5()?;
    // SAFETY: the class was made for this HDF5.
    Ok(unsafe { library.select_on(access_list, connector_for(library)?.class_address()) }?)
}

pub fn set_fz(creation_list: Hid, bound: f64, zstd: u32, sentinel: Option<f64>) -> Result<(), Failure> {
    let options = in_default_mode(|| Options::new(bound, zstd, sentinel));
    let library = callers_hdf5()?;
    options
        .and_then(|options| h5jet_fz_filter::set_on_list(library, creation_list, &options))
        .map_err(|cause| format!("fz: {cause}"))
}

/// Every shared HDF5, and the caller's static one.
fn libraries() -> Vec<&'static Library> {
    let mut libraries = Library::all();
    libraries.extend(callers_hdf5().ok().filter(|own| !libraries.iter().any(|other| std::ptr::eq(*other, *own))));
    libraries
}

/// Returns how many copies of HDF5 now have the filter.
pub fn register_fz() -> Result<usize, Failure> {
    let libraries = libraries();
    libraries.iter().try_for_each(|library| h5jet_fz_filter::register(library))?;
    Ok(libraries.len())
}

/// Returns how many copies of HDF5 are loaded, and now use the connector.
///
/// # Safety
/// No other thread may be using HDF5 or the environment, or unloading a library.
pub unsafe fn enable() -> Result<usize, Failure> {
    super::start();
    if Settings::get().disable {
        return Ok(0);
    }
    launch::check_selection()?;
    // HDF5's own variables, if they select us, reach later copies and children by themselves.
    let preload = (!launch::is_selected()).then(preload::path).transpose()?;
    let variables = preload.as_deref().map(launch::preloading).transpose()?.unwrap_or_default();
    let (mut switch, mut ready, mut objections) = (Vec::new(), 0, Vec::new());
    for library in libraries() {
        let (version, path) = (library.version()?, library.path().display());
        match connector_for(library).map(|connector| (connector, library.default_connector())) {
            Err(why) => objections.push(format!("{path}: {why}")),
            Ok((_, Ok(VALUE))) => ready += 1,
            Ok((_, default)) if default? != abi::NATIVE_CONNECTOR => {
                return Err(format!(
                    "{version} ({path}) already has another connector; unset {}",
                    launch::CONNECTOR_VARIABLE
                ));
            }
            Ok(_) if library.has_open_files()? => {
                return Err(format!(
                    "{version} ({path}) has files open, which would not see what h5jet writes; close them first, or \
                     start the program with `h5jet run`"
                ));
            }
            Ok((connector, _)) => switch.push((library, connector)),
        }
    }
    if ready + switch.len() == 0 && !objections.is_empty() {
        return Err(objections.join("; "));
    }
    objections.iter().for_each(crate::log::warn);
    // SAFETY: the caller's promise, and each class was made for its HDF5.
    unsafe {
        preload.as_deref().map_or(Ok(()), |path| preload::load(path))?;
        for (library, connector) in &switch {
            library.select_by_default(connector.class_address())?;
            if library.default_connector()? != VALUE {
                let path = library.path().display();
                return Err(format!("{path} cannot be read, or has been replaced; start the program with `h5jet run`"));
            }
        }
        variables.into_iter().for_each(|(name, value)| std::env::set_var(name, value));
    }
    Ok(ready + switch.len())
}

/// # Safety
/// `values` must hold the whole dataset, as `memory_type`.
pub unsafe fn write_parallel(
    dataset: Hid,
    memory_type: Hid,
    values: *const c_void,
    threads: usize,
) -> Result<(), Failure> {
    let (threads, library) = (checked_threads(threads)?, callers_hdf5()?);
    if !(library.is_id_of(dataset, abi::ID_DATASET) && library.is_id_of(memory_type, abi::ID_DATATYPE)) {
        return Err("give the ids of an open dataset and of a datatype".into());
    }
    // An HDF5 that is too old has no connectors to ask about.
    let opener = library.opener(dataset).unwrap_or(Opener::Other);
    // SAFETY: the caller's promise. HDF5 is entered on this thread, and the object is native's under either connector.
    unsafe {
        let Some(connector) = connector_for(library).ok().filter(|_| opener != Opener::Other) else {
            return Ok(library.write_all(dataset, memory_type, values)?);
        };
        let own_pool = Some(threads).filter(|count| ![0, config::threads()].contains(count)).map(Pool::new);
        let outcome = library.enter(dataset, &mut |object, list| {
            let _ = connector.unlocked(list, |call| Ok(call.prove_guards()));
            let _ = connector.with(list, |state, _| {
                state.self_contained = true;
                state.engine.set_pool(own_pool.clone().unwrap_or_else(|| fork::pool().clone()));
                Ok(())
            });
            let status = write_whole(connector, object, memory_type, values, list);
            let stored = connector.with(list, |state, call| state.conclude(call, Handle::new(object), opener));
            if connector.default_list().is_none() {
                // We will not hear when HDF5 closes, and its ids end.
                connector.host.reset();
            }
            stored.err().filter(|_| status >= 0).map_or(status, |failure| connector.fail(&failure))
        });
        own_pool.inspect(|pool| pool.stop());
        Ok(outcome?)
    }
}

/// # Safety
/// As for a dataset's write callback.
unsafe fn write_whole(
    c: &'static Connector,
    mut dataset: Object,
    mut memory_type: Hid,
    values: *const c_void,
    list: Hid,
) -> Status {
    let (mut all, mut buffer) = (abi::SPACE_ALL, values.cast_mut());
    let ids = [&raw mut memory_type, &raw mut all, &raw mut all];
    // SAFETY: the caller's promise.
    unsafe { callbacks::transfer(c, Direction::Write, 1, (&mut dataset, &mut buffer), ids, list, null_mut()) }
}

impl State {
    /// Ends a self-contained write. We hear no more of a native handle, so it is forgotten.
    fn conclude(&mut self, call: &Call, handle: Handle, opener: Opener) -> Result<(), Failure> {
        self.self_contained = false;
        let id = self.by_handle.get(&handle).copied();
        self.write_back(call, id.as_slice(), WriteBack::All);
        self.engine.set_pool(fork::pool().clone());
        let stored = id.map_or(Ok(()), |id| self.check_dataset(call, id));
        if let (Opener::Native, Some(id)) = (opener, id) {
            // The write fails if its chunks are stuck, so they were never promised.
            if self.datasets[&id].handles == [handle] && self.datasets[&id].kept.is_none() {
                self.discard(call, id);
            }
            self.close_dataset(call, handle, false);
        }
        stored
    }
}
