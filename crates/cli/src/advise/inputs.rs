//! Tells what kind of file a path names, before HDF5 is asked.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::CommandError;

const HDF5_SIGNATURE: [u8; 8] = *b"\x89HDF\r\n\x1a\n";
/// The size of the smallest user block. The signature is at the start, or after a block of a power of two.
const LEAST_USER_BLOCK: u64 = 512;

#[derive(PartialEq)]
enum Format {
    Hdf5,
    ClassicNetcdf,
    Hdf4,
    Other,
}

fn format_of(file: &File, len: u64) -> Format {
    let bytes_at = |offset| {
        let mut bytes = [0; 8];
        file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    };
    let blocks = std::iter::successors(Some(LEAST_USER_BLOCK), |offset| offset.checked_mul(2));
    match bytes_at(0) {
        Some(HDF5_SIGNATURE) => Format::Hdf5,
        Some([b'C', b'D', b'F', 1 | 2 | 5, ..]) => Format::ClassicNetcdf,
        Some([0x0e, 0x03, 0x13, 0x01, ..]) => Format::Hdf4,
        _ if blocks.take_while(|offset| *offset < len).any(|at| bytes_at(at) == Some(HDF5_SIGNATURE)) => Format::Hdf5,
        _ => Format::Other,
    }
}

/// Returns the size of an HDF5 file, or says what else is at this path.
pub fn check(path: &Path) -> Result<u64, CommandError> {
    let cannot_read = |error| format!("cannot be read: {error}");
    let status = path.metadata().map_err(cannot_read)?;
    if status.is_dir() {
        return Err("is a folder; name the files in it".into());
    }
    if !status.is_file() {
        return Err("is not a regular file, and HDF5 can read no other kind".into());
    }
    match format_of(&File::open(path).map_err(cannot_read)?, status.len()) {
        Format::Hdf5 => Ok(status.len()),
        Format::ClassicNetcdf => {
            Err("is classic netCDF, which cannot be compressed; convert it with `nccopy -k nc4 IN OUT`".into())
        }
        Format::Hdf4 => Err("is HDF4; convert it with h4toh5".into()),
        Format::Other if status.len() == 0 => Err("is empty".into()),
        Format::Other => Err("is not HDF5 or netCDF-4, or its start is damaged: it has no HDF5 signature".into()),
    }
}

/// A file's device and inode, which are the same under each of its names.
pub fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|status| (status.dev(), status.ino()))
}

/// Checks that writing the page would destroy no data.
pub fn check_page(page: &Path, inputs: &[PathBuf]) -> Result<(), CommandError> {
    let refuse = |why: &str| Err(format!("--html {}: {why}", page.display()));
    let Ok(status) = page.metadata() else {
        let folder = page.parent().filter(|folder| !folder.as_os_str().is_empty());
        return if folder.is_none_or(Path::is_dir) { Ok(()) } else { refuse("there is no such folder") };
    };
    if status.is_dir() {
        return refuse("that is a folder; name a file, such as advice.html");
    }
    if inputs.iter().any(|input| identity(input) == identity(page)) {
        return refuse("that is one of the files to read; name another, such as advice.html");
    }
    if !status.is_file() {
        return Ok(());
    }
    match File::open(page).map(|file| format_of(&file, status.len())) {
        Ok(Format::Other) => Ok(()),
        Ok(_) => {
            refuse("that is an HDF or netCDF file, and will not be overwritten; name another, such as advice.html")
        }
        Err(error) => refuse(&format!("cannot tell whether that file holds data: {error}")),
    }
}
