//! The engine against a model, over a store in memory that can be made to fail.

#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use proptest::prelude::*;

use super::budget::Budget;
use super::*;
use crate::Direction;
use crate::codec::{Filter, Pipeline, Stage};
use crate::grid::{Axis, Copier, Grid, Lent, Loan, Mapping, MemoryLayout, Selection};
use crate::pool::Pool;

const SIDE: u64 = 12;
const EXTENT: [u64; 2] = [SIDE, SIDE];
const FILL: u8 = 0xee;
const IDS: [Id; 2] = [1, 2];
const ROOMY: usize = 1 << 20;

#[derive(Default)]
struct MemoryStore {
    chunks: BTreeMap<Key, Vec<u8>>,
    /// Every chunk stored, in order.
    log: Vec<Key>,
    operations: usize,
    failing: BTreeSet<usize>,
    /// As in HDF5, a chunk whose overwrite failed must be written before its dataset allows anything else.
    stranded: BTreeMap<Id, Key>,
}

impl MemoryStore {
    fn operate(&mut self, id: Id) -> Result<(), Error> {
        self.operations += 1;
        assert!(self.operations < 50_000, "a dataset can never be stored");
        if self.failing.contains(&self.operations) || self.stranded.contains_key(&id) {
            Err(Error::Failed("disk full".into()))
        } else {
            Ok(())
        }
    }
}

impl Store for MemoryStore {
    fn size(&mut self, id: Id, index: &[u64]) -> Result<Option<usize>, Error> {
        self.operate(id)?;
        Ok(self.chunks.get(&(id, index.into())).map(Vec::len))
    }

    fn read(&mut self, id: Id, index: &[u64], bytes: &mut [u8]) -> Result<u32, Error> {
        self.operate(id)?;
        bytes.copy_from_slice(&self.chunks[&(id, index.into())]);
        Ok(0)
    }

    fn write(&mut self, id: Id, index: &[u64], _: u32, bytes: &[u8]) -> Result<(), Error> {
        let key = (id, index.into());
        self.stranded.retain(|_, stranded| *stranded != key);
        if let Err(error) = self.operate(id) {
            if self.chunks.contains_key(&key) {
                self.stranded.entry(id).or_insert(key);
            }
            return Err(error);
        }
        self.log.push((id, index.into()));
        self.chunks.insert((id, index.into()), bytes.to_vec());
        Ok(())
    }

    fn is_mid_write(&mut self, id: Id) -> bool {
        self.stranded.contains_key(&id)
    }
}

/// The start and length along each dimension.
type Area = [(u64, u64); 2];
const WHOLE: Area = [(0, SIDE); 2];

/// An engine and a store, with square datasets of bytes.
struct Rig {
    engine: Engine,
    store: MemoryStore,
    plan: Arc<Plan>,
    pool: Arc<Pool>,
    holding: Holding,
}

impl Rig {
    fn new(threads: usize, memory: usize, chunk: [u64; 2], filter: Filter) -> Rig {
        let grid = Grid { chunk: chunk[..].into(), max: EXTENT[..].into() };
        let pipeline = Pipeline::new(vec![Stage::unlisted(filter, true)], grid.volume() as usize);
        let plan = Arc::new(Plan::new(
            grid,
            pipeline,
            Fill::Value(vec![FILL]),
            NativeCache::default(),
            Arc::default(),
            Default::default(),
        ));
        let pool = Pool::new(threads, Default::default());
        let mut engine = Engine::new(pool.clone(), Arc::default(), memory);
        for id in IDS {
            engine.open(id, plan.clone());
        }
        Rig { engine, store: MemoryStore::default(), plan, pool, holding: Holding::All }
    }

    fn lend(&self, area: Area, direction: Direction, buffer: &mut [u8]) -> (Loan, Lent) {
        let selection = Selection::Slab(area.map(|(start, len)| Axis::new(start, 1, 1, len).unwrap())[..].into());
        let layout = MemoryLayout::contiguous(buffer.len() as u64);
        let mapping = Mapping { grid: self.plan.grid.clone(), selection, layout, copier: Copier::Bytes(1) };
        // SAFETY: both callers drop the loan before they use the buffer.
        unsafe { Loan::new(mapping, direction, buffer.as_mut_ptr(), Default::default()) }
    }

    fn write(&mut self, id: Id, area: Area, value: u8) -> Result<(), Error> {
        let mut values = vec![value; cells(area).count()];
        let (_loan, Lent::Source(source)) = self.lend(area, Direction::Write, &mut values) else { unreachable!() };
        self.engine.retry(&mut self.store, &IDS);
        self.engine.write(&mut self.store, id, &source, self.holding)
    }

    fn read(&mut self, id: Id, area: Area) -> Result<Vec<u8>, Error> {
        let mut values = vec![0; cells(area).count()];
        let (loan, Lent::Destination(to)) = self.lend(area, Direction::Read, &mut values) else { unreachable!() };
        self.engine.read(&mut self.store, id, &to, &EXTENT)?;
        drop(loan);
        Ok(values)
    }

    fn write_back(&mut self, ids: &[Id], how: WriteBack) {
        self.engine.write_back(&mut self.store, ids, how, |_| true);
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.pool.stop();
    }
}

fn cells([rows, columns]: Area) -> impl Iterator<Item = usize> {
    (rows.0..rows.0 + rows.1)
        .flat_map(move |y| (columns.0..columns.0 + columns.1).map(move |x| (y * SIDE + x) as usize))
}

#[derive(Clone, Debug)]
enum Action {
    Write(Area),
    Read(Area),
    WriteBack(WriteBack),
    WriteBackChunk,
    Reopen,
}

fn actions() -> impl Strategy<Value = Vec<(usize, Action)>> {
    let range = || prop_oneof![Just((0, SIDE)), (0..SIDE).prop_flat_map(|start| (Just(start), 1..=SIDE - start))];
    let action = prop_oneof![
        8 => [range(), range()].prop_map(Action::Write),
        4 => [range(), range()].prop_map(Action::Read),
        2 => prop::sample::select(&[WriteBack::Queued, WriteBack::AllAndKeep, WriteBack::All][..])
            .prop_map(Action::WriteBack),
        1 => Just(Action::WriteBackChunk),
        1 => Just(Action::Reopen),
    ];
    prop::collection::vec((0..IDS.len(), action), 1..50)
}

/// Checks every read against a model in which a cell is unknown only if its last write failed. Returns how
/// many chunks had been stored after each action.
fn play(rig: &mut Rig, actions: &[(usize, Action)]) -> Vec<usize> {
    let mut model = IDS.map(|_| vec![Some(FILL); (SIDE * SIDE) as usize]);
    // What is read after reopening can only have come from the store.
    let last = (0..IDS.len()).flat_map(|which| [(which, Action::Reopen), (which, Action::Read(WHOLE))]);
    let mut stored = Vec::new();
    for (step, (which, action)) in actions.iter().cloned().chain(last).enumerate() {
        let (id, value) = (IDS[which], step as u8);
        let mut found = None;
        match action {
            Action::Write(area) => {
                let value = rig.write(id, area, value).ok().map(|()| value);
                for cell in cells(area) {
                    model[which][cell] = value;
                }
            }
            Action::Read(area) => found = rig.read(id, area).ok().map(|values| (area, values)),
            Action::WriteBack(how) => {
                rig.write_back(&[id], how);
                assert!(how == WriteBack::Queued || rig.engine.is_dirty(id) == rig.engine.stuck.contains_key(&id));
            }
            Action::WriteBackChunk => rig.engine.write_back_chunk(&mut rig.store, id, &[0, 0][..].into()),
            Action::Reopen => {
                while rig.engine.is_dirty(id) {
                    rig.write_back(&[id], WriteBack::All);
                }
                rig.engine.close(id);
                rig.engine.open(id, rig.plan.clone());
            }
        }
        assert!(rig.engine.take_losses().is_empty());
        for (cell, value) in found.into_iter().flat_map(|(area, values)| cells(area).zip(values)) {
            assert!(model[which][cell].is_none_or(|expected| expected == value), "step {step}, cell {cell}");
        }
        let Engine { partials, write_queue, budget, .. } = &rig.engine;
        let most = (budget.partial() + budget.eighth()).max(rig.plan.cost);
        assert!(partials.bytes() + write_queue.bytes() <= most || !rig.store.failing.is_empty());
        stored.push(rig.store.log.len());
    }
    assert!(!rig.store.failing.is_empty() || model.iter().flatten().all(Option::is_some));
    stored
}

fn memory() -> impl Strategy<Value = usize> {
    prop_oneof![Just(1), 1000..30_000usize, Just(ROOMY)]
}

fn holding() -> impl Strategy<Value = Holding> {
    prop::sample::select(&[Holding::All, Holding::All, Holding::Unfinished, Holding::Partial, Holding::AsHdf5][..])
}

proptest! {
    #![proptest_config(crate::testing::seeded(200))]

    #[test]
    fn reads_match_the_model_and_stores_do_not_depend_on_threads(
        actions in actions(), memory in memory(), chunk in [1..=SIDE, 2..=SIDE],
    ) {
        let [alone, pooled] = [1, 5].map(|threads| {
            let mut rig = Rig::new(threads, memory, chunk, Filter::Lz4 { block: 16 });
            (play(&mut rig, &actions), rig.store.log.clone(), rig.store.chunks.clone())
        });
        prop_assert_eq!(alone, pooled);
    }

    /// Large chunks go to the pool one by one, so how many are in flight depends on the thread count.
    #[test]
    fn stores_of_large_chunks_do_not_depend_on_threads(
        actions in actions(), memory in 1..40usize, chunk in [1..=4u64, 3..=SIDE], holding in holding(),
    ) {
        let [alone, pooled] = [1, 16].map(|threads| {
            let mut rig = Rig::new(threads, 1, chunk, Filter::Fletcher32);
            rig.engine.set_memory(memory * rig.plan.cost);
            (rig.engine.lane.batch, rig.holding) = (1, holding);
            (play(&mut rig, &actions), rig.store.log.clone())
        });
        prop_assert_eq!(alone, pooled);
    }

    #[test]
    fn a_failing_store_loses_no_write_that_succeeded(
        actions in actions(), memory in memory(), chunk in [2..=SIDE, 2..=SIDE], holding in holding(),
        failing in prop::collection::btree_set(1..600usize, 1..120),
    ) {
        let mut rig = Rig::new(3, memory, chunk, Filter::Fletcher32);
        (rig.store.failing, rig.holding) = (failing, holding);
        play(&mut rig, &actions);
    }
}

/// The last write changes a chunk that is still queued, and has to store it to make room.
#[test]
fn a_failure_of_any_one_operation_is_recovered_from() {
    let row = |first| Action::Write([(first, 1), (0, SIDE)]);
    let corner = |rows| Action::Write([(0, rows), (0, 3)]);
    let script = [Action::Write(WHOLE), Action::WriteBack(WriteBack::All), row(4), row(7), corner(3), corner(1)];
    for (chunks, failing) in (2..24).flat_map(|chunks| (16..80).map(move |failing| (chunks, failing))) {
        let mut rig = Rig::new(1, 1, [3, 3], Filter::Fletcher32);
        rig.engine.set_memory(chunks * rig.plan.cost);
        rig.store.failing = [failing].into();
        play(&mut rig, &script.clone().map(|action| (0, action)));
    }
}

#[test]
fn a_panic_in_a_filter_fails_the_call_or_is_a_loss() {
    let is_panic = |error: &Error| error.to_string().contains("a bug in a filter");
    let mut rig = Rig::new(2, 1, [4, 4], Filter::Panics);
    assert!(is_panic(&rig.write(1, WHOLE, 1).unwrap_err()));
    rig.store.chunks.insert((1, [1, 1][..].into()), vec![0; 16]);
    assert!(is_panic(&rig.read(1, WHOLE).unwrap_err()));

    let mut rig = Rig::new(2, ROOMY, [4, 4], Filter::Panics);
    rig.write(1, WHOLE, 1).unwrap();
    rig.write_back(&IDS, WriteBack::All);
    assert!(is_panic(&rig.engine.take_losses()[&1]));
}

#[test]
fn a_loop_over_more_chunks_than_fit_stores_only_the_excess_again() {
    let mut rig = Rig::new(2, ROOMY, [SIDE, 1], Filter::Fletcher32);
    // Room for ten of the twelve, all taken at first by chunks that are never written again.
    rig.engine.budget = Budget::new(rig.plan.cost * 16 + 8);
    rig.write(2, [(0, 1), (0, SIDE)], 0).unwrap();
    for row in 0..SIDE {
        for column in 0..SIDE {
            rig.write(1, [(row, 1), (column, 1)], 1).unwrap();
        }
    }
    rig.write_back(&IDS, WriteBack::All);
    let stores = rig.store.log.iter().filter(|key| key.0 == 1).count() as u64;
    assert!(stores <= SIDE + 3 * SIDE, "{stores} stores; least recently used first would make {}", SIDE * SIDE);
}

#[test]
fn a_chunk_that_is_overwritten_again_and_again_is_stored_once() {
    let mut rig = Rig::new(2, ROOMY, EXTENT, Filter::Fletcher32);
    for value in 0..100 {
        rig.write(1, WHOLE, value).unwrap();
    }
    rig.write_back(&IDS, WriteBack::All);
    assert_eq!(rig.store.log.len(), 1);
    assert!(rig.plan.tally.get(crate::meter::Count::ChunksEncoded) <= 2);
}

#[test]
fn inherited_chunks_are_read_but_stored_only_once_adopted() {
    let mut rig = Rig::new(2, ROOMY, [8, SIDE], Filter::Fletcher32);
    rig.write(1, [(0, 9), (0, SIDE)], 7).unwrap();
    rig.engine.disown();
    rig.write_back(&IDS, WriteBack::All);
    assert_eq!(rig.read(1, [(7, 3), (0, 1)]).unwrap(), [7, 7, FILL]);
    assert_eq!(rig.store.log, []);
    rig.engine.adopt(1);
    rig.write_back(&IDS, WriteBack::All);
    assert_eq!(rig.store.log.len(), 2);
}
