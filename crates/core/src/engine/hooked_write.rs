//! Answers for a collective write's filters, one stage at a time, as HDF5 calls them.

use super::Engine;
use super::forecast::{DatasetWrite, Forecast};
use crate::codec::{Filter, Stage};
use crate::memory::Buffer;
use crate::meter::Count;

/// What HDF5 asks of a filter. HDF5 does not say for which dataset or chunk.
pub struct FilterCall<'a> {
    pub id: u32,
    pub parameters: &'a [u32],
    pub decodes: bool,
    pub input: &'a [u8],
}

/// The state with which the filter hooks answer HDF5 during one collective write.
pub struct HookedWrite {
    pub forecast: Forecast,
    /// Whether chunks that were not forecast get their cheapest encoding, as they will be written again.
    pub stores_uncompressed: bool,
    /// The number of the dataset's write and the position of the stage that were last encoded for, and whether that
    /// chunk is being stored uncompressed.
    previous: Option<(usize, usize, bool)>,
    output: Option<Buffer>,
}

impl Engine {
    /// Prepares to answer the filter calls of `writes`. The forecast has not begun, and takes the room of clean chunks.
    pub fn hooked_write(&mut self, writes: Vec<DatasetWrite>) -> HookedWrite {
        self.cache.trim(0);
        let forecast = Forecast::new(writes, self.clean_room(), self.buffers.clone(), self.lane.another());
        HookedWrite { forecast, stores_uncompressed: false, previous: None, output: None }
    }
}

impl FilterCall<'_> {
    fn is_for(&self, stage: &Stage) -> bool {
        stage.spec.matches(self.id, self.parameters)
    }
}

impl HookedWrite {
    /// Returns the output for a filter call, or none if the real filter is to run.
    pub fn answer(&mut self, call: &FilterCall) -> Option<&[u8]> {
        self.output = None;
        let (mut number, position) = self.place(call)?;
        let plan = self.forecast.writes()[number].plan.clone();
        let stages = plan.pipeline.stages();
        let is_compressor = plan.pipeline.compressor() == Some(position);
        let stage = &stages[position];
        if call.decodes {
            let context = plan.context(self.forecast.lane.team());
            let output = self.output.insert(self.forecast.buffers.take(plan.capacity()).ok()?);
            if matches!(stage.filter, Filter::Foreign(_)) {
                return None;
            }
            stage.decode(context, call.input, output).ok()?;
            if position == 0 && output.len() != plan.bytes() {
                return None;
            }
            plan.tally.add(Count::FetchedBytes, if position + 1 == stages.len() { call.input.len() } else { 0 });
            plan.tally.add(Count::ChunksDecoded, (position == 0).into());
            return self.output.as_deref();
        }
        let mut is_uncompressed = position > 0 && matches!(self.previous, Some((.., true)));
        let wanted = |stage: &Stage| call.is_for(stage);
        let hit = if is_compressor { self.forecast.find(wanted, call.input, self.stores_uncompressed) } else { None };
        match hit {
            Some((write, output)) => (number, self.output) = (write, Some(output)),
            None => {
                let cheapest = if self.stores_uncompressed { stage.cheapest() } else { None };
                is_uncompressed |= cheapest.is_some();
                let output = self.output.insert(self.forecast.buffers.take(plan.capacity()).ok()?);
                // Other people's filters are no quicker for being called by us.
                if matches!(stage.filter, Filter::Foreign(_) | Filter::HostDeflate(_)) {
                    return None;
                }
                let context = plan.context(self.forecast.lane.team()).in_host();
                cheapest.as_ref().unwrap_or(stage).encode(context, call.input, output).ok()?;
            }
        }
        self.previous = Some((number, position, is_uncompressed));
        let output = self.output.as_deref()?;
        let plan = &self.forecast.writes()[number].plan;
        if position + 1 == plan.pipeline.stages().len() && !is_uncompressed {
            plan.tally.add(Count::ChunksEncoded, 1);
            plan.tally.add(Count::RawBytes, plan.bytes());
            plan.tally.add(Count::StoredBytes, output.len());
        }
        Some(output)
    }

    /// The number of the dataset's write and the position of the stage that fit a filter call. Any stage that fits
    /// gives a right answer, but deflate does better for knowing the shuffle before it.
    fn place(&self, call: &FilterCall) -> Option<(usize, usize)> {
        let writes = self.forecast.writes();
        let before = self.previous.and_then(|(write, position, _)| writes[write].plan.pipeline.stages().get(position));
        let fitting = writes.iter().enumerate().flat_map(|(number, DatasetWrite { plan, .. })| {
            let stages = plan.pipeline.stages();
            let fits = move |position: &usize| {
                let is_sized = !call.decodes && stages[..*position].iter().all(|stage| stage.filter.permutes());
                call.is_for(&stages[*position]) && (!is_sized || call.input.len() == plan.bytes())
            };
            (0..stages.len()).filter(fits).map(move |position| {
                let follows = position > 0
                    && before.is_some_and(|before| {
                        stages[position - 1].spec.matches(before.spec.id, &before.spec.parameters)
                    });
                let likelihood = if call.decodes { 0 } else { 2 * u8::from(follows) + u8::from(position == 0) };
                ((likelihood, plan.capacity()), (number, position))
            })
        });
        fitting.max_by_key(|(merit, _)| *merit).map(|(_, place)| place)
    }
}
