//! Makes a program's calls on the policy, as `vol` does.

use h5jet_core::Direction;
use h5jet_hdf5::{FileNumber, Handle, Request, abi};

use super::fake::{CHUNK, DEFAULT_LIST, DatasetName, Event, Fake};
use crate::policy::effect::{DatasetEffect, Effect};
use crate::policy::hdf5::Isolated;
use crate::policy::rules::Rules;
use crate::policy::transfer::{self, Step};
use crate::policy::{Failure, State, barrier, close};
use crate::runtime::Runtime;
use crate::runtime::settings::Settings;

pub const A: DatasetName = (1, 1);
pub const B: DatasetName = (1, 2);
/// A dataset in another file than [`A`] and [`B`].
pub const C: DatasetName = (2, 1);

pub struct Program {
    pub state: State,
    pub hdf5: Fake,
    files: [Handle; 2],
}

impl Program {
    /// A program that has files 1 and 2 open.
    pub fn new() -> Program {
        let runtime = Box::leak(Box::new(Runtime::new(Settings::parse([("H5JET_THREADS", "1")], 1).0)));
        runtime.meters.start_detail();
        let mut state = State::new(runtime, Box::leak(Box::new(Rules::new(runtime))));
        let hdf5 = Fake::default();
        state.session.note_open(DEFAULT_LIST, || true);
        let files = [1, 2].map(|file| hdf5.open(file, None));
        for file in files {
            state.file_opened(&hdf5, file, false, true);
        }
        Program { state, hdf5, files }
    }

    pub fn open(&self, (file, dataset): DatasetName) -> Handle {
        self.hdf5.open(file, Some(dataset))
    }

    /// Opens a dataset and writes all of chunk 0 and half of chunk 1. Both are then held.
    pub fn holding(&mut self, name: DatasetName) -> Handle {
        let dataset = self.open(name);
        assert_eq!(self.write(dataset, 0, CHUNK + CHUNK / 2), Ok(true));
        dataset
    }

    /// Writes ones. Returns whether the call was accelerated.
    pub fn write(&mut self, dataset: Handle, start: u64, len: u64) -> Result<bool, Failure> {
        self.transfer(Direction::Write, dataset, start, &mut vec![1; len as usize])
    }

    /// Returns how many of a dataset's first two chunks' elements are ones.
    pub fn count_ones(&mut self, dataset: Handle) -> Result<u64, Failure> {
        let mut values = [9; 2 * CHUNK as usize];
        assert!(self.transfer(Direction::Read, dataset, 0, &mut values)?);
        Ok(values.iter().filter(|value| **value == 1).count() as u64)
    }

    #[allow(unsafe_code)]
    fn transfer(
        &mut self,
        direction: Direction,
        dataset: Handle,
        start: u64,
        values: &mut [u8],
    ) -> Result<bool, Failure> {
        self.hdf5.selected.set((start, values.len() as u64));
        // SAFETY: the fake lends as many bytes as there are, and the request ends here.
        let mut requests = [unsafe { Request::new(direction, dataset, [0; 3], values.as_mut_ptr()) }];
        Ok(matches!(transfer::begin(&mut self.state, &self.hdf5, &mut requests)?, Step::Done))
    }

    pub fn on_file(&mut self, file: FileNumber, effect: Effect) -> Result<(), Failure> {
        barrier::prepare(&mut self.state, &self.hdf5, self.files[file as usize - 1], abi::ID_FILE, &effect)
    }

    pub fn flush(&mut self, file: FileNumber) -> Result<(), Failure> {
        self.on_file(file, Effect::Flush(abi::ID_FILE))
    }

    pub fn on_dataset(&mut self, dataset: Handle, effect: DatasetEffect) -> Result<(), Failure> {
        barrier::prepare(&mut self.state, &self.hdf5, dataset, abi::ID_DATASET, &Effect::Dataset(effect))
    }

    pub fn close(&mut self, dataset: Handle) -> Result<(), Failure> {
        self.close_at(dataset, true)
    }

    pub fn close_at(&mut self, dataset: Handle, is_top_level: bool) -> Result<(), Failure> {
        let closing = close::dataset(&mut self.state, &self.hdf5, dataset, is_top_level);
        if !closing.is_kept {
            (&self.hdf5).close(dataset).unwrap();
        }
        closing.outcome
    }

    pub fn close_file(&mut self, file: FileNumber) -> Result<(), Failure> {
        let handle = self.files[file as usize - 1];
        close::before_file_close(&mut self.state, &self.hdf5, handle)?;
        close::file_closed(&mut self.state, handle);
        Ok(())
    }

    /// Takes what has been done to the files so far.
    pub fn events(&self) -> Vec<Event> {
        self.hdf5.events()
    }
}
