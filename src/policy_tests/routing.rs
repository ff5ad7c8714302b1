//! Which calls are forwarded, and what HDF5 is given first.

use std::time::Duration;

use h5jet_hdf5::{Handle, Reason};

use super::fake::CHUNK;
use super::fake::Event::Stored;
use super::program::{A, Program};

fn reasons(program: &Program, dataset: Handle) -> Vec<&'static str> {
    let datasets = &program.state.datasets;
    datasets[datasets.id_of(dataset).unwrap()].tally.reasons(Duration::ZERO)[0].keys().copied().collect()
}

#[test]
fn a_forwarded_write_comes_after_what_is_held() {
    let mut program = Program::new();
    let a = program.holding(A);
    program.hdf5.has_transform.set(true);
    assert_eq!(program.write(a, 0, 1), Ok(false));
    assert_eq!(
        (program.events(), reasons(&program, a)),
        (vec![Stored(A, 0), Stored(A, 1)], vec![Reason::Transform.key()])
    );
}

#[test]
fn an_empty_write_is_forwarded_and_stores_nothing() {
    let mut program = Program::new();
    let a = program.holding(A);
    assert_eq!(program.write(a, 0, 0), Ok(false));
    assert_eq!((program.events(), reasons(&program, a)), (vec![], vec![Reason::EmptySelection.key()]));
}

#[test]
fn a_write_to_a_read_only_file_is_left_for_hdf5_to_refuse() {
    let mut program = Program::new();
    program.hdf5.is_read_only.set(true);
    let a = program.open(A);
    assert_eq!((program.count_ones(a), program.write(a, 0, 1)), (Ok(0), Ok(false)));
    assert_eq!(reasons(&program, a), [Reason::ReadOnly.key()]);
}

#[test]
fn small_writes_that_alternate_with_forwarded_ones_are_left_to_hdf5_and_whole_chunks_are_not() {
    let mut program = Program::new();
    let a = program.open(A);
    let mut round = || {
        [false, true].map(|has_transform| {
            program.hdf5.has_transform.set(has_transform);
            program.write(a, 0, 1).unwrap()
        })[0]
    };
    assert_eq!((0..30).filter(|_| round()).count(), 16);
    program.hdf5.has_transform.set(false);
    assert_eq!(program.write(a, CHUNK, CHUNK), Ok(true));
    assert!(reasons(&program, a).contains(&Reason::Alternating.key()));
}
