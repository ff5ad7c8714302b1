//! Chooses how each of a dataset's filters runs: our version, its own function on the workers, or not by us at all.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use crate::codec::FilterSpec;
use crate::codec::foreign::Foreign;
use crate::codec::fz::DatasetMarks;
use crate::codec::{Filter, Pipeline, Stage, id};
use crate::config::{Deflate, Settings};
use crate::host::{Call, Registered};
use crate::report::Reason;

/// Filters that we have ourselves, each with words that the name of any true one has one of. Nothing stops a program
/// from registering something else under their ids.
const OURS: [(u32, &[&str]); 7] = [
    (id::LZF, &["lzf"]),
    (id::BLOSC, &["blosc"]),
    (id::LZ4, &["lz4"]),
    (id::BITSHUFFLE, &["bitshuffle"]),
    (id::ZFP, &["zfp"]),
    (id::ZSTD, &["zstd", "zstandard"]),
    (id::FZ, &["h5jet"]),
];

/// Filters whose source we have read: they keep nothing between calls, and call HDF5 only for memory and errors. Each
/// has a word from its name, and whether it is lossless.
const VETTED: [(u32, &str, bool); 7] = [
    (id::SZIP, "szip", true),
    // It drops only bits that are no part of a value.
    (id::NBIT, "nbit", true),
    (id::SCALEOFFSET, "scaleoffset", false),
    (id::BZIP2, "bzip2", true),
    (id::FCIDECOMP, "jpeg-ls", false),
    (id::SZ3, "sz3", false),
    (id::SPERR, "sperr", false),
];

/// These keep their settings in globals, or ask HDF5 to swap bytes.
const KNOWN_UNSAFE: [u32; 4] = [id::BLOSC, id::ZFP, id::SZ, id::BLOSC2];

/// Ids below this are HDF5's own, and a program cannot register them.
const RESERVED: u32 = 256;

/// What a plan rests on, which the program can change.
pub struct Filters {
    ids: Vec<u32>,
    /// For those that run through their own function: its id and address, and whether it has strayed.
    borrowed: Vec<(u32, usize, &'static AtomicBool)>,
}

impl Filters {
    pub fn bind(
        call: &Call,
        listed: &[FilterSpec],
        chunk_bytes: usize,
        marks_in_force: Option<&Arc<DatasetMarks>>,
    ) -> Result<(Filters, Pipeline), Reason> {
        let ids: Vec<_> = listed.iter().map(|filter| filter.id).collect();
        // We could often manage without, but the program must behave as it would on stock HDF5.
        if !ids.iter().all(|id| call.has_filter(*id)) {
            return Err(Reason::MissingFilter);
        }
        if ids.len() > u32::BITS as usize {
            return Err(Reason::SerialFilter);
        }
        let exact = Settings::get().deflate == Deflate::Exact && ids.contains(&id::DEFLATE);
        let (mut filters, mut stages) = (Filters { ids, borrowed: Vec::new() }, Vec::<Stage>::new());
        for listed in listed {
            if !listed.has_all_parameters() {
                return Err(Reason::SerialFilter);
            }
            let input = stages.iter().all(|stage| stage.filter.permutes()).then_some(chunk_bytes);
            let mut ours = Filter::new(listed.id, &listed.parameters, input);
            if let Some(Filter::Fz(fz)) = &mut ours {
                fz.marks_in_force.extend(marks_in_force.cloned());
            }
            let registered = || call.registered_filter(listed.id);
            let filter = match ours {
                Some(Filter::Deflate { .. }) if exact => {
                    Filter::HostDeflate(filters.borrow(call, listed, registered(), chunk_bytes)?)
                }
                Some(ours)
                    if !(exact && ours.compresses() && listed.id != id::FZ)
                        && (listed.id < RESERVED || is_true(listed.id, registered())) =>
                {
                    ours
                }
                _ => Filter::Foreign(filters.borrow(call, listed, registered(), chunk_bytes)?),
            };
            stages.push(Stage { filter, spec: listed.clone() });
        }
        Ok((filters, Pipeline::new(stages, chunk_bytes)))
    }

    #[allow(unsafe_code)]
    fn borrow(
        &mut self,
        call: &Call,
        listed: &FilterSpec,
        found: Option<Registered>,
        bytes: usize,
    ) -> Result<Foreign, Reason> {
        let (id, found) = (listed.id, found.ok_or(Reason::SerialFilter)?);
        let vetted = VETTED.iter().find(|(known, word, _)| *known == id && found.name.contains(word));
        let trusted = id == id::DEFLATE || vetted.is_some() || found.declares_safety;
        if !trusted && !Settings::get().parallel_filters.contains(&id) {
            return Err(if KNOWN_UNSAFE.contains(&id) { Reason::SerialFilter } else { Reason::UnknownFilter });
        }
        let address = found.function as usize;
        // With a level that we accept, HDF5's deflate can only fail for want of memory, so it can do without.
        if !call.patch_imports(address, id < RESERVED) && id != id::DEFLATE {
            return Err(Reason::SerialFilter);
        }
        let ((calls_hdf5, is_new), lossless) = (record_of(address), vetted.is_some_and(|(.., lossless)| *lossless));
        // SAFETY: it is fenced and pinned, and we, its authors or the user have vouched for it.
        let mut foreign =
            unsafe { Foreign::new(id, lossless, found.function, (listed.flags, &listed.parameters), calls_hdf5) };
        foreign.is_vetted = vetted.is_some();
        if is_new && !trusted && found.encodes {
            foreign.rehearse(bytes);
        }
        self.borrowed.push((id, address, calls_hdf5));
        if calls_hdf5.load(Relaxed) { Err(Reason::SerialFilter) } else { Ok(foreign) }
    }

    /// HDF5 lets a filter be replaced at any time, and unregistered once the program has closed the datasets that use it.
    pub fn still_hold(&self, call: &Call, new_handle: bool) -> bool {
        let unchanged = |&(id, address, calls_hdf5): &(u32, usize, &AtomicBool)| {
            !calls_hdf5.load(Relaxed) && (id < RESERVED || call.filter_function(id) == Some(address))
        };
        (!new_handle || self.ids.iter().all(|id| call.has_filter(*id))) && self.borrowed.iter().all(unchanged)
    }
}

/// One that we cannot look at is taken to be what its id says.
fn is_true(id: u32, registered: Option<Registered>) -> bool {
    let Some(name) = registered.map(|found| found.name) else { return true };
    OURS.iter().any(|(known, words)| *known == id && words.iter().any(|word| name.contains(word)))
}

/// Whether the function at `address` has ever strayed, and whether we are meeting it for the first time.
fn record_of(address: usize) -> (&'static AtomicBool, bool) {
    static RECORDS: Mutex<BTreeMap<usize, &AtomicBool>> = Mutex::new(BTreeMap::new());
    let mut records = RECORDS.lock().unwrap_or_else(PoisonError::into_inner);
    let is_new = !records.contains_key(&address);
    (records.entry(address).or_insert_with(|| Box::leak(Box::default())), is_new)
}
