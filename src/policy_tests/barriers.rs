//! What each kind of call stores before it is forwarded, and what it leaves held.

use h5jet_core::grid::Dims;

use super::fake::Event::{Closed, Stored};
use super::fake::{CHUNK, EXTENT};
use super::program::{A, B, C, Program};
use crate::policy::Failure;
use crate::policy::effect::{DatasetEffect, Effect};

fn point(x: u64) -> Dims {
    Dims::from_slice(&[x])
}

#[test]
fn a_flush_stores_its_own_file_and_no_other() {
    let mut program = Program::new();
    let [a, _, _] = [A, B, C].map(|name| program.holding(name));
    assert_eq!(program.events(), []);
    program.flush(1).unwrap();
    assert_eq!(program.events(), [Stored(A, 0), Stored(B, 0), Stored(A, 1), Stored(B, 1)]);
    assert_eq!(program.count_ones(a), Ok(CHUNK + CHUNK / 2));
    program.flush(1).unwrap();
    assert_eq!(program.events(), []);
}

#[test]
fn after_a_mount_a_flush_stores_every_file() {
    let mut program = Program::new();
    program.on_file(1, Effect::CloseEagerly).unwrap();
    program.holding(C);
    program.flush(1).unwrap();
    assert_eq!(program.events(), [Stored(C, 0), Stored(C, 1)]);
}

#[test]
fn asking_a_files_size_stores_only_complete_chunks() {
    let mut program = Program::new();
    let _ = [A, C].map(|name| program.holding(name));
    program.on_file(1, Effect::Measure).unwrap();
    assert_eq!(program.events(), [Stored(A, 0)]);
}

#[test]
fn a_question_about_chunks_stores_that_dataset_alone() {
    let mut program = Program::new();
    let [_, b] = [A, B].map(|name| program.holding(name));
    program.on_dataset(b, DatasetEffect::Inspect).unwrap();
    assert_eq!(program.events(), [Stored(B, 0), Stored(B, 1)]);
}

#[test]
fn direct_chunk_io_stores_that_chunk_alone() {
    for effect in [DatasetEffect::ReadChunk, DatasetEffect::WriteChunk] {
        let mut program = Program::new();
        let a = program.holding(A);
        program.on_dataset(a, effect(point(CHUNK))).unwrap();
        assert_eq!(program.events(), [Stored(A, 1)]);
    }
}

#[test]
fn growing_stores_nothing_and_shrinking_stores_only_what_survives() {
    let mut program = Program::new();
    let a = program.holding(A);
    program.on_dataset(a, DatasetEffect::Resize(point(2 * EXTENT))).unwrap();
    assert_eq!(program.events(), []);
    program.on_dataset(a, DatasetEffect::Resize(point(CHUNK))).unwrap();
    program.flush(1).unwrap();
    assert_eq!(program.events(), [Stored(A, 0)]);
}

#[test]
fn a_copy_stores_the_file_that_it_reads() {
    let mut program = Program::new();
    let _ = [A, C].map(|name| program.holding(name));
    program.on_file(1, Effect::Copy(Some(2))).unwrap();
    assert_eq!(program.events(), [Stored(C, 0), Stored(C, 1)]);
    program.on_file(2, Effect::Copy(None)).unwrap();
    assert_eq!(program.events(), [Stored(A, 0), Stored(A, 1)]);
}

#[test]
fn deleting_a_link_closes_kept_datasets_in_every_file_only_if_it_is_a_path() {
    let mut program = Program::new();
    for name in [A, C] {
        let dataset = program.holding(name);
        program.close(dataset).unwrap();
    }
    program.on_file(1, Effect::Unlink { is_path: false }).unwrap();
    assert_eq!(program.events(), [Stored(A, 0), Stored(A, 1), Closed(A)]);
    program.on_file(1, Effect::Unlink { is_path: true }).unwrap();
    assert_eq!(program.events(), [Stored(C, 0), Stored(C, 1), Closed(C)]);
}

#[test]
fn an_unknown_call_stores_its_file_and_drops_its_plans() {
    let mut program = Program::new();
    let a = program.holding(A);
    program.on_file(1, Effect::Barrier).unwrap();
    assert_eq!(program.events(), [Stored(A, 0), Stored(A, 1)]);
    assert!(program.state.engine.is_empty());
    assert_eq!(program.count_ones(a), Ok(CHUNK + CHUNK / 2));
}

#[test]
fn a_barrier_that_cannot_store_fails_until_there_is_room_and_loses_nothing() {
    let mut program = Program::new();
    let [a, c] = [A, C].map(|name| program.holding(name));
    program.hdf5.is_disk_full.set(true);
    for effect in [Effect::Flush(1), Effect::Expose, Effect::Barrier, Effect::Copy(Some(1))] {
        assert!(matches!(program.on_file(1, effect), Err(Failure::NotStored { .. })));
    }
    assert!(matches!(program.write(a, 3 * CHUNK, 1), Err(Failure::NotStored { .. })));
    assert_eq!(program.write(c, 3 * CHUNK, 1), Ok(true));
    program.hdf5.is_disk_full.set(false);
    program.on_file(1, Effect::Barrier).unwrap();
    assert_eq!(program.events(), [Stored(A, 0), Stored(A, 1)]);
    assert_eq!(program.count_ones(a), Ok(CHUNK + CHUNK / 2));
}

#[test]
fn a_forked_child_stores_its_parents_chunks_only_once_it_writes_to_their_file() {
    let mut program = Program::new();
    let [a, b] = [A, B].map(|name| program.holding(name));
    program.state.runtime.after_fork_in_child();
    program.state.notice_fork();
    assert!(matches!(program.flush(1), Err(Failure::HeldByParent { .. })));
    assert_eq!((program.count_ones(a), program.events()), (Ok(CHUNK + CHUNK / 2), vec![]));
    program.write(b, 2 * CHUNK, CHUNK).unwrap();
    program.flush(1).unwrap();
    assert_eq!(program.events(), [Stored(A, 0), Stored(A, 1), Stored(B, 0), Stored(B, 1), Stored(B, 2)]);
}
