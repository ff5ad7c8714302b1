//! The rules in force, and what has been learnt in applying them. Every copy of HDF5 in the process shares them, as it
//! shares the FZ filter's list of marks.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};

use crate::runtime::Runtime;
use crate::runtime::settings::rules::Rule;

const MAX_COORDINATES: usize = 4096;
/// The most warnings of marks that came too late. After so many, the user knows.
const MAX_LATE_WARNINGS: u64 = 16;

pub struct Rules {
    pub runtime: &'static Runtime,
    /// The names that datasets' attributes have given as their coordinates or bounds.
    coordinates: Mutex<BTreeSet<String>>,
    has_lossy: bool,
    rounds: bool,
    has_labelled: AtomicBool,
    uses_marks: AtomicBool,
    attribute_epoch: AtomicU64,
    late_warnings: AtomicU64,
    has_warned_of_nameless: AtomicBool,
}

impl Rules {
    pub fn new(runtime: &'static Runtime) -> Rules {
        let list = runtime.settings.rules();
        let has_lossy = list.iter().any(Rule::is_lossy);
        Rules {
            has_lossy,
            rounds: list.iter().any(|rule| rule.rounding().is_some()),
            runtime,
            coordinates: Mutex::default(),
            has_labelled: false.into(),
            uses_marks: has_lossy.into(),
            attribute_epoch: 1.into(),
            late_warnings: 0.into(),
            has_warned_of_nameless: false.into(),
        }
    }

    pub fn list(&self) -> &'static [Rule] {
        self.runtime.settings.rules()
    }

    #[inline]
    pub fn has_lossy(&self) -> bool {
        self.has_lossy
    }

    /// Whether any rule has a `round` step.
    pub fn rounds(&self) -> bool {
        self.rounds
    }

    /// Whether there is a lossy rule, or any dataset's marks have been read.
    #[inline]
    pub fn uses_marks(&self) -> bool {
        self.uses_marks.load(SeqCst)
    }

    pub(super) fn note_marks_read(&self) {
        self.uses_marks.store(true, SeqCst);
    }

    /// How many attributes the program has written, counting from one.
    #[inline]
    pub fn attribute_epoch(&self) -> u64 {
        self.attribute_epoch.load(SeqCst)
    }

    pub(super) fn note_attribute_written(&self) {
        self.attribute_epoch.fetch_add(1, SeqCst);
    }

    /// Whether any creation list has been given a record, so that a new dataset may be a [copy](super::copies).
    pub fn has_labelled(&self) -> bool {
        self.has_labelled.load(SeqCst)
    }

    pub(super) fn note_label(&self) {
        self.has_labelled.store(true, SeqCst);
    }

    pub(super) fn is_listed_coordinate(&self, name: &str) -> bool {
        self.coordinates.lock().unwrap_or_else(PoisonError::into_inner).contains(name)
    }

    pub(super) fn list_coordinates<'a>(&self, names: impl Iterator<Item = &'a str>) {
        let mut listed = self.coordinates.lock().unwrap_or_else(PoisonError::into_inner);
        let room = MAX_COORDINATES.saturating_sub(listed.len());
        listed.extend(names.take(room).map(String::from));
    }

    pub fn warn_of_late_mark(&self, notice: &str) {
        if self.late_warnings.fetch_add(1, SeqCst) < MAX_LATE_WARNINGS {
            self.runtime.report.warn(notice);
        }
    }

    pub(super) fn warn_of_nameless(&self) {
        if !self.has_warned_of_nameless.swap(true, SeqCst) {
            self.runtime.report.warn(
                "a dataset was created without a name, as h5py's file[name] = values does, so only a lossless \
                 H5JET_COMPRESS rule for /* can match it",
            );
        }
    }
}
