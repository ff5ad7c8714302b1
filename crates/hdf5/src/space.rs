//! Dataspaces and their selections.

use super::Reason;
use super::abi::{self, Hid, MAX_RANK};
use super::boxes::SelectedBox;
use super::{Call, Failed, ok};
use h5jet_core::Direction;
use h5jet_core::grid::{Axes, Axis, Dims, Grid, MemoryLayout, RunList, Selection, volume};
use h5jet_core::meter::Tracer;

/// A selection that is valid and not empty.
struct Selected {
    id: Hid,
    extent: Dims,
    form: SelectionForm,
    /// Whether `H5Soffset_simple` has moved the selection.
    moved: bool,
}

enum SelectionForm {
    All(Axes),
    Slab(Axes),
    Irregular,
    Points,
}

/// The dataset's side of a read or write.
pub struct Target<'a> {
    pub grid: Grid,
    pub extent: &'a Dims,
    pub tracer: Tracer,
    /// The most bytes that a list of runs may take.
    pub limit: usize,
}

impl Call {
    /// A dataspace's current extent and its maximum extent.
    pub fn extents_of(&self, space: Hid) -> Result<(Dims, Dims), Failed> {
        let (mut current, mut max) = ([0; MAX_RANK], [0; MAX_RANK]);
        // SAFETY: no dataspace has more dimensions.
        let rank =
            ok(unsafe { (self.api().H5Sget_simple_extent_dims)(space, current.as_mut_ptr(), max.as_mut_ptr()) })?;
        Ok((Dims::from_slice(&current[..rank as usize]), Dims::from_slice(&max[..rank as usize])))
    }

    /// Interprets a call's two dataspaces. Whatever HDF5 would refuse is left for HDF5 to refuse.
    pub(crate) fn selections(
        &self,
        memory: Hid,
        file: Hid,
        direction: Direction,
        target: &Target,
    ) -> Result<(Selection, MemoryLayout), Reason> {
        let in_file = match file {
            abi::SPACE_ALL => {
                Selected { id: file, extent: target.extent.clone(), form: all(target.extent)?, moved: false }
            }
            abi::SPACE_IN_LIST => return Err(Reason::Selection),
            // Then the selection's offset matters, and a box does not tell it.
            _ if memory == abi::SPACE_ALL => self.examined(file, target.limit)?,
            _ => self.selected(file, target.limit)?,
        };
        let selection = self.in_file(&in_file, target)?;
        let layout = match memory {
            abi::SPACE_ALL if in_file.moved => return Err(Reason::Selection),
            abi::SPACE_ALL => self.in_memory(&in_file, direction, target)?,
            abi::SPACE_BLOCK => MemoryLayout::contiguous(selection.elements()),
            _ => self.in_memory(&self.selected(memory, target.limit)?, direction, target)?,
        };
        if layout.elements() == selection.elements() { Ok((selection, layout)) } else { Err(Reason::InvalidCall) }
    }

    /// Interprets a call's dataspace in the file alone.
    pub(crate) fn file_side(&self, file: Hid, target: &Target) -> Result<Selection, Reason> {
        match file {
            abi::SPACE_ALL => {
                let whole =
                    Selected { id: file, extent: target.extent.clone(), form: all(target.extent)?, moved: false };
                self.in_file(&whole, target)
            }
            abi::SPACE_IN_LIST => Err(Reason::Selection),
            _ => self.in_file(&self.selected(file, target.limit)?, target),
        }
    }

    /// The number of elements that are selected in `space`, or none if that id is not a dataspace.
    pub fn selected_count(&self, space: Hid) -> Option<u64> {
        // SAFETY: it accepts any id.
        unsafe { (self.api().H5Sget_select_npoints)(space) }.try_into().ok()
    }

    fn in_file(&self, space: &Selected, Target { grid, extent, limit, .. }: &Target) -> Result<Selection, Reason> {
        // A program may use a dataspace from before the extent changed.
        let within = |last: &[u64]| last.len() == extent.len() && last.iter().zip(*extent).all(|(x, len)| x < len);
        match &space.form {
            SelectionForm::All(axes) if space.extent == **extent => Ok(Selection::Slab(axes.clone())),
            SelectionForm::Slab(axes) if within(&axes.iter().map(Axis::last).collect::<Dims>()) => {
                Ok(Selection::Slab(axes.clone()))
            }
            SelectionForm::Irregular | SelectionForm::Points
                if within(&self.bounds(space.id, space.extent.len())?.1) =>
            {
                let mut listed = RunList::new(matches!(space.form, SelectionForm::Points));
                self.runs(space.id, |position, len| {
                    listed.push(grid, &space.extent, position, len, *limit);
                    listed.bytes() <= *limit
                })?;
                Ok(Selection::Runs(listed))
            }
            _ => Err(Reason::Selection),
        }
    }

    fn in_memory(&self, space: &Selected, direction: Direction, target: &Target) -> Result<MemoryLayout, Reason> {
        let mut runs = Vec::new();
        volume(&space.extent).ok_or(Reason::Selection)?;
        match &space.form {
            SelectionForm::All(axes) | SelectionForm::Slab(axes) => return Ok(MemoryLayout::slab(axes, &space.extent)),
            SelectionForm::Irregular | SelectionForm::Points => self.runs(space.id, |position, len| {
                runs.push((position, len));
                2 * size_of_val(&runs[..]) <= target.limit
            })?,
        }
        if matches!(space.form, SelectionForm::Points) && direction == Direction::Read {
            // Workers must not write to the same element.
            let mut sorted = runs.clone();
            sorted.sort_unstable();
            if sorted.windows(2).any(|pair| pair[0].0 + pair[0].1 > pair[1].0) {
                return Err(Reason::Selection);
            }
        }
        Ok(MemoryLayout::runs(runs))
    }

    /// Describes a dataspace's selection, in the quick way if it is a box.
    fn selected(&self, id: Hid, limit: usize) -> Result<Selected, Reason> {
        let boxed = self.selected_box(id, |SelectedBox { extent, first, last, is_all, .. }| {
            let mut axes = Axes::new();
            for (first, last) in first.iter().zip(last) {
                axes.push(Axis::new(*first, 1, 1, last - first + 1)?);
            }
            let form = if is_all { SelectionForm::All(axes) } else { SelectionForm::Slab(axes) };
            Some(Selected { id, extent: Dims::from_slice(extent), form, moved: false })
        });
        match boxed {
            Some(selected) => Ok(selected),
            None => self.examined(id, limit),
        }
    }

    /// Describes a dataspace's selection through HDF5's public calls.
    fn examined(&self, id: Hid, limit: usize) -> Result<Selected, Reason> {
        let api = self.api();
        // SAFETY: it accepts any id.
        let valid = unsafe { (api.H5Sselect_valid)(id) } > 0;
        // SAFETY: it accepts any id.
        let elements = unsafe { (api.H5Sget_select_npoints)(id) };
        // SAFETY: it accepts any id.
        let kind = unsafe { (api.H5Sget_select_type)(id) };
        if !valid || elements <= 0 {
            return Err(if valid && elements == 0 { Reason::EmptySelection } else { Reason::InvalidCall });
        }
        let (extent, _) = self.extents_of(id)?;
        let rank = extent.len();
        // SAFETY: it accepts any id.
        let regular = kind == abi::SELECT_HYPERSLABS && unsafe { (api.H5Sis_regular_hyperslab)(id) } > 0;
        let (form, moved) = match kind {
            abi::SELECT_ALL => (all(&extent)?, false),
            _ if rank == 0 => return Err(Reason::Selection),
            _ if regular => self.slab(id, rank, elements as u64)?,
            abi::SELECT_POINTS if elements as usize > limit / 16 => return Err(Reason::SelectionTooLarge),
            // Positions in the extent must fit in a number.
            _ if volume(&extent).is_none() || self.has_offset(id, rank)? => return Err(Reason::Selection),
            abi::SELECT_POINTS => (SelectionForm::Points, false),
            _ => (SelectionForm::Irregular, false),
        };
        Ok(Selected { id, extent, form, moved })
    }

    /// Describes a regular hyperslab, and tells whether an offset has moved it.
    fn slab(&self, id: Hid, rank: usize, elements: u64) -> Result<(SelectionForm, bool), Reason> {
        let mut fields = [[0; MAX_RANK]; 4];
        let [start, stride, count, block] = fields.each_mut().map(|field| field.as_mut_ptr());
        // SAFETY: no dataspace has more dimensions.
        ok(unsafe { (self.api().H5Sget_regular_hyperslab)(id, start, stride, count, block) })?;
        let [start, stride, count, block] = &fields;
        let (first, last) = self.bounds(id, rank)?;
        // Only the bounds include the selection's offset.
        let axis = |d: usize| Axis::new(first[d], stride[d], count[d], block[d]).filter(|axis| axis.last() == last[d]);
        let axes: Axes = (0..rank).map(axis).collect::<Option<_>>().ok_or(Reason::Selection)?;
        if volume(&axes.iter().map(Axis::len).collect::<Dims>()) != Some(elements) {
            return Err(Reason::Selection);
        }
        Ok((SelectionForm::Slab(axes), start[..rank] != first[..]))
    }

    pub(crate) fn bounds(&self, id: Hid, rank: usize) -> Result<(Dims, Dims), Failed> {
        let (mut first, mut last) = ([0; MAX_RANK], [0; MAX_RANK]);
        // SAFETY: no dataspace has more dimensions.
        ok(unsafe { (self.api().H5Sget_select_bounds)(id, first.as_mut_ptr(), last.as_mut_ptr()) })?;
        Ok((Dims::from_slice(&first[..rank]), Dims::from_slice(&last[..rank])))
    }

    /// Whether a selection has an offset. HDF5 has no getter for that, so this compares with a copy that has no offset.
    pub(crate) fn has_offset(&self, id: Hid, rank: usize) -> Result<bool, Failed> {
        // SAFETY: the id is a dataspace, with no more dimensions than the offset.
        let copy = unsafe {
            let copy = self.own((self.api().H5Scopy)(id))?;
            ok((self.api().H5Soffset_simple)(copy.id, [0; MAX_RANK].as_ptr()))?;
            copy
        };
        Ok(self.bounds(id, rank)? != self.bounds(copy.id, rank)?)
    }

    /// Visits the position and length of each run of selected elements, in order, while `visit` has room for more.
    fn runs(&self, id: Hid, mut visit: impl FnMut(u64, u64) -> bool) -> Result<(), Reason> {
        const AT_ONCE: usize = 512;
        let api = self.api();
        // SAFETY: the dataspace does not change while the iterator lives.
        let iterator = self.own(unsafe { (api.H5Ssel_iter_create)(id, 1, abi::ITERATOR_SHARES_SPACE) })?;
        let (mut positions, mut lengths, mut found, mut elements) = ([0; AT_ONCE], [0; AT_ONCE], 0, 0);
        loop {
            // SAFETY: the arrays' length is passed with them.
            ok(unsafe {
                let (positions, lengths) = (positions.as_mut_ptr(), lengths.as_mut_ptr());
                (api.H5Ssel_iter_get_seq_list)(
                    iterator.id,
                    AT_ONCE,
                    1 << 62,
                    &mut found,
                    &mut elements,
                    positions,
                    lengths,
                )
            })?;
            if found == 0 {
                return Ok(());
            }
            for (position, len) in positions.iter().zip(&lengths[..found]) {
                if !visit(*position, *len as u64) {
                    return Err(Reason::SelectionTooLarge);
                }
            }
        }
    }
}

fn all(extent: &[u64]) -> Result<SelectionForm, Reason> {
    if extent.contains(&0) {
        return Err(Reason::EmptySelection);
    }
    let axes = volume(extent).and_then(|_| extent.iter().map(|len| Axis::whole(*len)).collect());
    axes.map(SelectionForm::All).ok_or(Reason::Selection)
}
