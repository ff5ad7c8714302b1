//! A dataset's filters, bound once and run on each chunk.

use std::ops::Range;

use super::{Context, Error, Filter, Loss, Method, PART, Stage};
use crate::memory::Buffer;
use crate::meter::Activity;
use crate::pool::Team;

/// The size of the largest chunk that we filter. Larger chunks are left to HDF5. LZ4 and Zstandard's reference filters
/// stop at twice this.
pub const MAX_CHUNK_BYTES: usize = 1 << 30;

/// The size of a raw chunk of this shape, or none if the size is over [`MAX_CHUNK_BYTES`].
pub fn chunk_bytes(shape: &[u64], element_bytes: usize) -> Option<usize> {
    let bytes = shape.iter().try_fold(element_bytes, |bytes, len| bytes.checked_mul(*len as usize));
    bytes.filter(|bytes| *bytes <= MAX_CHUNK_BYTES)
}

/// A chunk, somewhere between raw and stored.
pub struct Chunk {
    pub bytes: Buffer,
    /// A bit for each stage that has not been applied.
    pub mask: u32,
    /// The stage to try next.
    next: usize,
}

impl Chunk {
    pub fn raw(bytes: Buffer) -> Chunk {
        Chunk { bytes, mask: u32::MAX, next: 0 }
    }

    /// A raw chunk that is to skip the first stage.
    pub fn past_first(bytes: Buffer) -> Chunk {
        Chunk { next: 1, ..Chunk::raw(bytes) }
    }

    pub fn stored(bytes: Buffer, mask: u32) -> Chunk {
        Chunk { bytes, mask, next: usize::MAX }
    }

    pub fn is_finished(&self) -> bool {
        self.next == usize::MAX
    }

    pub fn compact(self) -> Chunk {
        Chunk { bytes: self.bytes.compact(), ..self }
    }
}

/// A dataset's filters, in order. Stages pass a chunk back and forth between two buffers of [`Pipeline::capacity`].
#[derive(Debug)]
pub struct Pipeline {
    stages: Vec<Stage>,
    chunk_bytes: usize,
    capacity: usize,
    /// The positions from the first compressing stage to the last. They are kept, since every call asks for them.
    costly: Range<usize>,
    /// What a rule has us do before the first stage, or around it.
    loss: Option<Loss>,
}

impl Pipeline {
    pub fn new(mut stages: Vec<Stage>, chunk_bytes: usize) -> Pipeline {
        assert!((1..=32).contains(&stages.len()));
        for i in 1..stages.len() {
            if let Filter::Shuffle { element } = stages[i - 1].filter
                && let Filter::Deflate { planes, .. } = &mut stages[i].filter
            {
                *planes = element;
            }
        }
        let filters = || stages.iter().map(|stage| &stage.filter);
        // A stage that is skipped passes on what it was given. Past any size that we accept, the sum need not be right.
        let mut capacity = filters().fold(chunk_bytes, |len, filter| filter.bound(len).clamp(len, 1 << 40));
        if filters().filter(|filter| filter.compresses()).count() > 1 {
            // We must hold what another encoder made between two compressors, and it may have grown more than ours.
            capacity += capacity / 4 + 1024;
        }
        let costly = match (filters().position(Filter::compresses), filters().rposition(Filter::compresses)) {
            (Some(first), Some(last)) => first..last + 1,
            _ => 0..0,
        };
        Pipeline { stages, chunk_bytes, capacity, costly, loss: None }
    }

    /// The pipeline that also does what a lossy rule asks.
    pub fn with_loss(self, loss: Option<Loss>) -> Pipeline {
        Pipeline { loss: loss.filter(|loss| !matches!(loss.method, Method::Fz(_))), ..self }
    }

    /// Whether the first stage is [checked](Method::Checked). A chunk that holds values which have been through that
    /// stage must skip it, or errors would add up.
    pub fn is_checked(&self) -> bool {
        matches!(self.loss, Some(Loss { method: Method::Checked(_), .. }))
    }

    pub fn chunk_bytes(&self) -> usize {
        self.chunk_bytes
    }

    /// The bytes that a buffer needs, to hold a chunk at any stage.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn stages(&self) -> &[Stage] {
        &self.stages
    }

    /// The position of the first stage that compresses.
    pub fn compressor(&self) -> Option<usize> {
        self.costly().next()
    }

    /// The positions from the first stage that compresses to the last.
    pub fn costly(&self) -> Range<usize> {
        self.costly.clone()
    }

    /// Whether a chunk can be stored much more quickly than it should be, and lose nothing.
    pub fn can_store_uncompressed(&self) -> bool {
        let mut compressors = self.stages.iter().filter(|stage| stage.filter.compresses());
        compressors.next().is_some_and(|only| only.cheapest().is_some()) && compressors.next().is_none()
    }

    fn any(&self, test: impl Fn(&Filter) -> bool) -> bool {
        self.stages.iter().any(|stage| test(&stage.filter))
    }

    /// Whether any filter may verify a checksum. HDF5 tells every filter when checksums are switched off, and other
    /// people's may care.
    pub fn may_verify(&self) -> bool {
        self.any(|filter| matches!(filter, Filter::Fletcher32 | Filter::Foreign(_)))
    }

    /// Whether someone else's function decodes the chunks. Some such functions crash or hang on a damaged chunk.
    pub fn has_foreign(&self) -> bool {
        self.any(|filter| matches!(filter, Filter::Foreign(_)))
    }

    /// Whether the pipeline loses nothing, and a compressor of ours may give other bytes than the program's HDF5 would.
    pub fn has_own_compressor(&self) -> bool {
        let is_borrowed = self.any(|filter| matches!(filter, Filter::Foreign(_) | Filter::HostDeflate(_)));
        self.compressor().is_some() && !is_borrowed && !self.is_lossy()
    }

    /// Whether two stored chunks can be seen to hold different values, by the checksum at the end of a zlib stream.
    pub fn checksums_differ(&self, a: &Chunk, b: &Chunk) -> bool {
        let ends_in_deflate = matches!(self.stages.last(), Some(Stage { filter: Filter::Deflate { .. }, .. }));
        ends_in_deflate && a.mask | b.mask == 0 && a.bytes.last_chunk::<4>() != b.bytes.last_chunk()
    }

    /// The bytes that the filters allocate by themselves for one chunk.
    pub fn scratch(&self) -> usize {
        let chunks = |stage: &Stage| match &stage.filter {
            // The filter's input and its output.
            Filter::Foreign(_) | Filter::HostDeflate(_) => 2,
            // A copy with its marks seen to, and a Zstandard frame.
            Filter::Fz(_) => 2,
            Filter::Zfp(_) => 1,
            _ => 0,
        };
        (self.stages.iter().map(chunks).max().unwrap_or(0) + usize::from(self.is_checked())) * self.capacity
    }

    /// Whether our own encoder deflates the chunks.
    pub fn deflates(&self) -> bool {
        self.any(|filter| matches!(filter, Filter::Deflate { .. }))
    }

    /// Whether a chunk may come back with other values.
    pub fn is_lossy(&self) -> bool {
        self.loss.is_some() || self.any(|filter| !filter.is_lossless())
    }

    /// Whether a chunk that has been decoded may lose more when it is encoded again. FZ does not, and a checked stage is
    /// skipped then.
    pub fn loses_each_pass(&self) -> bool {
        let safe = usize::from(self.is_checked() || matches!(self.stages[0].filter, Filter::Fz(_)));
        self.stages[safe..].iter().any(|stage| !stage.filter.is_lossless())
    }

    pub fn has_fz(&self) -> bool {
        self.any(|filter| matches!(filter, Filter::Fz(_)))
    }

    /// Whether a chunk may be stored with a mask.
    pub fn may_skip(&self) -> bool {
        self.is_checked() || self.stages.iter().any(Stage::may_skip)
    }

    /// Whether the first stage takes about as long as a copy, and so can take the place of the copy.
    pub fn starts_cheaply(&self) -> bool {
        !self.stages[0].filter.compresses()
    }

    /// Whether the whole pipeline takes not much longer than a copy into fresh memory.
    pub fn is_quick(&self) -> bool {
        !self.any(|filter| !filter.is_quick())
    }

    /// Whether a chunk is so large that even copying or shuffling it is shared out.
    pub fn is_split(&self) -> bool {
        self.chunk_bytes >= 2 * PART
    }

    /// Copies a chunk.
    pub fn load(&self, team: Team, raw: &[u8], mut into: Buffer) -> Chunk {
        into.set_len(raw.len());
        team.map(into.chunks_mut(2 * PART).zip(raw.chunks(2 * PART)), |(to, from)| to.copy_from_slice(from));
        Chunk::raw(into)
    }

    /// Runs only the first stage. If that fails, the chunk is copied as it is, and [`Pipeline::encode`] meets the
    /// failure. A chunk that a rule makes lossy is only copied too.
    pub fn begin(&self, context: Context, raw: &[u8], mut into: Buffer) -> Chunk {
        if self.loss.is_some() {
            return self.load(context.team, raw, into);
        }
        let _span = context.team.tracer().span(Activity::Filter);
        match self.stages[0].apply(context, raw, &mut into) {
            Ok(true) => Chunk { bytes: into, mask: !1, next: 1 },
            Ok(false) => Chunk::past_first(self.load(context.team, raw, into).bytes),
            Err(_) => self.load(context.team, raw, into),
        }
    }

    /// Runs the remaining stages. After an error the chunk is unfinished but whole, and can be tried again.
    pub fn encode(&self, context: Context, chunk: &mut Chunk, mut spare: Buffer) -> Result<(), Error> {
        let _span = context.team.tracer().span(Activity::Filter);
        while let Some(stage) = self.stages.get(chunk.next) {
            let is_applied = match self.loss.as_ref().filter(|_| chunk.next == 0) {
                Some(loss) => loss.apply(context, stage, &mut chunk.bytes, &mut spare)?,
                None => stage.apply(context, &chunk.bytes, &mut spare)?,
            };
            if is_applied {
                std::mem::swap(&mut chunk.bytes, &mut spare);
                chunk.mask &= !(1 << chunk.next);
            }
            chunk.next += 1;
        }
        chunk.mask &= u32::MAX >> (32 - self.stages.len());
        chunk.next = usize::MAX;
        Ok(())
    }

    /// Undoes the stages that were applied.
    pub fn decode(&self, context: Context, chunk: Chunk, spare: Buffer) -> Result<Buffer, Error> {
        let _span = context.team.tracer().span(Activity::Unfilter);
        let raw = undo(context, self.applied(chunk.mask), chunk.bytes, spare);
        self.leave_foreign_errors_to_hdf5(raw.and_then(|raw| self.check(raw.len()).map(|()| raw)))
    }

    /// Decodes as [`Pipeline::decode`] does, but the last step writes straight to `raw`.
    pub fn decode_into(
        &self,
        context: Context,
        Chunk { bytes, mask, .. }: Chunk,
        spare: Buffer,
        raw: &mut [u8],
    ) -> Result<(), Error> {
        let _span = context.team.tracer().span(Activity::Unfilter);
        let mut applied = self.applied(mask);
        self.leave_foreign_errors_to_hdf5(match applied.next() {
            Some(first) => undo(context, applied, bytes, spare)
                .and_then(|last| self.check(first.decode_into(context, &last, raw)?)),
            None => {
                let checked = self.check(bytes.len());
                if checked.is_ok() {
                    raw.copy_from_slice(&bytes);
                }
                checked
            }
        })
    }

    pub fn applied(&self, mask: u32) -> impl DoubleEndedIterator<Item = &Stage> {
        self.stages.iter().enumerate().filter(move |(i, _)| mask >> i & 1 == 0).map(|(_, stage)| stage)
    }

    fn check(&self, found: usize) -> Result<(), Error> {
        if found == self.chunk_bytes { Ok(()) } else { Err(Error::Size { found, expected: self.chunk_bytes }) }
    }

    /// Turns errors that may not be the chunk's fault into [`Error::NeedsHdf5`]. Other people's filters may grow a
    /// chunk by any amount, and be careless with its length.
    fn leave_foreign_errors_to_hdf5<T>(&self, decoded: Result<T, Error>) -> Result<T, Error> {
        let foreign = || self.has_foreign();
        let unvetted = || self.any(|filter| matches!(filter, Filter::Foreign(foreign) if !foreign.is_vetted));
        decoded.map_err(|error| match error {
            // FCIDECOMP hands back a damaged chunk as it is, and HDF5 2.0 would read past the end of that.
            Error::Size { found, expected } if foreign() && (found > expected || unvetted()) => Error::NeedsHdf5,
            Error::Decode(..) if self.stages.len() > 1 && foreign() => Error::NeedsHdf5,
            error => error,
        })
    }
}

fn undo<'a>(
    context: Context,
    stages: impl DoubleEndedIterator<Item = &'a Stage>,
    mut data: Buffer,
    mut spare: Buffer,
) -> Result<Buffer, Error> {
    for stage in stages.rev() {
        stage.decode(context, &data, &mut spare)?;
        std::mem::swap(&mut data, &mut spare);
    }
    Ok(data)
}
