//! What the user could change, as the figures show it.

use h5jet_hdf5::Reason;

use super::row::Row;
use super::units::size;

/// The chunk size below which HDF5's own work on each chunk, which only one thread can do, is a large share of the
/// time.
const SMALL_CHUNK: u64 = 16 << 10;
/// Fewer chunks than this take no time to speak of.
const MANY_CHUNKS: u64 = 256;

/// The notice in the report of a process that was left alone.
pub const DISABLED: &str = "H5JET_DISABLE is on: unset it to use h5jet.";

const REMEDIES: [(Reason, &str); 9] = [
    (Reason::Disabled, "H5JET_DISABLE is on: unset it"),
    (
        Reason::UnknownFilter,
        "A filter is not known to be thread-safe: if it keeps no state between calls, list it in H5JET_PARALLEL_FILTERS",
    ),
    (Reason::SerialFilter, "A filter cannot run on other threads: choose another, such as deflate, Zstandard or ZFP"),
    (Reason::MissingFilter, "HDF5 lacks a filter: add its plugin's folder to HDF5_PLUGIN_PATH, or import hdf5plugin"),
    (Reason::BloscVariables, "Blosc is left to HDF5 while BLOSC_CLEVEL or its kin are set: unset them"),
    (Reason::ChunkTooLarge, "Chunks over 1 GiB are left to HDF5: make them about 1 MiB"),
    (Reason::OpenNatively, "Calls through a handle opened without h5jet are left to HDF5: use the one opened with it"),
    (Reason::ShortOfMemory, "The process was near a limit on its memory: allow it more, or make the chunks smaller"),
    (Reason::UntestedHdf5, "This HDF5 is newer than h5jet, and failed its test: look for a newer h5jet"),
];

/// The advice that a report's rows and notices call for. `has_one_core` is whether each process had only one thread.
pub fn advise(rows: &[Row], notices: &[String], has_one_core: bool) -> Vec<String> {
    let mut advice = Vec::new();
    if !rows.iter().any(Row::is_accelerated) {
        let why = if notices.iter().any(|notice| notice == DISABLED) {
            ""
        } else if rows.is_empty() {
            " No read or write was seen in this process. If it was not workers that did them, \
             `h5jet doctor PROGRAM` may say why."
        } else if rows
            .iter()
            .all(|row| row.filters.is_empty() && !row.forwarded_because.contains_key(Reason::Virtual.key()))
        {
            // Chunks that are copied, or read and written directly, get no row.
            " The datasets listed have no filters, so there was nothing to speed up in them."
        } else {
            ""
        };
        advice.push(format!("Nothing was accelerated.{why}"));
    } else if has_one_core && rows.iter().all(|row| row.chunks_by_other_ranks == 0) {
        advice.push(
            "Only one core was allowed: give each process more (srun --cpus-per-task, mpirun --bind-to none, \
             a container's CPU limit), or raise H5JET_THREADS. If some MPI ranks write and others wait, set \
             H5JET_RANKS=node."
                .into(),
        );
    }
    let mut about = |applies: &dyn Fn(&Row) -> bool, text: &dyn Fn(&Row) -> String| {
        let mut found = rows.iter().filter(|row| applies(row));
        if let Some(first) = found.next() {
            let more = found.count();
            let others = if more > 0 { format!(" and {more} more") } else { String::new() };
            advice.push(format!("{} ({}{others}).", text(first), first.name));
        }
    };
    about(
        &|row| (1..SMALL_CHUNK).contains(&row.chunk_bytes) && row.chunks_encoded.max(row.chunks_decoded) >= MANY_CHUNKS,
        &|row| format!("Chunks of {} are too small to share out well: make them about 1 MiB", size(row.chunk_bytes)),
    );
    about(&|row| row.chunks_evicted > 0, &|_| {
        "Partly written chunks did not fit in memory, and were stored early: raise H5JET_MEMORY, or shape the chunks \
         like the writes"
            .into()
    });
    for (reason, remedy) in REMEDIES {
        about(&|row| row.forwarded_because.contains_key(reason.key()), &|_| remedy.into());
    }
    advice
}
