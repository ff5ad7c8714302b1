//! A dataset's filters, bound once and run on each chunk.

use super::{Error, Filter, PART};
use crate::memory::Buffer;
use crate::pool::Team;
use crate::trace::{Activity, span};

/// Stages pass a chunk back and forth between two buffers of [`Pipeline::capacity`].
#[derive(Debug)]
pub struct Pipeline {
    filters: Vec<Filter>,
    chunk_bytes: usize,
    capacity: usize,
}

impl Pipeline {
    pub fn new(mut filters: Vec<Filter>, chunk_bytes: usize) -> Pipeline {
        assert!((1..=32).contains(&filters.len()));
        for i in 1..filters.len() {
            if let (Filter::Shuffle { element }, Filter::Deflate { planes, .. }) = (filters[i - 1], &mut filters[i]) {
                *planes = element;
            }
        }
        let mut capacity = filters.iter().fold(chunk_bytes, |len, filter| filter.bound(len));
        if filters.iter().skip_while(|filter| !filter.compresses()).skip(1).any(|filter| filter.compresses()) {
            // We must hold what another encoder made between two compressors, and it may have grown more than ours.
            capacity += capacity / 4 + 1024;
        }
        Pipeline { filters, chunk_bytes, capacity }
    }

    pub fn chunk_bytes(&self) -> usize {
        self.chunk_bytes
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn has_checksum(&self) -> bool {
        self.filters.contains(&Filter::Fletcher32)
    }

    /// Whether the first stage takes about as long as a copy, and so can stand in for one.
    pub fn starts_cheaply(&self) -> bool {
        !self.filters[0].compresses()
    }

    /// Whether a chunk is filtered in parts, as far as its filters allow.
    pub fn is_split(&self) -> bool {
        self.chunk_bytes >= 2 * PART
    }

    /// Copies a chunk.
    pub fn load(&self, team: Team, raw: &[u8], output: &mut Buffer) {
        output.set_len(raw.len());
        team.map(output.chunks_mut(2 * PART).zip(raw.chunks(2 * PART)), |(to, from)| to.copy_from_slice(from));
    }

    /// Runs only the first stage.
    pub fn begin(&self, team: Team, raw: &[u8], output: &mut Buffer) -> Result<(), Error> {
        let _span = span(Activity::Filter);
        self.filters[0].encode(team, raw, output.space()).map(|len| output.set_len(len))
    }

    /// Runs the stages after the first `done`.
    pub fn encode(&self, team: Team, done: usize, mut data: Buffer, mut spare: Buffer) -> Result<Buffer, Error> {
        let _span = span(Activity::Filter);
        for filter in &self.filters[done..] {
            filter.encode(team, &data, spare.space()).map(|len| spare.set_len(len))?;
            std::mem::swap(&mut data, &mut spare);
        }
        Ok(data)
    }

    /// Undoes the stages whose bit in `mask` is clear.
    pub fn decode(&self, mask: u32, data: Buffer, spare: Buffer) -> Result<Buffer, Error> {
        let _span = span(Activity::Unfilter);
        let raw = undo(self.applied(mask), data, spare)?;
        self.check(raw.len()).map(|()| raw)
    }

    /// Like [`Pipeline::decode`], but the last step writes straight to `raw`.
    pub fn decode_into(&self, mask: u32, data: Buffer, spare: Buffer, raw: &mut [u8]) -> Result<(), Error> {
        let (_span, mut applied) = (span(Activity::Unfilter), self.applied(mask));
        match applied.next() {
            Some(first) => self.check(first.decode(&undo(applied, data, spare)?, raw)?),
            None => self.check(data.len()).map(|()| raw.copy_from_slice(&data)),
        }
    }

    fn applied(&self, mask: u32) -> impl DoubleEndedIterator<Item = Filter> {
        self.filters.iter().enumerate().filter(move |(i, _)| mask >> i & 1 == 0).map(|(_, filter)| *filter)
    }

    fn check(&self, found: usize) -> Result<(), Error> {
        if found == self.chunk_bytes { Ok(()) } else { Err(Error::Size { found, expected: self.chunk_bytes }) }
    }
}

fn undo(
    filters: impl DoubleEndedIterator<Item = Filter>,
    mut data: Buffer,
    mut spare: Buffer,
) -> Result<Buffer, Error> {
    for filter in filters.rev() {
        filter.decode(&data, spare.space()).map(|len| spare.set_len(len))?;
        std::mem::swap(&mut data, &mut spare);
    }
    Ok(data)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;

    use super::*;
    use crate::memory::Buffers;
    use crate::pool::{Lane, Pool};

    fn filter() -> impl Strategy<Value = Filter> {
        prop_oneof![
            (0..=9u8).prop_map(|level| Filter::Deflate { level, planes: 1 }),
            (1..9usize).prop_map(|element| Filter::Shuffle { element }),
            Just(Filter::Fletcher32),
            prop_oneof![1..2000usize, Just(1 << 30)].prop_map(|block| Filter::Lz4 { block }),
            (-5..8).prop_map(|level| Filter::Zstd { level }),
        ]
    }

    fn buffers(pipeline: &Pipeline, bytes: &[u8]) -> (Buffer, Buffer) {
        let pool = Arc::new(Buffers::default());
        let [mut data, spare] = [(); 2].map(|()| pool.take(pipeline.capacity()).unwrap());
        data.copy_from(bytes);
        (data, spare)
    }

    fn encode(pipeline: &Pipeline, raw: &[u8]) -> Vec<u8> {
        let (data, spare) = buffers(pipeline, raw);
        pipeline.encode(Team::ALONE, 0, data, spare).unwrap().to_vec()
    }

    fn decode(pipeline: &Pipeline, mask: u32, stored: &[u8]) -> Result<Vec<u8>, Error> {
        let (data, spare) = buffers(pipeline, stored);
        let whole = pipeline.decode(mask, data, spare).map(|raw| raw.to_vec());
        let ((data, spare), mut raw) = (buffers(pipeline, stored), vec![0; pipeline.chunk_bytes()]);
        assert_eq!(pipeline.decode_into(mask, data, spare, &mut raw).ok().map(|()| raw), whole.clone().ok());
        whole
    }

    proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn any_order_round_trips_with_any_stages_skipped(
            filters in prop::collection::vec(filter(), 1..5),
            mask in prop_oneof![Just(0u32), 0..16u32],
            raw in prop_oneof![prop::collection::vec(any::<u8>(), 1..12_000), prop::collection::vec(0..3u8, 1..3000)],
        ) {
            let pipeline = Pipeline::new(filters, raw.len());
            let applied: Vec<_> = pipeline.applied(mask).collect();
            let stored = if applied.is_empty() { raw.clone() } else { encode(&Pipeline::new(applied, raw.len()), &raw) };
            prop_assert_eq!(decode(&pipeline, mask, &stored), Ok(raw));
        }
    }

    #[test]
    fn a_chunk_in_parts_has_the_same_bytes_on_any_team() {
        let raw: Vec<u8> = (0..3 * PART as u64 + 777).map(|i| ((i * i) >> 21) as u8).collect();
        let (lane, deflate) = (Lane::new(Pool::new(4)), Filter::Deflate { level: 4, planes: 1 });
        for (element, last) in [(4, deflate), (3, Filter::Lz4 { block: 1 << 30 }), (8, Filter::Lz4 { block: 7001 })] {
            let pipeline = Pipeline::new(vec![Filter::Shuffle { element }, last], raw.len());
            let ((data, spare), alone) = (buffers(&pipeline, &raw), encode(&pipeline, &raw));
            assert!(pipeline.encode(lane.team(), 0, data, spare).unwrap()[..] == alone);
            assert!(decode(&pipeline, 0, &alone).unwrap() == raw);
        }
    }

    #[test]
    fn every_cut_is_an_error_and_no_flipped_bit_is_fatal() {
        let raw: Vec<u8> = (0..400u32).map(|i| (i * i / 50) as u8).collect();
        let deflate = Filter::Deflate { level: 4, planes: 1 };
        for filter in [deflate, Filter::Fletcher32, Filter::Lz4 { block: 150 }, Filter::Zstd { level: 3 }] {
            let pipeline = Pipeline::new(vec![filter], raw.len());
            let stored = encode(&pipeline, &raw);
            for len in 0..stored.len() {
                assert!(decode(&pipeline, 0, &stored[..len]).is_err(), "{filter:?} cut at {len}");
            }
            for bit in 0..stored.len() * 8 {
                let mut flipped = stored.clone();
                flipped[bit / 8] ^= 1 << (bit % 8);
                // LZ4 and Zstandard carry no checksum, so they may return other values.
                let checked = filter == deflate || filter == Filter::Fletcher32;
                let decoded = decode(&pipeline, 0, &flipped);
                assert!(!checked || decoded.is_err() || decoded.as_ref() == Ok(&raw), "{filter:?} bit {bit}");
            }
        }
    }

    #[test]
    fn a_valid_stream_of_the_wrong_size_is_an_error() {
        let pipeline = |len| Pipeline::new(vec![Filter::Deflate { level: 1, planes: 1 }], len);
        for len in [1, 99, 101, 10_000] {
            assert!(decode(&pipeline(100), 0, &encode(&pipeline(len), &vec![0; len])).is_err());
        }
    }
}
