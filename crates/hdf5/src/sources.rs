//! A virtual dataset's mappings, and a look at its sources.
//!
//! HDF5 shows a connector nothing of the sources that it opens. So we open a source once more ourselves, read-only, to
//! learn its filters and find its chunks. If the name leads us to another file than it leads HDF5 to, nothing is guessed.

use std::cell::Cell;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_uint};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use h5jet_core::engine::Registration;
use h5jet_core::grid::{Axes, Axis, Dims, Selection};
use h5jet_loader::hdf5;

use super::abi::{self, Hid, MAX_RANK, Status};
use super::call::Owned;
use super::coming::Coming;
use super::file::escaped;
use super::{Call, Failed, Handle, ok};

/// `H5F_CLOSE_WEAK`, with which HDF5 opens sources. All who open a file must agree on it.
const WEAK_CLOSE: c_int = 1;

thread_local! {
    static IS_CLOSING: Cell<bool> = const { Cell::new(false) };
}

/// Whether the file that this thread is closing is one that we opened, for which nothing has to be stored.
pub fn is_closing_source() -> bool {
    IS_CLOSING.get()
}

/// The names of a source's file and dataset.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SourceName {
    file: Vec<u8>,
    dataset: Vec<u8>,
}

/// A mapping's selection in one of its two datasets.
#[derive(Clone)]
pub enum Mapped {
    All,
    /// The start, stride, count and block along each axis. One count or block may be unlimited.
    Slab(Vec<[u64; 4]>),
    /// Any other selection, with its corners.
    Other(Dims, Dims),
}

#[derive(Clone)]
pub struct SourceMapping {
    /// The names, in which `%b` stands for the number of a block.
    name: SourceName,
    pub in_virtual: Mapped,
    pub in_source: Mapped,
}

#[derive(Default)]
pub struct Mappings {
    pub all: Vec<SourceMapping>,
    /// The virtual dataset's extent when the mappings were read. Asking HDF5 for it could enlarge it, and with it what
    /// the program's `H5S_ALL` selects.
    pub extent: Dims,
    /// Whether the extent follows the sources' as they grow.
    pub is_unlimited: bool,
}

/// A source that we have opened.
pub struct OpenSource<'c> {
    pub dataset: Handle,
    dataset_id: Owned<'c>,
    file: SourceFile,
    pub is_writable: bool,
}

/// The id of a source's file, which must be given to [`Call::close_source`].
pub struct SourceFile(Hid);

impl std::fmt::Display for SourceName {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}:{}", escaped(&self.file), escaped(&self.dataset))
    }
}

/// Expands a mapping's name for one block.
fn expanded(mut pattern: &[u8], block: u64) -> Vec<u8> {
    let mut name = Vec::new();
    loop {
        pattern = match pattern {
            [] => return name,
            [b'%', b'b', rest @ ..] => {
                name.extend(block.to_string().bytes());
                rest
            }
            [b'%', byte @ b'%', rest @ ..] | [byte, rest @ ..] => {
                name.push(*byte);
                rest
            }
        }
    }
}

impl Mapped {
    /// The selection as a slab, cut off at the end of a dataset. Returns none if nothing is left, or it is no slab.
    pub fn within(&self, extent: &[u64]) -> Option<Axes> {
        let clipped = |(&[start, stride, count, block], len): (&[u64; 4], &u64)| {
            let room = len.checked_sub(start)?;
            let blocks = room.checked_sub(block.min(room))? / stride.max(1) + 1;
            Axis::new(start, stride, count.min(blocks), block.min(room))
        };
        match self {
            Mapped::All => extent.iter().map(|len| Axis::whole(*len)).collect(),
            Mapped::Slab(axes) if axes.len() == extent.len() => axes.iter().zip(extent).map(clipped).collect(),
            _ => None,
        }
    }

    /// The one index that the selection has along an axis, if it has only one.
    pub fn only_index(&self, axis: usize) -> Option<u64> {
        match self {
            Mapped::Slab(axes) => {
                axes.get(axis).filter(|[_, _, count, block]| (*count, *block) == (1, 1)).map(|[start, ..]| *start)
            }
            _ => None,
        }
    }

    /// The first index that the selection has along an axis, and one that it does not go beyond.
    pub fn span(&self, axis: usize) -> [u64; 2] {
        let Mapped::Slab(axes) = self else { return [0, u64::MAX] };
        let [start, stride, count, block] = axes[axis];
        let reach = count.saturating_sub(1).saturating_mul(stride).saturating_add(block.saturating_sub(1));
        [start, start.saturating_add(reach)]
    }

    /// Whether the selection may have an element between two corners.
    pub fn meets(&self, [first, last]: [&[u64]; 2]) -> bool {
        let corners = first.iter().zip(last);
        match self {
            Mapped::All => true,
            Mapped::Slab(axes) => axes.iter().zip(corners).all(|(&[start, stride, count, block], (first, last))| {
                // The first block that does not end before the first corner.
                let number =
                    first.saturating_sub(start.saturating_add(block.saturating_sub(1))).div_ceil(stride.max(1));
                number < count && start.saturating_add(number.saturating_mul(stride)) <= *last
            }),
            Mapped::Other(from, to) => {
                from.iter().zip(to).zip(corners).all(|((from, to), (first, last))| from <= last && first <= to)
            }
        }
    }
}

impl SourceMapping {
    /// The sources that may have elements between two corners of the virtual dataset, each with its own mapping.
    pub fn between(&self, corners: [&[u64]; 2]) -> impl Iterator<Item = (SourceName, SourceMapping)> {
        let SourceName { file, dataset } = &self.name;
        let is_met = self.in_virtual.meets(corners);
        let is_series = is_met && [file, dataset].iter().any(|name| expanded(name, 0) != expanded(name, 1));
        let series = match &self.in_virtual {
            Mapped::Slab(axes) if is_series => axes.iter().position(|axis| axis[2] == u64::MAX).map(|d| (d, axes[d])),
            _ => None,
        };
        let blocks = match series {
            Some((d, [start, stride, ..])) => {
                let [first, last] = corners.map(|corner| corner[d].saturating_sub(start) / stride.max(1));
                first..last + 1
            }
            None => 0..u64::from(is_met),
        };
        blocks.map(move |block| {
            let mut own = self.clone();
            if let (Some((d, [start, stride, _, len])), Mapped::Slab(axes)) = (series, &mut own.in_virtual) {
                axes[d] = [start + block * stride, stride, 1, len];
            }
            (SourceName { file: expanded(file, block), dataset: expanded(dataset, block) }, own)
        })
    }
}

/// Calls `get`, which fills a buffer and returns the full length, until the text fits.
fn text(get: impl Fn(*mut c_char, usize) -> Result<isize, &'static str>) -> Result<Vec<u8>, Failed> {
    let len = get(std::ptr::null_mut(), 0).or(Err(Failed))? as usize;
    let mut buffer = vec![0u8; len + 1];
    get(buffer.as_mut_ptr().cast(), buffer.len()).or(Err(Failed))?;
    buffer.truncate(len);
    Ok(buffer)
}

impl Call {
    fn mapped(&self, space: Result<Hid, &'static str>) -> Result<Mapped, Failed> {
        let (api, space) = (self.api(), self.own(space.or(Err(Failed))?)?);
        let rank = self.extents_of(space.id)?.0.len();
        let mut fields = [[0; MAX_RANK]; 4];
        let [start, stride, count, block] = fields.each_mut().map(|field| field.as_mut_ptr());
        // SAFETY: each accepts any id, and no dataspace has more dimensions.
        unsafe {
            match (api.H5Sget_select_type)(space.id) {
                abi::SELECT_ALL => Ok(Mapped::All),
                abi::SELECT_HYPERSLABS if (api.H5Sis_regular_hyperslab)(space.id) > 0 => {
                    ok((api.H5Sget_regular_hyperslab)(space.id, start, stride, count, block))?;
                    Ok(Mapped::Slab((0..rank).map(|d| fields.map(|field| field[d])).collect()))
                }
                _ => self.bounds(space.id, rank).map(|(first, last)| Mapped::Other(first, last)),
            }
        }
    }

    /// A virtual dataset's mappings, less any that select nothing.
    pub fn mappings(&self, dataset: Handle) -> Result<Mappings, Failed> {
        let (creation, library) = (self.creation(dataset)?, self.host.library);
        type Space = unsafe extern "C" fn(Hid, usize) -> Hid;
        type Name = unsafe extern "C" fn(Hid, usize, *mut c_char, usize) -> isize;
        let (list, mut count) = (creation.0.id, 0usize);
        // SAFETY: these are the public signatures, and each buffer's length is passed with it.
        unsafe {
            hdf5!(library, H5Pget_virtual_count(list, &raw mut count) -> Status).or(Err(Failed))?;
            let spaces =
                ["H5Pget_virtual_vspace", "H5Pget_virtual_srcspace"].map(|name| library.function::<Space>(name));
            let names =
                ["H5Pget_virtual_filename", "H5Pget_virtual_dsetname"].map(|name| library.function::<Name>(name));
            let mapping = |number: usize| {
                let [file, dataset] =
                    names.map(|get| text(|buffer, len| ok(get?(list, number, buffer, len)).or(Err(""))));
                let [in_virtual, in_source] = spaces.map(|get| self.mapped(get.map(|get| get(list, number))));
                let in_source = in_source.unwrap_or(Mapped::Other(Dims::new(), Dims::new()));
                Ok::<_, Failed>(SourceMapping {
                    name: SourceName { file: file?, dataset: dataset? },
                    in_virtual: in_virtual?,
                    in_source,
                })
            };
            let all: Vec<_> = (0..count).flat_map(mapping).collect();
            let is_unlimited = all.iter().any(
                |mapping| matches!(&mapping.in_virtual, Mapped::Slab(axes) if axes.as_flattened().contains(&u64::MAX)),
            );
            let first = self.own(spaces[0].or(Err(Failed))?(list, 0))?;
            Ok(Mappings { extent: self.extents_of(first.id)?.0, is_unlimited: is_unlimited || all.len() < count, all })
        }
    }

    /// Where HDF5 is likely to find a source's file: by its whole name, under the prefix, beside the virtual dataset's
    /// file, or in the current folder.
    fn source_path(&self, dataset: Handle, name: &[u8]) -> Option<PathBuf> {
        let (internals, file) = (self.host.api.internals.as_ref()?, self.header(dataset)?.file);
        let path = |bytes: &[u8]| PathBuf::from(OsStr::from_bytes(bytes));
        // SAFETY: the file is open, and both names are C strings.
        let [folder, own] = [internals.H5F_get_extpath, internals.H5F_get_actual_name]
            .map(|get| unsafe { get(file).as_ref().map(|name| path(CStr::from_ptr(name).to_bytes())) });
        let whole = if name == b"." { own? } else { path(name) };
        if whole.is_absolute() && whole.is_file() {
            return Some(whole);
        }
        let name = if whole.is_absolute() || name == b"." { Path::new(whole.file_name()?) } else { &whole };
        let access = self.dataset_get(dataset, abi::DATASET_GET_ACCESS_LIST).ok()?;
        // SAFETY: the buffer's length is passed with it.
        let get =
            |buffer, len| unsafe { hdf5!(self.host.library, H5Pget_virtual_prefix(access.id, buffer, len) -> isize) };
        let prefixes = path(&text(get).unwrap_or_default());
        let prefixes = std::env::split_paths(&prefixes).filter(|prefix| !prefix.as_os_str().is_empty());
        let folders = prefixes.chain(folder).chain([PathBuf::from(".")]);
        folders.map(|folder| folder.join(name)).find(|path| path.is_file())
    }

    /// Opens a source of a virtual dataset, as HDF5 would but read-only. Returns none if it cannot be opened, or the
    /// virtual dataset's file is not a plain one on disk.
    pub fn open_source(&self, dataset: Handle, name: &SourceName) -> Option<OpenSource<'_>> {
        let (internals, library) = (self.host.api.internals.as_ref()?, self.host.library);
        let home = self.header(dataset)?.file;
        self.descriptor(home)?;
        let path = self.source_path(dataset, &name.file)?;
        let (file_name, name) =
            (CString::new(path.as_os_str().as_bytes()).ok()?, CString::new(&name.dataset[..]).ok()?);
        // SAFETY: the file is open, the names are C strings, and the other arguments have HDF5's types.
        unsafe {
            let access = self.own((internals.H5F_get_access_plist)(home, true)).ok()?;
            hdf5!(library, H5Pset_fclose_degree(access.id, WEAK_CLOSE) -> Status).ok()?;
            let flags: c_uint = (internals.H5F_get_intent)(home) & abi::INTENT_SWMR_READ;
            let file = SourceFile(hdf5!(library, H5Fopen(file_name.as_ptr(), flags, access.id) -> Hid).ok()?);
            let opened = hdf5!(library, H5Dopen2(file.0, name.as_ptr(), abi::DEFAULT_LIST) -> Hid).ok();
            let found = opened.map(|id| Owned { id, call: self }).and_then(|id| {
                let dataset = self.handle_of(id.id)?;
                Some((id, dataset, self.header(dataset)?.file))
            });
            let Some((dataset_id, dataset, holder)) = found else {
                self.close_source(file);
                return None;
            };
            let is_writable = (internals.H5F_get_intent)(holder) & abi::INTENT_WRITE != 0;
            Some(OpenSource { dataset, dataset_id, file, is_writable })
        }
    }

    /// Closes a source's file. HDF5 flushes the file if anyone has it open for writing, so then this must not be called
    /// from a filter.
    pub fn close_source(&self, file: SourceFile) {
        let before = IS_CLOSING.replace(true);
        let _ = self.close_id(file.0);
        IS_CLOSING.set(before);
    }
}

impl OpenSource<'_> {
    /// The chunks that HDF5 will decode to read a slab, which must be within the source's extent.
    pub fn coming(&self, slab: Axes, registration: &Arc<Registration>) -> Option<Coming> {
        if self.is_writable {
            return None;
        }
        self.dataset_id.call.coming_from((self.dataset_id.id, self.dataset), &Selection::Slab(slab), registration)
    }

    /// Closes the dataset, and returns its file.
    pub fn into_file(self) -> SourceFile {
        self.file
    }
}
