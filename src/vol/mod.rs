//! The connector: native's class table, with the callbacks replaced that bear on chunks.
//!
//! There are no wrapper objects, so other connectors can stack above this one, but none below.

mod barrier;
mod bind;
mod callbacks;
mod close;
mod connector;
mod fork;
mod io;
mod state;
mod store;

use std::ffi::{CStr, c_int, c_void};
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::config::Settings;
use crate::host::{Library, Unsupported, discover};
use crate::log::warn;
use crate::pool::Panic;
use connector::Connector;

const NAME: &CStr = c"h5jet";
/// From the range for connectors that are not registered with The HDF Group.
const VALUE: c_int = 459;

/// Callbacks carry no context, so each host gets a slot and its own copy of them.
static SLOTS: [OnceLock<Connector>; callbacks::SLOTS] = [const { OnceLock::new() }; callbacks::SLOTS];

/// The class for the HDF5 whose code is at `caller`. HDF5 asks again after every failed open, selected or not.
pub fn load(caller: usize) -> *const c_void {
    /// Each host's identity, and the address of its class.
    static LOADED: Mutex<Vec<(usize, usize)>> = Mutex::new(Vec::new());
    let class = Panic::catch(|| {
        let library = Library::containing(caller);
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        if loaded.is_empty() {
            Settings::get();
            fork::watch();
        }
        let known = loaded.iter().find(|(identity, _)| *identity == library.identity()).map(|(_, class)| *class);
        known.unwrap_or_else(|| {
            let class = connect(&library).unwrap_or_else(|unsupported| {
                if is_selected() {
                    warn(&unsupported.message);
                }
                unsupported.class(NAME, VALUE)
            });
            loaded.push((library.identity(), class));
            class
        })
    });
    class.unwrap_or(0) as *const c_void
}

/// Writes the report. Call it once, as the process exits.
pub fn unload() {
    if let Some(forked) = fork::is_child() {
        let _ = Panic::catch(|| crate::report::emit(forked));
    }
}

fn connect(library: &Library) -> Result<usize, Unsupported> {
    let host = discover(library)?;
    let Some(slot) = SLOTS.iter().position(|slot| slot.get().is_none()) else {
        let message = format!("only {} copies of HDF5 in one process are accelerated", SLOTS.len());
        return Err(Unsupported::instead_of(host, message));
    };
    let mut class = callbacks::replace(host.native, slot);
    (class.name, class.value) = (NAME.as_ptr() as usize, VALUE);
    let connector = SLOTS[slot].get_or_init(|| Connector::new(host, class, callbacks::at_close(slot)));
    Ok(&raw const connector.class as usize)
}

fn is_selected() -> bool {
    let selected = std::env::var("HDF5_VOL_CONNECTOR").unwrap_or_default();
    selected.split_whitespace().next().is_some_and(|name| name.as_bytes() == NAME.to_bytes())
}
