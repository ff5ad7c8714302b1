//! Has the hooks answer for a virtual dataset's sources, and tells from its mappings which of their chunks are coming.
//!
//! Opening a source takes as long as decoding a small chunk. So before a call only enough sources are opened to find one
//! that has filters. The others are opened one by one once HDF5 is decoding, and only for enough work to repay that.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use h5jet_core::Direction;
use h5jet_core::codec::id;
use h5jet_core::engine::{Forecast, Help, Registration};
use h5jet_core::grid::{Axes, Axis, Dims, project, volume};
use h5jet_core::meter::Tally;
use h5jet_hdf5::{Coming, Handle, Mappings, OpenSource, Request, Slices, SourceFile, SourceMapping, SourceName};

use super::dataset::{Hooked, HostHooks};
use crate::policy::hdf5::Hookable;

/// How many sources without filters are opened before the others are taken to have none.
const MAX_UNFILTERED: usize = 4;
/// The least elements in a slice, for each of the dataset's mappings, all of which HDF5 goes through at each call.
const WORTH_SLICING: u64 = 256;
/// The least bytes to decode for which a source is opened in the middle of a call.
const WORTH_OPENING: u64 = 128 << 10;

/// What is known of one virtual dataset's sources.
#[derive(Default)]
pub struct Sources {
    has_had_call: bool,
    mappings: Option<Mappings>,
    /// The sources that have been opened. Those that the hooks can do nothing for are none.
    opened: HashMap<SourceName, Option<KnownSource>>,
    /// How many sources could not be opened, or had nothing for the hooks to do.
    fruitless: usize,
    /// The first source that was found to have filters, which the others are taken to be like.
    example: Option<Arc<Registration>>,
}

struct KnownSource {
    hooked: Hooked,
    /// Whether the source's file is open for writing, so that its chunks cannot be fetched.
    is_writable: bool,
}

/// The sources that one call reaches, in the order of their mappings.
pub struct SourceWalk {
    host: HostHooks,
    sources: Arc<Mutex<Sources>>,
    tally: Arc<Tally>,
    dataset: Handle,
    extent: Dims,
    corners: [Dims; 2],
    /// Whether the call has only one source.
    is_lone: bool,
    /// The sources still to come, each with the number of its slice.
    later: VecDeque<(u64, SourceName, SourceMapping)>,
    /// The number of the slice that HDF5 is reading. It has not opened the sources of later ones.
    pub slice: u64,
    /// The slices in which the call is best made.
    pub slices: Option<Slices>,
    /// Files that cannot be closed until HDF5 has returned.
    unclosed: Vec<SourceFile>,
}

fn elements(axes: &[Axis]) -> u64 {
    axes.iter().map(Axis::len).fold(1, u64::saturating_mul)
}

/// Whether it is plain that no two mappings share an element: among those with the same indices on the `single` axes,
/// each ends before the next begins along some axis.
fn are_apart(rank: usize, reached: &[(SourceName, SourceMapping)], single: &[usize]) -> bool {
    (0..rank).any(|along| {
        let place = |(_, SourceMapping { in_virtual, .. }): &(_, _)| {
            (single.iter().map(|axis| in_virtual.span(*axis)[0]).collect::<Dims>(), in_virtual.span(along))
        };
        let mut places: Vec<_> = reached.iter().map(place).collect();
        places.sort_unstable();
        places.array_windows().all(|[(group, [_, last]), (next_group, [next, _])]| group != next_group || last < next)
    })
}

/// How to cut a box along the axes on which each of its sources has one index, and that the sources lack. HDF5 sees past
/// such axes only if they come first. Where mappings overlap, what it fills depends on how much is read at once.
fn slices(
    extent: &Dims,
    [first, last]: &[Dims; 2],
    reached: &[(SourceName, SourceMapping)],
    source_rank: usize,
) -> Option<Slices> {
    let lengths: Dims = first.iter().zip(last).map(|(first, last)| last - first + 1).collect();
    let is_single = |axis: &usize| reached.iter().all(|(_, mapping)| mapping.in_virtual.only_index(*axis).is_some());
    let leading = (0..extent.len()).take_while(|axis| is_single(axis) || lengths[*axis] == 1).count();
    let axes: Vec<_> = (leading..extent.len().checked_sub(1)?).filter(is_single).collect();
    let is_lacked = !axes.is_empty() && source_rank + axes.len() <= extent.len();
    let single: Vec<_> = (0..extent.len()).filter(is_single).collect();
    (is_lacked && are_apart(extent.len(), reached, &single)).then(|| Slices {
        extent: extent.clone(),
        first: first.clone(),
        lengths,
        axes,
    })
}

impl Sources {
    /// Takes note of what an open source is like.
    fn learn(
        &mut self,
        host: HostHooks,
        hdf5: &dyn Hookable,
        name: &SourceName,
        open: &OpenSource,
        tally: &Arc<Tally>,
    ) {
        if self.opened.contains_key(name) {
            return;
        }
        let filters = hdf5.filters(open.dataset).unwrap_or_default();
        tally.note_source(|| name.to_string(), filters.iter().map(|filter| id::name(filter.id)));
        let hooked = if filters.is_empty() { None } else { host.hook(hdf5, open.dataset, tally.clone(), None).ok() };
        let hooked = hooked.filter(|hooked| hooked.objection().is_none());
        match &hooked {
            Some(hooked) => drop(self.example.get_or_insert_with(|| hooked.dataset.clone())),
            None => self.fruitless += 1,
        }
        self.opened.insert(name.clone(), hooked.map(|hooked| KnownSource { hooked, is_writable: open.is_writable }));
    }
}

impl SourceWalk {
    /// Finds the sources that a request reaches. Returns none unless the hooks can help with some source, and otherwise
    /// adds that source to `helped`.
    pub fn begin(
        host: HostHooks,
        hdf5: &dyn Hookable,
        shared: &Arc<Mutex<Sources>>,
        request: &Request,
        tally: &Arc<Tally>,
        helped: &mut Vec<Arc<Registration>>,
    ) -> Option<SourceWalk> {
        let (mut sources, dataset) = (shared.try_lock().ok()?, request.dataset());
        let has_rows = host.runtime.report.has_rows();
        let is_first = !std::mem::replace(&mut sources.has_had_call, true);
        let is_hopeless = sources.example.is_none() && sources.fruitless >= MAX_UNFILTERED;
        if !has_rows && (is_hopeless || is_first && !hdf5.may_be_large_and_virtual(request)) {
            return None;
        }
        let mappings = sources.mappings.get_or_insert_with(|| hdf5.mappings(dataset).unwrap_or_default());
        let (mapping_count, is_exact) = (mappings.all.len() as u64, Cell::new(true));
        let whole = || {
            is_exact.set(!mappings.is_unlimited);
            match mappings.is_unlimited {
                // Before 2.0 the mappings keep the extent that the file has, which is often empty.
                true => Some(mappings.extent.iter().map(|len| *len.max(&1)).collect()),
                false => Some(hdf5.extents(dataset).ok()?.0),
            }
        };
        let (extent, corners, is_box) = hdf5
            .corners(request.file_selection(), &whole)
            .filter(|(extent, ..)| extent.len() == mappings.extent.len())?;
        let mut reached: Vec<_> =
            mappings.all.iter().flat_map(|mapping| mapping.between([&corners[0], &corners[1]])).collect();
        for (name, mapping) in &reached {
            tally.note_source(|| name.to_string(), []);
            // Opening a source locks it, which must not happen to one that the selection steps over.
            let is_read = is_box || mapping.in_virtual.meets([&corners[0]; 2].map(|corner| &corner[..]));
            let is_decided = sources.example.is_some() || sources.fruitless >= MAX_UNFILTERED;
            if is_decided || !is_read || sources.opened.contains_key(name) {
                continue;
            }
            let Some(open) = hdf5.open_source(dataset, name) else {
                sources.fruitless += 1;
                continue;
            };
            sources.learn(host, hdf5, name, &open, tally);
            hdf5.close_source(open.into_file());
        }
        let example = sources.example.clone()?;
        let source_rank = example.plan.grid.chunk.len();
        helped.push(example);
        if !is_box || request.direction() == Direction::Write {
            reached.clear();
        }
        let is_worthwhile = |slices: &Slices| {
            let each = volume(&slices.lengths).unwrap_or(0) / slices.count();
            is_exact.get() && each / WORTH_SLICING >= mapping_count.max(16) && hdf5.may_slice(request, &slices.lengths)
        };
        let slices = slices(&extent, &corners, &reached, source_rank).filter(is_worthwhile);
        let numbered = |(name, mapping): (_, SourceMapping)| {
            let index = |axis| mapping.in_virtual.only_index(axis).unwrap_or(0);
            (slices.as_ref().map_or(0, |slices| slices.number(index)), name, mapping)
        };
        let mut later: Vec<_> = reached.into_iter().map(numbered).collect();
        later.sort_by_key(|(slice, ..)| *slice);
        let (is_lone, later) = (later.len() == 1, later.into());
        let (sources, tally) = (shared.clone(), tally.clone());
        Some(SourceWalk {
            host,
            sources,
            tally,
            dataset,
            extent,
            corners,
            is_lone,
            later,
            slice: 0,
            slices,
            unclosed: Vec::new(),
        })
    }

    /// The chunks that are coming from the next source that is worth it, or none when the slice has no more.
    pub fn next(&mut self, hdf5: &dyn Hookable, forecast: &mut Forecast) -> Option<Coming> {
        let mut sources = self.sources.try_lock().ok()?;
        let corners = [&self.corners[0][..], &self.corners[1]];
        while let Some((slice, name, mapping)) = self.later.pop_front_if(|(slice, ..)| *slice <= self.slice) {
            let likeness = match sources.opened.get(&name) {
                Some(Some(known)) if !known.is_writable => &known.hooked.dataset,
                Some(_) => continue,
                None => sources.example.as_ref()?,
            };
            let Some(in_virtual) = mapping.in_virtual.within(&self.extent) else { continue };
            let Some(wanted) = project(corners, &in_virtual, &in_virtual) else { continue };
            let bytes = elements(&wanted).saturating_mul(likeness.plan.element_bytes());
            let chunk_bytes = likeness.plan.pipeline.chunk_bytes() as u64;
            let is_worthwhile = bytes.max(chunk_bytes) >= WORTH_OPENING && !(self.is_lone && bytes <= chunk_bytes);
            if slice < self.slice || !is_worthwhile || !forecast.has_help(&likeness.plan) {
                continue;
            }
            let Some(open) = hdf5.open_source(self.dataset, &name) else { continue };
            sources.learn(self.host, hdf5, &name, &open, &self.tally);
            let known = sources.opened.get(&name).and_then(Option::as_ref).map(|known| &known.hooked.dataset);
            let coming = known.and_then(|known| {
                forecast.include(known.clone());
                let (extent, _) = hdf5.extents(open.dataset).ok()?;
                let slab: Axes = project(corners, &in_virtual, &mapping.in_source.within(&extent)?)?;
                let is_same = known.help == Help::Ahead && extent.len() == known.plan.grid.chunk.len();
                is_same.then(|| open.coming(slab, known))?
            });
            if open.is_writable {
                self.unclosed.push(open.into_file());
            } else {
                hdf5.close_source(open.into_file());
            }
            if coming.is_some() {
                return coming;
            }
        }
        None
    }

    pub fn end(self, hdf5: &dyn Hookable) {
        for file in self.unclosed {
            hdf5.close_source(file);
        }
    }
}
