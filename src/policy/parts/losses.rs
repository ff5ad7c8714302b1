//! Data that is gone, though the program was told that it had been written.
//!
//! A loss is printed once, decides the exit status, and fails every later call on its dataset until the file is closed.

use std::collections::BTreeMap;
use std::path::Path;

use h5jet_hdf5::{FileNumber, Identity};

use crate::policy::Failure;
use crate::runtime::exit_status::DamagedFiles;
use crate::runtime::stderr::warn;

pub struct Losses {
    /// The first loss of each dataset. A loss that no dataset is to blame for has its file's lowest identity.
    first: BTreeMap<Identity, Failure>,
    damaged_files: &'static DamagedFiles,
}

impl Losses {
    pub fn new(damaged_files: &'static DamagedFiles) -> Losses {
        Losses { first: BTreeMap::new(), damaged_files }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first.is_empty()
    }

    /// Tells the user of a loss in the file at `path`, and remembers it.
    pub fn publish(&mut self, identity: Identity, loss: Failure, path: Option<&Path>) {
        warn(&loss);
        self.damaged_files.note_loss(path);
        self.first.entry(identity).or_insert(loss);
    }

    /// Fails later calls on a dataset, with no word to the user: its data is safe, but not within this process's reach.
    pub fn forbid(&mut self, identity: Identity, failure: Failure) {
        self.first.insert(identity, failure);
    }

    /// Fails if the dataset has lost data.
    pub fn check(&self, identity: Identity) -> Result<(), Failure> {
        match self.first.get(&identity) {
            Some(loss) => Err(loss.clone()),
            None => Ok(()),
        }
    }

    /// Fails if the file has lost data or, with no file given, if any file has.
    pub fn check_file(&self, file: Option<FileNumber>) -> Result<(), Failure> {
        let first = match file {
            Some(file) => self.first.range(Identity::within(file)).next(),
            None => self.first.first_key_value(),
        };
        match first {
            Some((_, loss)) => Err(loss.clone()),
            None => Ok(()),
        }
    }

    pub fn forget_file(&mut self, file: FileNumber) {
        self.first.retain(|identity, _| identity.file != file);
    }

    pub fn clear(&mut self) {
        self.first.clear();
    }
}
