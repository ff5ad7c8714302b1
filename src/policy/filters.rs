//! Chooses how each of a dataset's filters runs: our version, its own function on the workers, or not by us at all.

use h5jet_core::codec::{Filter, FilterSpec, Foreign, Loss, Pipeline, Stage, id};
use h5jet_hdf5::{BorrowedFilter, Reason};

use super::Hdf5;
use crate::runtime::settings::{Deflate, Settings};

/// Filters that we have ourselves, each with some words, one of which is in the name of any genuine version. Nothing
/// stops a program from registering something else under these ids.
const OURS: [(u32, &[&str]); 7] = [
    (id::LZF, &["lzf"]),
    (id::BLOSC, &["blosc"]),
    (id::LZ4, &["lz4"]),
    (id::BITSHUFFLE, &["bitshuffle"]),
    (id::ZFP, &["zfp"]),
    (id::ZSTD, &["zstd", "zstandard"]),
    (id::FZ, &["h5jet"]),
];

/// The variables by which Blosc's own filter, and not ours, lets a user override a dataset's parameters.
const BLOSC_VARIABLES: [&str; 6] =
    ["BLOSC_CLEVEL", "BLOSC_SHUFFLE", "BLOSC_TYPESIZE", "BLOSC_COMPRESSOR", "BLOSC_BLOCKSIZE", "BLOSC_SPLITMODE"];

/// How a dataset's filters run.
pub struct Filters {
    pub pipeline: Pipeline,
    /// Why one of the pipeline's stages can be run only by HDF5.
    pub objection: Option<Reason>,
    pub registered: RegisteredFilters,
}

/// The registered filters that a plan rests on, which the program can change.
pub struct RegisteredFilters {
    ids: Vec<u32>,
    borrowed: Vec<BorrowedFilter>,
}

/// Makes the pipeline for a dataset's filters. `loss` is what a rule allows, and `may_encode` is whether
/// the pipeline stands in for HDF5's when the program writes.
pub fn choose(
    hdf5: &dyn Hdf5,
    settings: &Settings,
    specs: &[FilterSpec],
    chunk_bytes: usize,
    loss: Option<&Loss>,
    may_encode: bool,
) -> Result<Filters, Reason> {
    let ids: Vec<_> = specs.iter().map(|spec| spec.id).collect();
    // We could often manage without, but the program must behave as it would on stock HDF5.
    if !ids.iter().all(|id| hdf5.has_filter(*id)) {
        return Err(Reason::MissingFilter);
    }
    if ids.len() > u32::BITS as usize {
        return Err(Reason::SerialFilter);
    }
    let is_exact = settings.deflate == Deflate::Exact && ids.contains(&id::DEFLATE);
    let (mut objection, mut borrowed, mut stages) = (None, Vec::new(), Vec::<Stage>::new());
    for spec in specs {
        if !spec.has_all_parameters() {
            return Err(Reason::SerialFilter);
        }
        let input = stages.iter().all(|stage| stage.filter.permutes()).then_some(chunk_bytes);
        let mut ours = Filter::new(spec.id, &spec.parameters, input);
        if let Some(Filter::Fz(fz)) = &mut ours {
            fz.marks_in_force.extend(loss.map(|loss| loss.marks.clone()));
        }
        if spec.id == id::BLOSC && may_encode && BLOSC_VARIABLES.iter().any(|name| std::env::var_os(name).is_some()) {
            (ours, objection) = (None, Some(Reason::BloscVariables));
        }
        let mut borrow = || match hdf5.borrow_filter(spec, chunk_bytes, settings.parallel_filters.contains(&spec.id)) {
            Ok((foreign, record)) => {
                borrowed.push(record);
                foreign
            }
            Err(reason) => {
                objection.get_or_insert(reason);
                Foreign::unborrowed(spec.id)
            }
        };
        let must_be_hosts = |ours: &Filter| is_exact && ours.compresses() && spec.id != id::FZ;
        let filter = match ours {
            Some(Filter::Deflate { .. }) if is_exact => Filter::HostDeflate(borrow()),
            Some(ours) if !must_be_hosts(&ours) && is_genuine(hdf5, spec.id) => ours,
            _ => Filter::Foreign(borrow()),
        };
        stages.push(Stage { filter, spec: spec.clone() });
    }
    Ok(Filters {
        pipeline: Pipeline::new(stages, chunk_bytes).with_loss(loss.cloned()),
        objection,
        registered: RegisteredFilters { ids, borrowed },
    })
}

impl RegisteredFilters {
    /// Whether the filters are still those that were bound. HDF5 lets a filter be replaced at any time, and
    /// unregistered once the program has closed the datasets that use it.
    #[inline]
    pub fn still_hold(&self, hdf5: &(impl Hdf5 + ?Sized), is_new_handle: bool) -> bool {
        (!is_new_handle || self.ids.iter().all(|id| hdf5.has_filter(*id)))
            && self.borrowed.iter().all(|filter| hdf5.is_still_usable(filter))
    }
}

/// Whether what is registered under `id` is the filter that we know by it. A filter that we cannot look at is taken to
/// be genuine.
fn is_genuine(hdf5: &dyn Hdf5, id: u32) -> bool {
    let has_our_name =
        |name: String| OURS.iter().any(|(known, words)| *known == id && words.iter().any(|word| name.contains(word)));
    id::is_built_in(id) || hdf5.filter_name(id).is_none_or(has_our_name)
}
