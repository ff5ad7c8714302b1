//! One dataset's part of the program's read or write, and the loan of the program's buffer for it.
//!
//! Only a callback can make a [`Request`], and the callback keeps it. Whoever borrows a request can copy through the
//! buffer safely, as the size of every copy comes from HDF5's own account of the call.

use h5jet_core::Direction;
use h5jet_core::grid::{Copier, Dims, Grid, Lent, Loan, Mapping, Nest, Piece, Selection, volume};
use h5jet_core::meter::Tracer;

use super::abi::{self, Hid};
use super::{Call, Handle, Reason, Target, TypeCache};

/// The most bytes that an irregular selection's list may take, where it only tells which chunks are coming.
const MAX_LISTED: usize = 4 << 20;

/// The arguments of the program's read or write, for one dataset.
pub struct Request {
    pub(crate) dataset: Handle,
    pub(crate) direction: Direction,
    pub(crate) memory_type: Hid,
    pub(crate) memory_space: Hid,
    pub(crate) file_space: Hid,
    pub(crate) buffer: *mut u8,
    loan: Option<Loan>,
}

/// What a request selects in its dataset. It must not be used once the program's call has returned.
#[derive(Clone, Copy)]
pub struct FileSelection {
    pub dataset: Handle,
    pub direction: Direction,
    pub(crate) space: Hid,
}

impl Request {
    /// Makes a request. `ids` are the memory type, the memory space and the file space.
    ///
    /// # Safety
    /// The arguments must be those of the current callback, and the request must be dropped before that returns.
    #[inline]
    pub unsafe fn new(direction: Direction, dataset: Handle, ids: [Hid; 3], buffer: *mut u8) -> Request {
        let [memory_type, memory_space, file_space] = ids;
        Request { dataset, direction, memory_type, memory_space, file_space, buffer, loan: None }
    }

    #[inline]
    pub fn dataset(&self) -> Handle {
        self.dataset
    }

    #[inline]
    pub fn direction(&self) -> Direction {
        self.direction
    }

    #[inline]
    pub fn file_selection(&self) -> FileSelection {
        FileSelection { dataset: self.dataset, direction: self.direction, space: self.file_space }
    }

    #[inline]
    pub fn is_write(&self) -> bool {
        self.direction == Direction::Write
    }

    /// Lends the buffer until [`Request::end_loan`], or until the request is dropped.
    ///
    /// # Safety
    /// The mapping must name the elements of the buffer that the program selected, and for a read each of them once.
    pub unsafe fn lend(&mut self, mapping: Mapping, tracer: Tracer) -> Lent {
        self.end_loan();
        // SAFETY: the caller's promise. The program lends HDF5 those elements for the length of its call.
        let (loan, lent) = unsafe { Loan::new(mapping, self.direction, self.buffer, tracer) };
        self.loan = Some(loan);
        lent
    }

    /// Waits for the copies under way, and makes all later ones fail.
    #[inline]
    pub fn end_loan(&mut self) {
        self.loan = None;
    }
}

/// The buffer of a call that lies within one chunk, for copying on this thread with nothing allocated.
pub struct BoxLoan<'r> {
    request: &'r Request,
    piece: Piece,
    nest: Nest,
    chunk_elements: usize,
    /// How elements pass between the two types, once [`Call::choose_copier`] has decided.
    copier: Option<Copier>,
}

impl BoxLoan<'_> {
    #[inline]
    pub fn piece(&self) -> &Piece {
        &self.piece
    }

    /// Whether elements change their type on the way.
    #[inline]
    pub fn converts(&self) -> bool {
        matches!(self.copier, Some(Copier::Convert(_)))
    }

    /// Copies a write's elements into their chunk.
    #[inline]
    pub fn gather(&self, chunk: &mut [u8]) {
        // SAFETY: the chunk is borrowed mutably.
        unsafe { self.copy(&self.nest, Direction::Write, chunk, self.chunk_elements) }
    }

    /// Copies a read's elements from their chunk.
    #[inline]
    pub fn scatter(&self, chunk: &[u8]) {
        // SAFETY: the chunk is only read.
        unsafe { self.copy(&self.nest, Direction::Read, std::ptr::from_ref(chunk).cast_mut(), self.chunk_elements) }
    }

    /// Gives every element of a read one value.
    #[inline]
    pub fn fill(&self, element: &[u8]) {
        // SAFETY: the element is only read.
        unsafe { self.copy(&self.nest.of_one_value(), Direction::Read, std::ptr::from_ref(element).cast_mut(), 1) }
    }

    /// # Safety
    /// `chunk` must be writable for a write, and `nest` must be the loan's or lie within the first of `elements`.
    #[inline]
    unsafe fn copy(&self, nest: &Nest, direction: Direction, chunk: *mut [u8], elements: usize) {
        let copier = self.copier.as_ref().expect("the copier is chosen first");
        assert!(direction == self.request.direction && chunk.len() == elements * copier.sizes_going(direction).1);
        // SAFETY: the nest lies within the chunk, whose size has been checked, and within what the program selected.
        unsafe { nest.copy(copier, direction, self.request.buffer, chunk.cast()) }
    }
}

impl Call {
    /// Interprets a request's selections and types, and lends its buffer. Whatever HDF5 would refuse is left for HDF5
    /// to refuse.
    ///
    /// The target's extent must be the dataset's current one, since with `H5S_ALL` it gives the buffer's size. Asking
    /// HDF5 again would nearly double the time of a small read.
    pub fn lend(&self, request: &mut Request, target: Target, types: &mut TypeCache) -> Result<Lent, Reason> {
        let (selection, layout) =
            self.selections(request.memory_space, request.file_space, request.direction, &target)?;
        let copier = self.copier(request.dataset, request.memory_type, request.direction, types)?;
        if request.buffer.is_null() {
            return Err(Reason::InvalidCall);
        }
        // SAFETY: the mapping is from the request's own ids, and `selections` refuses to read into an element twice.
        Ok(unsafe { request.lend(Mapping { grid: target.grid, selection, layout, copier }, target.tracer) })
    }

    /// The elements that a request selects in a dataset with this grid.
    pub(crate) fn in_dataset(&self, selection: FileSelection, grid: &Grid) -> Result<Selection, Reason> {
        let (extent, _) = self.extents(selection.dataset)?;
        if extent.len() != grid.chunk.len() {
            return Err(Reason::InvalidCall);
        }
        let target = Target { grid: grid.clone(), extent: &extent, tracer: Tracer(None), limit: MAX_LISTED };
        self.file_side(selection.space, &target)
    }

    /// The extent that a request selects from, the corners of what it selects, and whether it selects all that lies
    /// between them. `whole` gives the extent for `H5S_ALL`.
    pub fn corners(
        &self,
        selection: FileSelection,
        whole: &dyn Fn() -> Option<Dims>,
    ) -> Option<(Dims, [Dims; 2], bool)> {
        if selection.space == abi::SPACE_ALL {
            let extent = whole()?;
            let last = extent.iter().map(|len| len.checked_sub(1)).collect::<Option<_>>()?;
            return Some((extent.clone(), [Dims::from_elem(0, extent.len()), last], true));
        }
        let elements = self.selected_count(selection.space).filter(|count| *count > 0)?;
        let (extent, _) = self.extents_of(selection.space).ok()?;
        let (first, last) = self.bounds(selection.space, extent.len()).ok()?;
        let is_within = last.iter().zip(&extent).all(|(x, len)| x < len);
        let lengths: Dims =
            first.iter().zip(&last).map(|(first, last)| last.wrapping_sub(*first).wrapping_add(1)).collect();
        is_within.then(|| (extent, [first, last], volume(&lengths) == Some(elements)))
    }

    /// Finds a request's place in its chunk, and lends its buffer to this thread. Returns none unless the request is a
    /// box within `extent` and within one chunk, whose elements are adjacent in memory.
    #[inline]
    pub fn locate_box<'r>(&self, request: &'r mut Request, grid: &Grid, extent: &[u64]) -> Option<BoxLoan<'r>> {
        if request.buffer.is_null()
            || request.loan.is_some()
            || grid.chunk.len() != extent.len()
            || grid.max.len() != extent.len()
        {
            return None;
        }
        let locate = |corners: [&[u64]; 2], start| Nest::of_box(grid, corners, start);
        let (piece, nest) = self.with_box(request.memory_space, request.file_space, extent, locate)?;
        Some(BoxLoan { request, piece, nest, chunk_elements: grid.volume() as usize, copier: None })
    }

    /// Finds how the box's elements pass between the two types. This takes a while, so it is left until a copy is
    /// certain.
    #[inline]
    pub fn choose_copier(&self, loan: &mut BoxLoan, types: &mut TypeCache) -> Result<(), Reason> {
        let Request { dataset, memory_type, direction, .. } = *loan.request;
        loan.copier = Some(self.copier(dataset, memory_type, direction, types)?);
        Ok(())
    }

    /// The number of elements that a request moves, or none if that is not quick to tell.
    #[inline]
    pub fn request_elements(&self, request: &Request) -> Option<u64> {
        self.count_selected(request.file_space, request.memory_space)
    }

    /// Whether a request on an unchunked dataset may be a large one on a virtual dataset. This is quick to tell.
    pub fn may_be_large_and_virtual(&self, request: &Request) -> bool {
        /// Asking whether a dataset is virtual, and for its mappings, takes about as long as copying this many elements.
        const MANY: u64 = 4096;
        match self.request_elements(request) {
            Some(elements) => elements >= MANY,
            // A new contiguous dataset has no storage either, but is seldom read.
            None => !request.is_write() && !self.has_storage(request.dataset),
        }
    }

    /// An estimate of the bytes that a request moves, as they are in the program's memory. The dataset must not be virtual:
    /// asking for its extent could enlarge that, and with it what `H5S_ALL` selects.
    pub fn request_bytes(&self, request: &Request) -> u64 {
        let selected =
            if request.file_space == abi::SPACE_ALL { None } else { self.selected_count(request.file_space) };
        let elements = selected.or_else(|| volume(&self.extents(request.dataset).ok()?.0));
        elements.unwrap_or(0).saturating_mul(self.type_size(request.memory_type) as u64)
    }
}
