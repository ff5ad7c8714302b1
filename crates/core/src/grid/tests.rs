//! Copies through loans, against the positions worked out one element at a time.

#![allow(unsafe_code)]

use proptest::prelude::*;

use super::*;
use crate::Direction;
use crate::meter::Tracer;

/// # Safety
/// As for [`Loan::new`].
unsafe fn lend(mapping: Mapping, direction: Direction, buffer: *mut u8) -> (Loan, Lent) {
    // SAFETY: the caller's promise.
    unsafe { Loan::new(mapping, direction, buffer, Tracer::default()) }
}

fn forged(index: &[u64], elements: u64) -> Piece {
    Piece { index: index.into(), elements, covers: true }
}

/// Eight bytes in two chunks.
fn two_chunks() -> Mapping {
    let grid = Grid { chunk: [4][..].into(), max: [u64::MAX][..].into() };
    let selection = Selection::Slab([Axis::whole(8).unwrap()][..].into());
    Mapping { grid, selection, layout: MemoryLayout::contiguous(8), copier: Copier::Bytes(1) }
}

#[test]
fn a_piece_that_the_selection_lacks_is_never_gathered() {
    let mut memory = [7; 8];
    // SAFETY: the loan ends before the memory does.
    let (_loan, Lent::Source(source)) = (unsafe { lend(two_chunks(), Direction::Write, memory.as_mut_ptr()) }) else {
        panic!()
    };
    assert_eq!(source.gather_verbatim(&forged(&[1], 4), |raw| raw.to_vec()).unwrap(), [7; 4]);
    for piece in [forged(&[2], 4), forged(&[1], 400), forged(&[1, 0], 4), forged(&[(1 << 62) + 1], 4)] {
        assert!(h5jet_guest::Panic::catch(|| source.gather(&piece, &mut [0; 4])).is_err(), "{piece:?}");
        assert!(!source.is_verbatim(&piece));
    }
}

#[test]
fn each_slot_is_given_out_once() {
    let mut memory = [0; 8];
    // SAFETY: the loan ends before the memory is used again.
    let (loan, Lent::Destination(to)) = (unsafe { lend(two_chunks(), Direction::Read, memory.as_mut_ptr()) }) else {
        panic!()
    };
    let mut slots: Vec<_> = to.slots().collect();
    assert_eq!((slots.len(), to.slots().count()), (2, 0));
    slots[1].scatter_verbatim(|place| place.fill(9)).unwrap();
    drop(loan);
    assert!(slots[0].scatter(&[1; 4]).is_err());
    assert_eq!(memory, [0, 0, 0, 0, 9, 9, 9, 9]);
}

/// A strategy for an axis's start, gap, count and block.
fn axis() -> impl Strategy<Value = (u64, u64, u64, u64)> {
    (0..5u64, prop_oneof![Just(0), 0..7u64], 1..4u64, 1..4u64)
}

/// The axes, an extent that holds them, and the positions selected.
fn slab(raw: &[(u64, u64, u64, u64)]) -> (Vec<Axis>, Dims, Vec<u64>) {
    let axes: Vec<_> = raw.iter().map(|&(at, gap, n, block)| Axis::new(at, block + gap, n, block).unwrap()).collect();
    let extent: Dims = axes.iter().zip(raw).map(|(axis, raw)| axis.last() + 1 + raw.0 % 2).collect();
    let holds = |(x, &(at, gap, n, block)): (&u64, &(u64, u64, u64, u64))| {
        (0..n).any(|i| (at + i * (block + gap)..at + i * (block + gap) + block).contains(x))
    };
    let selected = |position: &u64| unflatten(*position, &extent).iter().zip(raw).all(holds);
    let positions = (0..extent.iter().product()).filter(selected).collect();
    (axes, extent, positions)
}

proptest! {
    #![proptest_config(crate::testing::seeded(500))]

    /// The program's array is the slab with a margin, and its bytes tell each element's place in it.
    #[test]
    fn narrow_chunks_are_copied_alike_in_tiles_and_one_by_one(
        rows in 1..900u64, columns in 1..12u64, chunk in (1..700u64, 1..6u64), start in (0..9u64, 0..9u64),
        stride in 1..3u64, margin in 0..2u64, size in prop::sample::select(&[1usize, 2, 3, 4, 8, 12][..]),
    ) {
        let grid = Grid { chunk: [chunk.0, chunk.1][..].into(), max: [u64::MAX; 2][..].into() };
        let axes = [Axis::new(start.0, stride, rows, 1).unwrap(), Axis::new(start.1, 1, columns, 1).unwrap()];
        let (shape, inside) = ([rows, columns + margin], [rows, columns].map(|len| Axis::whole(len).unwrap()));
        let lend = |direction, buffer: &mut [u8]| {
            let (selection, layout) = (Selection::Slab(axes[..].into()), MemoryLayout::slab(&inside, &shape));
            let mapping = Mapping { grid: grid.clone(), selection, layout, copier: Copier::Bytes(size) };
            // SAFETY: each loan is dropped before its buffer is used again.
            unsafe { lend(mapping, direction, buffer.as_mut_ptr()) }
        };
        let is_selected = |at: usize| ((at / size) as u64 % shape[1]) < columns;
        let bytes = 0..(shape[0] * shape[1]) as usize * size;
        let mut source: Vec<u8> = bytes.map(|at| if is_selected(at) { (at % 251) as u8 + 1 } else { 0 }).collect();

        let expected = source.clone();
        let (_loan, Lent::Source(loan)) = lend(Direction::Write, &mut source) else { panic!() };
        let pieces: Vec<_> = loan.pieces().collect();
        let mut chunks = vec![vec![0; grid.volume() as usize * size]; pieces.len()];
        let mut places: Vec<_> = pieces.iter().zip(&mut chunks).map(|(p, c)| (p, &mut c[..])).collect();
        loan.gather_tiled(&mut places).unwrap();
        for (at, value) in expected.chunks(size).enumerate().filter(|(at, _)| is_selected(at * size)) {
            let point = [start.0 + at as u64 / shape[1] * stride, start.1 + at as u64 % shape[1]];
            let which = pieces.binary_search_by_key(&&grid.index_of(&point), |piece| &piece.index).unwrap();
            let place = flatten(&[point[0] % chunk.0, point[1] % chunk.1], &grid.chunk) as usize * size;
            prop_assert_eq!(&chunks[which][place..place + size], value);
        }

        for together in [1, 5] {
            let mut target = vec![0; expected.len()];
            let (loan, Lent::Destination(to)) = lend(Direction::Read, &mut target) else { panic!() };
            let mut slots: Vec<_> = to.slots().collect();
            for (slots, chunks) in slots.chunks_mut(together).zip(chunks.chunks(together)) {
                Slot::scatter_tiled(slots.iter_mut().zip(chunks.iter().map(Vec::as_slice))).unwrap();
            }
            drop(loan);
            prop_assert!(target == expected);
        }
    }

    #[test]
    fn the_nth_element_in_memory_is_the_nth_in_the_file(
        dims in prop::collection::vec((axis(), 1..7u64), 1..4),
        listed in any::<(bool, bool)>(),
        gaps in any::<[bool; 3]>(),
    ) {
        let (raw, chunk): (Vec<_>, Vec<_>) = dims.into_iter().unzip();
        let (axes, extent, in_file) = slab(&raw);
        let grid = Grid { chunk: chunk.into(), max: extent.clone() };
        // The same lengths in reverse order make a slab of another shape.
        let reversed = raw.iter().rev().zip(gaps).map(|(a, gap)| (a.0 * gap as u64, a.1 * gap as u64, a.2, a.3));
        let (memory_axes, shape, in_memory) = slab(&reversed.collect::<Vec<_>>());
        let selection = if listed.0 {
            let mut list = RunList::new(false);
            for run in in_file.chunk_by(|a, b| a + 1 == *b) {
                list.push(&grid, &extent, run[0], run.len() as u64, usize::MAX);
            }
            Selection::Runs(list)
        } else {
            Selection::Slab(axes.into())
        };
        let layout = if listed.1 {
            MemoryLayout::runs(in_memory.chunk_by(|a, b| a + 1 == *b).map(|r| (r[0], r.len() as u64)).collect())
        } else {
            MemoryLayout::slab(&memory_axes, &shape)
        };
        let memory: Vec<u8> = (1..=shape.iter().product::<u64>() as u32).flat_map(u32::to_ne_bytes).collect();
        let mapping = Mapping { grid: grid.clone(), selection, layout, copier: Copier::Bytes(4) };
        // SAFETY: `memory` outlives the loan and is only read.
        let (guard, lent) = unsafe { lend(mapping, Direction::Write, memory.as_ptr().cast_mut()) };
        let Lent::Source(loan) = lent else { panic!() };

        let mut found = Vec::new();
        for piece in loan.pieces() {
            let mut chunk = vec![0; grid.volume() as usize * 4];
            loan.gather(&piece, &mut chunk).unwrap();
            prop_assert!(!loan.is_verbatim(&piece) || loan.gather_verbatim(&piece, |raw| raw == chunk).unwrap());
            let before = found.len();
            for (at, value) in chunk.as_chunks().0.iter().enumerate().filter(|(_, value)| **value != [0; 4]) {
                let inside = unflatten(at as u64, &grid.chunk);
                let point: Dims = grid.origin(&piece.index).iter().zip(inside).map(|(a, b)| a + b).collect();
                found.push((flatten(&point, &extent), u64::from(u32::from_ne_bytes(*value)) - 1));
            }
            prop_assert!(piece.elements > 0 && piece.elements == (found.len() - before) as u64);
        }
        found.sort();
        prop_assert_eq!(found, in_file.into_iter().zip(in_memory).collect::<Vec<_>>());
        prop_assert_eq!(loan.chunk_count(), loan.pieces().count() as u64);

        let piece = loan.pieces().next().unwrap();
        drop(guard);
        prop_assert!(loan.gather(&piece, &mut vec![0; grid.volume() as usize * 4]).is_err());
    }
}
