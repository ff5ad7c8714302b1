//! What stands behind each [filter hook](super::filter_hooks). Filter functions carry no context, so each real function
//! of each host keeps a slot for good.

use std::sync::OnceLock;

use h5jet_core::engine::Hooks;

use super::Host;
use super::foreign::Function;

pub const COUNT: usize = 64;

#[derive(Clone, Copy)]
pub struct Slot {
    pub id: u32,
    pub real: Function,
    pub host: &'static Host,
    pub hooks: &'static Hooks,
}

/// Each slot, with the address of its hook.
static SLOTS: [OnceLock<(Slot, usize)>; COUNT] = [const { OnceLock::new() }; COUNT];

/// The number of the slot that is like `wanted`, which is claimed if need be. Returns none if all are taken.
pub fn claim(wanted: Slot, hooks: &[Function; COUNT]) -> Option<usize> {
    (0..COUNT).find(|number| {
        let (slot, _) = SLOTS[*number].get_or_init(|| (wanted, hooks[*number] as usize));
        slot.id == wanted.id && std::ptr::fn_addr_eq(slot.real, wanted.real) && std::ptr::eq(slot.host, wanted.host)
    })
}

pub fn get(number: usize) -> &'static Slot {
    &SLOTS[number].get().expect("a slot is filled before HDF5 has its hook").0
}

/// The address of the real function, given an address in HDF5's table of filters.
pub fn real_function(address: usize) -> usize {
    let behind = SLOTS.iter().map_while(OnceLock::get).find(|(_, hook)| *hook == address);
    behind.map_or(address, |(slot, _)| slot.real as usize)
}
