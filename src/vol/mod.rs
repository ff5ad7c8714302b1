//! The connector: native's class table, with the callbacks replaced that bear on chunks.
//!
//! There are no wrapper objects, so other connectors can stack above this one, but none below.

pub mod api;
mod barrier;
mod bind;
mod callbacks;
mod close;
mod collective;
mod connector;
mod disk;
mod exit_status;
mod files;
mod filters;
mod fork;
mod io;
mod limits;
mod losses;
mod lossy;
mod progress;
mod rules;
mod shortcut;
mod sources;
mod state;
mod store;

use std::ffi::{CStr, c_int, c_void};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::SystemTime;

use crate::host::{Host, Library, Module, Moment, Unsupported, discover};
use crate::log::warn;
use connector::Connector;
use h5jet_guest::Panic;
use h5jet_loader::launch::is_selected;

const NAME: &CStr = c"h5jet";
/// From the range for connectors that are not registered with The HDF Group.
const VALUE: c_int = 459;

/// Callbacks carry no context, so each host gets a slot and its own copy of them.
static SLOTS: [OnceLock<Connector>; callbacks::SLOTS] = [const { OnceLock::new() }; callbacks::SLOTS];

static STARTED: OnceLock<SystemTime> = OnceLock::new();

/// What an HDF5 gets from us.
#[derive(Clone, Copy)]
enum Served {
    Accelerated(&'static Connector),
    Declined { class: usize, why: &'static str },
}

/// The class for the HDF5 whose code is at `caller`. HDF5 asks again after every failed open, selected or not.
pub fn load(caller: usize) -> *const c_void {
    let class = Panic::catch(|| {
        start();
        let library = Library::containing(caller)?;
        let served = library.as_callback(|| {
            restore_plugin_path(library, Moment::Loading);
            serve(library)
        });
        Some(match served {
            Served::Accelerated(connector) => connector.class_address(),
            Served::Declined { class, .. } => class,
        })
    });
    class.ok().flatten().unwrap_or(0) as *const c_void
}

/// Registers the connector with the HDF5 that is reading `HDF5_VOL_CONNECTOR` at `caller`, and says whether it may be
/// selected. Even an HDF5 that is declined gets the FZ filter. Any other caller gets nothing, and hears nothing.
///
/// # Safety
/// The code at `caller` must be calling us.
#[allow(unsafe_code)]
pub unsafe fn register(caller: usize) -> bool {
    let register_with = |library: &'static Library| {
        let _ = h5jet_fz_filter::register(library);
        let Served::Accelerated(connector) = serve(library) else { return false };
        // SAFETY: the class was made for this HDF5.
        unsafe { library.register_connector(connector.class_address()) }.is_ok()
    };
    let inside = |library: &'static Library| library.as_callback(|| library.keeping_errors(|| register_with(library)));
    Panic::catch(|| Library::with_hdf5_code_at(caller).is_some_and(inside)).unwrap_or(false)
}

/// Makes the library at `address` call `getenv` in place of libc's, if it holds an HDF5.
///
/// # Safety
/// `getenv` must be the address of such a function, and the library must stay loaded during this call.
#[allow(unsafe_code)]
pub unsafe fn redirect(address: usize, getenv: usize) {
    // SAFETY: the caller's promise.
    let _ = Panic::catch(|| Module::containing(address).map(|module| unsafe { module.redirect_getenv(getenv) }));
}

/// Whether the code at `caller` is netCDF's. Its Zarr code loads every library on the plugin path, and drops all its
/// filters on meeting one that is not a filter.
pub fn is_zarr(caller: usize) -> bool {
    Module::containing(caller).is_some_and(|module| module.is_named("libnetcdf"))
}

/// Writes the report, ends the trace and settles the exit status. Call it once, as the process exits.
pub fn unload() {
    if let Some(&started) = STARTED.get() {
        let _ = Panic::catch(|| exit_status::enforce(connectors().any(Connector::is_stuck)));
        let _ = Panic::catch(|| {
            crate::trace::finish();
            crate::report::emit(started, fork::generation() > 0);
        });
    }
}

fn connectors() -> impl Iterator<Item = &'static Connector> {
    SLOTS.iter().filter_map(OnceLock::get)
}

fn start() {
    STARTED.get_or_init(|| {
        crate::log::start();
        if crate::report::ends_on_stderr() {
            crate::log::hold_stderr();
        }
        fork::pool();
        crate::trace::start();
        SystemTime::now()
    });
}

fn serve(library: &'static Library) -> Served {
    static SERVED: Mutex<Vec<(&Library, Served)>> = Mutex::new(Vec::new());
    let known = |all: &[(&Library, Served)]| {
        all.iter().find(|(other, _)| std::ptr::eq(*other, library)).map(|(_, served)| *served)
    };
    let lock = || SERVED.lock().unwrap_or_else(PoisonError::into_inner);
    start();
    if let Some(served) = known(&lock()) {
        return served;
    }
    // With no lock held: from outside HDF5 this can be its first call, in which it loads us.
    let (discovered, mut all) = (discover(library), lock());
    known(&all).unwrap_or_else(|| {
        let served = discovered.and_then(connect).map_or_else(decline, Served::Accelerated);
        all.push((library, served));
        served
    })
}

fn connect(host: Host) -> Result<&'static Connector, Unsupported> {
    let Some(slot) = SLOTS.iter().position(|slot| slot.get().is_none()) else {
        let message = format!("only {} copies of HDF5 in one process are accelerated", SLOTS.len());
        return Err(Unsupported::instead_of(host, message));
    };
    let [mut class, hooks] = callbacks::classes(host.native, slot);
    (class.name, class.value) = (NAME.as_ptr() as usize, VALUE);
    Ok(SLOTS[slot].get_or_init(|| Connector::new(host, slot, [class, hooks], callbacks::at_close(slot))))
}

fn decline(unsupported: Unsupported) -> Served {
    let outcome = if unsupported.runs_as_native() { ". It runs as it would without h5jet" } else { "" };
    let notice = format!("{}{outcome}.", unsupported.message);
    if is_selected() {
        warn(&notice);
    }
    crate::report::notice(&notice);
    Served::Declined { class: unsupported.class(NAME, VALUE), why: unsupported.message.leak() }
}

/// Call it only from inside that HDF5.
#[allow(unsafe_code)]
fn restore_plugin_path(library: &Library, moment: Moment) {
    if is_selected() {
        // SAFETY: HDF5 is calling us.
        let _ = Panic::catch(|| unsafe { h5jet_loader::restore_plugin_path(library, moment) });
    }
}
