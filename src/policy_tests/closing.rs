//! When a dataset that the program has closed really closes, and what a close says of data that is not stored.

use super::fake::CHUNK;
use super::fake::Event::{Closed, Flushed, Stored};
use super::program::{A, B, C, Program};
use crate::policy::effect::Effect;
use crate::policy::{Failure, close};

#[test]
fn a_dataset_with_held_chunks_stays_open_until_its_file_closes() {
    let mut program = Program::new();
    let a = program.holding(A);
    program.close(a).unwrap();
    program.close_file(2).unwrap();
    assert_eq!(program.events(), []);
    program.close_file(1).unwrap();
    assert_eq!(program.events(), [Stored(A, 0), Stored(A, 1), Closed(A)]);
    assert!(program.state.is_idle());
}

#[test]
fn a_reopened_dataset_finds_its_held_chunks_and_keeps_one_handle() {
    let mut program = Program::new();
    let first = program.holding(A);
    program.close(first).unwrap();
    let second = program.open(A);
    assert_eq!(program.count_ones(second), Ok(CHUNK + CHUNK / 2));
    program.close(second).unwrap();
    assert_eq!(program.events(), [Closed(A)]);
    program.flush(1).unwrap();
    assert_eq!(program.events(), [Stored(A, 0), Stored(A, 1), Closed(A)]);
}

#[test]
fn closing_one_of_two_handles_stores_nothing() {
    let mut program = Program::new();
    let (first, second) = (program.holding(A), program.open(A));
    program.count_ones(second).unwrap();
    program.close(first).unwrap();
    assert_eq!(program.events(), [Closed(A)]);
    assert_eq!(program.count_ones(second), Ok(CHUNK + CHUNK / 2));
}

#[test]
fn a_dataset_closes_on_time_where_that_could_be_seen() {
    type Cause = fn(&mut Program, h5jet_hdf5::Handle);
    let causes: [Cause; 4] = [
        |program, a| close::never_keep(&mut program.state, &program.hdf5, a),
        |program, _| program.hdf5.unlinked.set(Some(A)),
        |program, _| program.on_file(2, Effect::CloseEagerly).unwrap(),
        |program, _| program.close_file(1).unwrap(),
    ];
    for (number, cause) in causes.into_iter().enumerate() {
        let mut program = Program::new();
        let a = program.open(A);
        cause(&mut program, a);
        program.write(a, 0, 1).unwrap();
        program.close(a).unwrap();
        assert_eq!(program.events(), [Stored(A, 0), Closed(A)], "cause {number}");
    }
}

#[test]
fn a_close_inside_another_call_is_not_put_off() {
    let mut program = Program::new();
    let a = program.holding(A);
    program.close_at(a, false).unwrap();
    assert_eq!(program.events(), [Stored(A, 0), Stored(A, 1), Closed(A)]);
}

#[test]
fn the_oldest_kept_dataset_gives_way_and_sooner_if_its_chunks_are_complete() {
    for (len, most) in [(1, 128), (CHUNK, 32)] {
        let mut program = Program::new();
        for number in 0..=most {
            assert_eq!(program.events(), []);
            let dataset = program.open((1, number));
            program.write(dataset, 0, len).unwrap();
            program.close(dataset).unwrap();
        }
        assert_eq!(program.events(), [Stored((1, 0), 0), Closed((1, 0))]);
    }
}

#[test]
fn a_files_close_is_refused_for_as_long_as_its_chunks_might_yet_be_stored() {
    let mut program = Program::new();
    let a = program.holding(A);
    program.close(a).unwrap();
    program.hdf5.is_disk_full.set(true);
    for _ in 0..2 {
        assert!(matches!(program.close_file(1), Err(Failure::NotStored { .. })));
        assert_eq!(program.events(), [Flushed(1)]);
    }
    program.hdf5.is_disk_full.set(false);
    program.close_file(1).unwrap();
    assert_eq!(program.events(), [Stored(A, 0), Stored(A, 1), Closed(A)]);
}

#[test]
fn chunks_that_are_dropped_fail_their_dataset_and_the_first_close_of_its_file() {
    let mut program = Program::new();
    let a = program.holding(A);
    program.hdf5.is_disk_full.set(true);
    let is_loss = |outcome| matches!(outcome, Err(Failure::Lost { dataset, .. }) if dataset == "dataset /1 in file 1");
    assert!(is_loss(program.close_at(a, false)));
    program.hdf5.is_disk_full.set(false);
    let [again, b] = [A, B].map(|name| program.open(name));
    assert!(is_loss(program.count_ones(again).map(drop)));
    assert_eq!((program.write(b, 0, 1), program.flush(2)), (Ok(true), Ok(())));
    assert!(is_loss(program.flush(1)) && is_loss(program.close_file(1)));
    assert_eq!(program.close_file(1), Ok(()));
}

#[test]
fn dropping_the_chunks_of_a_deleted_dataset_is_no_loss() {
    let mut program = Program::new();
    let a = program.holding(A);
    program.hdf5.is_disk_full.set(true);
    program.hdf5.unlinked.set(Some(A));
    assert_eq!((program.close(a), program.close_file(1)), (Ok(()), Ok(())));
}

#[test]
fn shutting_down_stores_everything_and_holds_nothing_more() {
    let mut program = Program::new();
    let [a, c] = [A, C].map(|name| program.holding(name));
    program.close(c).unwrap();
    close::shut_down(&mut program.state, &program.hdf5);
    assert_eq!(program.events(), [Stored(A, 0), Stored(C, 0), Stored(A, 1), Stored(C, 1), Closed(C)]);
    assert_eq!(program.write(a, 0, 1), Ok(false));
}
