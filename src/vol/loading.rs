//! How an HDF5 comes to have the connector, and what happens as the process exits.

use std::ffi::{CStr, c_int, c_void};
use std::sync::{LazyLock, Mutex, PoisonError};

use h5jet_hdf5::{Host, Unsupported, discover};
use h5jet_loader::launch::is_selected;
use h5jet_loader::{Library, Module, Moment, Version, restore_plugin_path};

use super::connector::{self, Connector, SLOTS};
use super::{boundary, class, fork, wrappers};
use crate::policy::rules::Rules;
use crate::runtime::Runtime;
use crate::runtime::stderr::warn;

const NAME: &CStr = c"h5jet";
/// The connector's number, from the range for connectors that are not registered with The HDF Group.
pub const VALUE: c_int = 459;

static RULES: LazyLock<Rules> = LazyLock::new(|| Rules::new(Runtime::global()));

/// What an HDF5 gets from us.
#[derive(Clone, Copy)]
pub enum Served {
    Accelerated(&'static Connector),
    Declined { class: usize, why: &'static str },
}

/// The class for the HDF5 whose code is at `caller`. HDF5 asks again after every failed open, selected or not.
///
/// # Safety
/// The code at `caller` must be calling us.
pub unsafe fn load(caller: usize) -> *const c_void {
    let class = boundary::run(|| {
        start();
        let library = Library::containing(caller)?;
        let served = library.as_callback(|| {
            if is_selected() {
                boundary::run_quietly(|| {
                    // SAFETY: HDF5 is calling us.
                    let _ = unsafe { restore_plugin_path(library, Moment::Loading) };
                });
            }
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
pub unsafe fn register(caller: usize) -> bool {
    let register_with = |library: &'static Library| {
        let _ = h5jet_fz_filter::register(library);
        if wrappers::is_wrapped(library) {
            return false;
        }
        let Served::Accelerated(connector) = serve(library) else { return false };
        // SAFETY: the class was made for this HDF5.
        unsafe { library.register_connector(connector.class_address()) }.is_ok()
    };
    let inside = |library: &'static Library| library.as_callback(|| library.keeping_errors(|| register_with(library)));
    boundary::run(|| Library::with_hdf5_code_at(caller).is_some_and(inside)).unwrap_or(false)
}

/// Makes the library at `address` call `getenv` in place of libc's, if it holds an HDF5. An HDF5 that is too old
/// for the connector gets wrappers too.
///
/// # Safety
/// `getenv` must be the address of such a function, and no other thread may be loading or unloading a library.
pub unsafe fn redirect(address: usize, getenv: usize) {
    boundary::run_quietly(|| {
        if let Some(module) = Module::containing(address) {
            // SAFETY: the caller's promise.
            unsafe {
                module.redirect_getenv(getenv);
                wrap_if_old(&module);
            }
        }
    });
}

/// Wraps each HDF5 1.10 and 1.12 that is loaded.
///
/// # Safety
/// As for [`wrappers::wrap`].
pub unsafe fn wrap_loaded() {
    boundary::run_quietly(|| {
        for module in &Module::all() {
            // SAFETY: the caller's promise.
            unsafe { wrap_if_old(module) };
        }
    });
}

/// Wraps the reads and writes of a module, if it is a shared HDF5 1.10 or 1.12. Returns whether it is now wrapped.
///
/// # Safety
/// As for [`wrappers::wrap`].
pub unsafe fn wrap_if_old(module: &Module) -> bool {
    // SAFETY: the caller's promise.
    let version = if module.is_named("libhdf5") { unsafe { module.hdf5_version() } } else { None };
    let Some(version) = version.map(Version).filter(|version| version.is_wrapped()) else { return false };
    let Some(library) = Library::containing(module.start()) else { return false };
    start();
    // SAFETY: the caller's promise.
    let outcome = unsafe { wrappers::wrap(library, version, Runtime::global()) };
    if let Err(why) = &outcome {
        Runtime::global().report.notice(&format!("{why}. It runs as it would without h5jet."));
    }
    outcome.is_ok()
}

/// Whether the code at `caller` is netCDF's. Its Zarr code loads every library on the plugin path, and drops all its
/// filters on meeting a library that is not a filter.
pub fn is_zarr(caller: usize) -> bool {
    boundary::run(|| Module::containing(caller).is_some_and(|module| module.is_named("libnetcdf"))) == Ok(true)
}

/// Writes the report, ends the trace and decides the exit status. Call this once, as the process exits.
pub fn unload() {
    if let Some(runtime) = Runtime::started() {
        boundary::run_quietly(|| runtime.damaged_files.enforce(connector::all().any(Connector::is_stuck)));
        boundary::run_quietly(|| runtime.finish());
    }
}

/// Readies the process for the connector, the first time.
pub fn start() {
    Runtime::global().start(fork::watch);
}

/// Decides, the first time, what an HDF5 gets from us.
pub fn serve(library: &'static Library) -> Served {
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
    let discovered = discover(library);
    let mut all = lock();
    if let Some(served) = known(&all) {
        return served;
    }
    let served = match discovered.and_then(connect) {
        Ok(connector) => Served::Accelerated(connector),
        Err(unsupported) => decline(unsupported),
    };
    all.push((library, served));
    served
}

fn connect(host: Host) -> Result<&'static Connector, Unsupported> {
    let Some(slot) = SLOTS.iter().position(|slot| slot.get().is_none()) else {
        let message = format!("only {} copies of HDF5 in one process are accelerated", SLOTS.len());
        return Err(Unsupported::instead_of(host, message));
    };
    let native = host.native.expect("an HDF5 with connectors has a native one");
    let [mut class, hooks] = class::classes(native, slot);
    class.name = NAME.as_ptr() as usize;
    class.value = VALUE;
    Ok(SLOTS[slot].get_or_init(|| Connector::new(host, &RULES, slot, [native, class, hooks], class::at_close(slot))))
}

fn decline(unsupported: Unsupported) -> Served {
    let outcome = if unsupported.runs_as_native() { ". It runs as it would without h5jet" } else { "" };
    let notice = format!("{}{outcome}.", unsupported.message);
    if is_selected() {
        warn(&notice);
    }
    Runtime::global().report.notice(&notice);
    Served::Declined { class: unsupported.class(NAME, VALUE), why: unsupported.message.leak() }
}
