//! What the user could change, as the figures show it.

use std::path::Path;

use h5jet_core::codec::id;
use h5jet_hdf5::Reason;

use super::row::Row;
use super::units::size;
use crate::runtime::stderr::printable;

/// The chunk size below which HDF5's own work on each chunk, which only one thread can do, is a large share of the
/// time.
const SMALL_CHUNK: u64 = 16 << 10;
/// Fewer chunks than this take no time to speak of.
const MANY_CHUNKS: u64 = 256;
/// Fewer rewrites of chunks than this leave little behind.
const MANY_REWRITES: u64 = 32;
/// Less data than this is not worth making smaller.
const MUCH_DATA: u64 = 1 << 20;
/// The filters that do not reorder bytes or look at values, and so gain from a shuffle before them.
const BYTEWISE: [u32; 7] = [id::DEFLATE, id::ZSTD, id::LZ4, id::LZF, id::LZO, id::BZIP2, id::FLETCHER32];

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

/// The advice that a report's rows and notices call for. `has_one_core` is whether each process had only one thread,
/// and `is_of_job` whether the report covers workers too.
pub fn advise(rows: &[Row], notices: &[String], has_one_core: bool, is_of_job: bool) -> Vec<String> {
    let mut advice = Vec::new();
    if !rows.iter().any(Row::is_accelerated) {
        let why = if notices.iter().any(|notice| notice == DISABLED) {
            ""
        } else if rows.is_empty() && is_of_job {
            " No read or write was seen in this job. `h5jet doctor PROGRAM` may say why."
        } else if rows.is_empty() {
            " No read or write was seen in this process. `h5jet run --report` counts workers too, and \
             `h5jet doctor PROGRAM` may give another cause."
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
    about(&is_rewritten_under_rule, &|_| {
        "Writes changed stored chunks again and again, which can leave their old copies in the file: keep the file \
         open between writes, or spare the dataset with a `keep` rule"
            .into()
    });
    for (reason, remedy) in REMEDIES {
        about(&|row| row.forwarded_because.contains_key(reason.key()), &|_| remedy.into());
    }
    advice.extend(on_size(rows));
    advice
}

/// Whether most writes to a dataset that a rule changed had to fetch a stored chunk, which no read accounts for.
fn is_rewritten_under_rule(row: &Row) -> bool {
    let fetched = row.chunks_decoded.saturating_sub(row.reads.accelerated);
    row.rule.is_some() && fetched >= MANY_REWRITES && 2 * fetched.min(row.writes.accelerated) > row.chunks_encoded
}

/// The bytes that were stored in a dataset with no shuffle, if no rule chose that.
fn unshuffled_bytes(row: &Row) -> u64 {
    let is_bytewise = |name: &String| id::parse(name).is_some_and(|id| BYTEWISE.contains(&id));
    let applies = row.rule.is_none() && !row.file.is_empty() && row.filters.iter().all(is_bytewise);
    if applies { row.stored_bytes.saturating_add(row.unfiltered_bytes) } else { 0 }
}

/// Suggests `h5jet advise` for the file of the largest dataset that was stored unfiltered or unshuffled.
fn on_size(rows: &[Row]) -> Option<String> {
    let found: Vec<_> = rows.iter().filter(|row| unshuffled_bytes(row) >= MUCH_DATA).collect();
    let largest = found.iter().rev().max_by_key(|row| unshuffled_bytes(row))?;
    let lack = if largest.filters.is_empty() { "filters" } else { "shuffle" };
    let others = if found.len() > 1 { format!(" and {} more", found.len() - 1) } else { String::new() };
    let file = as_argument(&largest.file).unwrap_or("FILE".into());
    Some(format!(
        "Data was stored without {lack}: `h5jet advise {file}` shows what would make it smaller ({}{others}).",
        largest.name
    ))
}

/// A file's name as a word of a shell command. Returns none if the name does not lead to a file from here, as when the
/// program was in another folder or had a Python file object.
fn as_argument(name: &str) -> Option<String> {
    if !Path::new(name).is_file() || printable(name) != name {
        return None;
    }
    let name = if name.starts_with('-') { &format!("./{name}") } else { name };
    Some(shlex::try_quote(name).ok()?.into())
}
