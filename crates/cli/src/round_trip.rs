//! Proves that an HDF5 is accelerated, and that it reads the result without us.

use std::ffi::{CString, c_int, c_uint};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use h5jet_loader::abi::{DEFAULT_LIST, Hid, SPACE_ALL, Status};
use h5jet_loader::hdf5;
use h5jet_loader::launch::{CONNECTOR_VARIABLE, PATH_VARIABLE};

use crate::CommandError;
use crate::launch::{self, Variables};

const LEN: u64 = 1 << 20;
const CHUNKS: u64 = 16;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Side {
    Write,
    Read,
}

/// Writes a file through h5jet with this HDF5, and reads it back without h5jet. Each side runs in a process of its own,
/// which may crash.
pub fn prove(library: &Path, variables: &Variables) -> Result<(), CommandError> {
    let folder = tempfile::tempdir().map_err(|error| format!("{error}; set TMPDIR to a writable folder"))?;
    let (file, report) = (folder.path().join("round-trip.h5"), folder.path().join("report.json"));
    for side in ["write", "read"] {
        let mut command = Command::new(launch::own_path()?);
        command
            .args(["round-trip", side])
            .args([library, &file])
            .env_remove(CONNECTOR_VARIABLE)
            .env_remove(PATH_VARIABLE);
        if side == "write" {
            command.envs(variables.clone()).env("H5JET_REPORT", &report).env_remove("H5JET_TRACE");
        } else {
            // We may be preloaded already, as by a module.
            command.env("H5JET_DISABLE", "1");
        }
        let output = command.output().map_err(|error| error.to_string())?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(format!(
                "the {side} ended with {}: {}",
                output.status,
                said.lines().last().unwrap_or_default()
            ));
        }
    }
    let report = crate::report::read(&report).map_err(|_| "HDF5 did not load the connector")?;
    match report.datasets.first() {
        Some(row) if row.chunks_encoded == CHUNKS => Ok(()),
        _ => Err([report.notices, report.advice].concat().join(" ")),
    }
}

/// Runs one side of the round trip in this process.
#[allow(unsafe_code)]
pub fn run_side(side: Side, library: &Path, file: &Path) -> Result<(), CommandError> {
    let hdf5 = launch::open(library, c"H5open")?;
    let file = CString::new(file.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
    let name = c"x".as_ptr();
    let expected: Vec<i32> = (0..LEN as i32).map(|i| i / 7 * 3).collect();
    let (default, all, rank): (_, _, c_int) = (DEFAULT_LIST, SPACE_ALL, 1);
    // SAFETY: the arguments have HDF5's types, and each buffer has the dataset's length. This executable has no copies
    // of HDF5's data symbols.
    unsafe {
        hdf5!(hdf5, H5open() -> Status)?;
        let id =
            |name: &str| hdf5.exported(name).map(|at| *(at as *const Hid)).ok_or(format!("this HDF5 lacks {name}"));
        let int = id("H5T_NATIVE_INT32_g")?;
        let (file, dataset) = match side {
            Side::Write => {
                let (truncate, level): (c_uint, c_uint) = (2, 4);
                let file = hdf5!(hdf5, H5Fcreate(file.as_ptr(), truncate, default, default) -> Hid)?;
                let space = hdf5!(hdf5, H5Screate_simple(rank, [LEN].as_ptr(), [LEN].as_ptr()) -> Hid)?;
                let creation = hdf5!(hdf5, H5Pcreate(id("H5P_CLS_DATASET_CREATE_ID_g")?) -> Hid)?;
                hdf5!(hdf5, H5Pset_chunk(creation, rank, [LEN / CHUNKS].as_ptr()) -> Status)?;
                hdf5!(hdf5, H5Pset_shuffle(creation) -> Status)?;
                hdf5!(hdf5, H5Pset_deflate(creation, level) -> Status)?;
                let dataset = hdf5!(hdf5, H5Dcreate2(file, name, int, space, default, creation, default) -> Hid)?;
                // By its exported name, as a program would, since that may lead to a wrapper.
                type Write = unsafe extern "C" fn(Hid, Hid, Hid, Hid, Hid, *const i32) -> Status;
                let write =
                    std::mem::transmute::<usize, Write>(hdf5.exported("H5Dwrite").ok_or("this HDF5 lacks H5Dwrite")?);
                if write(dataset, int, all, all, default, expected.as_ptr()) < 0 {
                    return Err("HDF5's H5Dwrite failed".into());
                }
                (file, dataset)
            }
            Side::Read => {
                let read_only: c_uint = 0;
                let mut found = vec![-1i32; expected.len()];
                let file = hdf5!(hdf5, H5Fopen(file.as_ptr(), read_only, default) -> Hid)?;
                let dataset = hdf5!(hdf5, H5Dopen2(file, name, default) -> Hid)?;
                hdf5!(hdf5, H5Dread(dataset, int, all, all, default, found.as_mut_ptr()) -> Status)?;
                if found != expected {
                    return Err("stock HDF5 read other values than were written; please report this".into());
                }
                (file, dataset)
            }
        };
        hdf5!(hdf5, H5Dclose(dataset) -> Status)?;
        hdf5!(hdf5, H5Fclose(file) -> Status)?;
    }
    Ok(())
}
