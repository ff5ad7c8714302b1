//! Chooses the pieces of a dataset that stand for all of it.
//!
//! A piece is a chunk of the shape that a rule would give, or a part of one if whole chunks would take too much of the
//! allowance. Chunks are drawn from all over the dataset. If they are compressed already, the chance of each is in
//! proportion to its stored size, so that a few full chunks among many empty ones are not missed.

use fastrand::Rng;
use h5jet::decisions::chunk_for;
use h5jet_core::grid::{Dims, unflatten, volume};
use h5jet_core::memory::zeros;

use super::hdf5::OpenDataset;
use super::socket::Socket;
use crate::advise::messages::Storage;

/// The size of the parts that `chunk_for` cuts.
const LARGEST_PART: u64 = 1 << 20;
/// The size under which a part compresses noticeably worse than its chunk.
const SMALLEST_PART: u64 = 128 << 10;
/// The fewest pieces that an allowance is spread over, if they can be large enough.
const FEWEST_PIECES: u64 = 16;
const MOST_PIECES: u64 = 4096;
/// The size of the largest chunk that is taken whole, where the allowance covers the dataset.
const LARGEST_WHOLE: u64 = 32 << 20;
/// How many chunks' sizes are looked up for each chunk that is drawn.
const LOOKUPS_PER_DRAW: u64 = 16;
/// The most places that are tried in a dataset whose chunks are mostly unwritten.
const MOST_LOOKUPS: u64 = 1 << 16;
/// The most steps through a chunk index that are spent on finding chunks by number.
const MOST_STEPS: u64 = 1 << 25;

pub struct Sample {
    /// The shape of each piece, with its padding.
    pub shape: Dims,
    pub pieces: Vec<Piece>,
    element: usize,
}

pub struct Piece {
    origin: Dims,
    /// How many of the piece's elements lie in the dataset, along each axis.
    count: Dims,
    /// How many such pieces this one stands for.
    pub weight: f64,
}

/// A chunk that has been written, and a number in proportion to which it is drawn.
struct Written {
    origin: Dims,
    size: f64,
}

impl Sample {
    /// Chooses pieces of about `allowance` bytes in all. The same dataset always gives the same pieces.
    pub fn choose(dataset: &OpenDataset, allowance: u64, socket: &Socket) -> Result<Sample, String> {
        let (layout, random) = (&dataset.layout, &mut Rng::with_seed(0));
        let chunk = layout.chunk_under_rules().map_err(|why| format!("rules leave alone a dataset {why}"))?;
        let chunk_bytes = layout.bytes_of(&chunk);
        let part_bytes = (allowance / FEWEST_PIECES).clamp(SMALLEST_PART.min(allowance).max(1), LARGEST_PART);
        let is_covered = places(&layout.extent, &chunk)?.saturating_mul(chunk_bytes) <= allowance;
        let shape = if chunk_bytes <= 2 * part_bytes || is_covered && chunk_bytes <= LARGEST_WHOLE {
            chunk.clone()
        } else {
            chunk_for(&chunk, layout.element * (LARGEST_PART / part_bytes) as usize)
        };
        let pieces = (allowance / layout.bytes_of(&shape)).clamp(1, MOST_PIECES);
        // HDF5 decodes all of a filtered chunk for any part of it.
        let draws = if layout.filters().is_empty() { pieces } else { (3 * allowance / chunk_bytes).clamp(1, pieces) };
        let chunks = draw(dataset, &chunk, draws, random, socket)?;
        let mut sample = Sample { shape, pieces: Vec::new(), element: layout.element };
        for (origin, weight) in &chunks {
            let inside = clip(&chunk, origin, &layout.extent);
            sample.add_parts(origin, &inside, *weight, pieces / chunks.len() as u64, random)?;
            let empty_parts = places(&chunk, &sample.shape)? - places(&inside, &sample.shape)?;
            sample.add_padding(weight * empty_parts as f64);
        }
        Ok(sample)
    }

    /// Adds up to `most` parts of the chunk at `origin`, of which the shape `inside` lies in the dataset.
    fn add_parts(
        &mut self,
        origin: &[u64],
        inside: &[u64],
        weight: f64,
        most: u64,
        random: &mut Rng,
    ) -> Result<(), String> {
        let first = self.pieces.len();
        for place in spread(places(inside, &self.shape)?, most, random) {
            let offset = origin_of(place, inside, &self.shape);
            let origin = origin.iter().zip(&offset).map(|(start, offset)| start + offset).collect();
            self.pieces.push(Piece { origin, count: clip(&self.shape, &offset, inside), weight });
        }
        let taken: f64 = self.pieces[first..].iter().map(Piece::elements).sum();
        for piece in &mut self.pieces[first..] {
            piece.weight *= elements(inside) / taken;
        }
        Ok(())
    }

    /// Counts parts that lie wholly outside the dataset. One piece, which comes first, stands for them all.
    fn add_padding(&mut self, weight: f64) {
        match self.pieces.first_mut() {
            Some(padding) if padding.is_padding() => padding.weight += weight,
            _ if weight > 0.0 => {
                let none = Dims::from_elem(0, self.shape.len());
                self.pieces.insert(0, Piece { origin: none.clone(), count: none, weight });
            }
            _ => {}
        }
    }

    /// The centre of the middle piece, which is a point that has been written.
    pub fn middle(&self) -> Dims {
        let Piece { origin, count, .. } = &self.pieces[self.pieces.len() / 2];
        origin.iter().zip(count).map(|(start, len)| start + len / 2).collect()
    }

    /// The raw bytes of the dataset that are in the sample.
    pub fn bytes(&self) -> u64 {
        self.pieces.iter().map(Piece::elements).sum::<f64>() as u64 * self.element as u64
    }

    /// The raw bytes of the dataset that the sample stands for.
    pub fn bytes_stood_for(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.elements() * piece.weight).sum::<f64>().round() as u64
            * self.element as u64
    }
}

impl Piece {
    fn elements(&self) -> f64 {
        elements(&self.count)
    }

    pub fn is_padding(&self) -> bool {
        self.count.contains(&0)
    }

    /// Reads the piece into an array of `shape`, which HDF5 would have padded with `fill`.
    pub fn read(&self, dataset: &OpenDataset, shape: &[u64], fill: &[u8], into: &mut [u8]) -> Result<(), String> {
        if *self.count != *shape {
            for element in into.chunks_exact_mut(fill.len()) {
                element.copy_from_slice(fill);
            }
        }
        if self.is_padding() { Ok(()) } else { dataset.read(&self.origin, &self.count, shape, into) }
    }

    pub fn read_unpadded(&self, dataset: &OpenDataset) -> Result<Vec<u8>, String> {
        let mut bytes = zeros(dataset.layout.bytes_of(&self.count) as usize).map_err(|error| error.to_string())?;
        dataset.read(&self.origin, &self.count, &self.count, &mut bytes)?;
        Ok(bytes)
    }
}

/// Draws up to `draws` chunks. Returns the origin of each, and how many chunks it stands for.
fn draw(
    dataset: &OpenDataset,
    chunk: &[u64],
    draws: u64,
    random: &mut Rng,
    socket: &Socket,
) -> Result<Vec<(Dims, f64)>, String> {
    let layout = &dataset.layout;
    let pool = find_written(dataset, chunk, draws * LOOKUPS_PER_DRAW, random, socket)?;
    if pool.is_empty() {
        return Err("none of its chunks could be found".into());
    }
    let pool_size: f64 = pool.iter().map(|chunk| chunk.size).sum();
    let stored = dataset.stored_bytes()? as f64;
    let whole_size = match &layout.storage {
        Storage::Chunked { filters, .. } if !filters.is_empty() => stored,
        Storage::Chunked { .. } => stored / layout.bytes_of(chunk) as f64 * pool_size / pool.len() as f64,
        _ => elements(&layout.extent),
    };
    if pool.len() as u64 <= draws {
        return Ok(pool.into_iter().map(|chunk| (chunk.origin, whole_size / pool_size)).collect());
    }
    let stride = pool_size / draws as f64;
    let mut points = (0..draws).map(|draw| (draw as f64 + random.f64()) * stride).peekable();
    let (mut drawn, mut end) = (Vec::new(), 0.0);
    for Written { origin, size } in pool {
        end += size;
        let hits = std::iter::from_fn(|| points.next_if(|point| *point <= end)).count();
        if hits > 0 {
            drawn.push((origin, hits as f64 * whole_size / draws as f64 / size));
        }
    }
    Ok(drawn)
}

/// Finds about `wanted` of the chunks that have been written, or all of them if there are fewer.
fn find_written(
    dataset: &OpenDataset,
    chunk: &[u64],
    wanted: u64,
    random: &mut Rng,
    socket: &Socket,
) -> Result<Vec<Written>, String> {
    let layout = &dataset.layout;
    let look_up = |origin: Dims| {
        socket.show_progress();
        let stored = if matches!(layout.storage, Storage::Contiguous) { 0 } else { dataset.chunk_size(&origin)? };
        let inside = elements(&clip(chunk, &origin, &layout.extent));
        let size = if layout.filters().is_empty() { inside } else { stored as f64 };
        Some(Written { origin, size }).filter(|_| inside > 0.0)
    };
    let (all, mut found) = (places(&layout.extent, chunk)?, Vec::new());
    for tries in [wanted, MOST_LOOKUPS.min(wanted * LOOKUPS_PER_DRAW)] {
        found =
            spread(all, tries, random).filter_map(|place| look_up(origin_of(place, &layout.extent, chunk))).collect();
        if tries >= all || found.len() as u64 * 4 >= wanted {
            return Ok(found);
        }
    }
    // Asking for chunks by number is slow, and some HDF5s give wrong origins, which the look-up then refuses.
    let count = dataset.chunk_count().unwrap_or(0);
    let numbers = spread(count, wanted.min(MOST_STEPS / count.max(1)).max(1), random);
    let numbered: Vec<_> = numbers.filter_map(|number| look_up(dataset.chunk_origin(number).ok()?)).collect();
    Ok(if numbered.len() > found.len() { numbered } else { found })
}

/// Picks up to `most` numbers below `all`, one from each of as many equal stretches. A fixed stride could fall in step
/// with the data.
fn spread(all: u64, most: u64, random: &mut Rng) -> impl Iterator<Item = u64> {
    let count = most.min(all);
    let start = move |stretch: u64| (u128::from(all) * u128::from(stretch) / u128::from(count)) as u64;
    (0..count).map(move |stretch| random.u64(start(stretch)..start(stretch + 1)))
}

/// How many blocks of one shape are needed along each axis to cover an extent.
fn counts(extent: &[u64], block: &[u64]) -> Dims {
    extent.iter().zip(block).map(|(len, block)| len.div_ceil(*block)).collect()
}

fn places(extent: &[u64], block: &[u64]) -> Result<u64, String> {
    volume(&counts(extent, block)).ok_or("it has room for more chunks than can be counted".into())
}

fn origin_of(place: u64, extent: &[u64], block: &[u64]) -> Dims {
    unflatten(place, &counts(extent, block)).iter().zip(block).map(|(index, len)| index * len).collect()
}

/// The shape of the part of a block that lies within an extent.
fn clip(block: &[u64], origin: &[u64], extent: &[u64]) -> Dims {
    (0..block.len()).map(|axis| block[axis].min(extent[axis].saturating_sub(origin[axis]))).collect()
}

fn elements(shape: &[u64]) -> f64 {
    shape.iter().map(|len| *len as f64).product()
}
