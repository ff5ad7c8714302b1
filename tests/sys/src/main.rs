//! A program with HDF5 linked in statically. `write FILE` stores a compressed dataset, and `read FILE` checks it.

use std::ffi::CString;
use std::ptr::null;

use hdf5_sys::{h5, h5d, h5f, h5p, h5s, h5t};

const LEN: usize = 500_000;

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let (path, name) = (CString::new(arguments[2].as_str()).unwrap(), c"x".as_ptr());
    let expected: Vec<f64> = (0..LEN).map(|i| (i % 1000) as f64).collect();
    let (default, all) = (h5p::H5P_DEFAULT, h5s::H5S_ALL);
    // SAFETY: each buffer has the dataset's length, and the calls are on one thread.
    unsafe {
        assert!(h5::H5open() >= 0);
        let (file, dataset);
        if arguments[1] == "write" {
            let creation = h5p::H5Pcreate(*h5p::H5P_CLS_DATASET_CREATE);
            assert!(h5p::H5Pset_chunk(creation, 1, &60_000) >= 0 && h5p::H5Pset_deflate(creation, 4) >= 0);
            let space = h5s::H5Screate_simple(1, &(LEN as u64), null());
            file = h5f::H5Fcreate(path.as_ptr(), h5f::H5F_ACC_TRUNC, default, default);
            dataset = h5d::H5Dcreate2(file, name, *h5t::H5T_NATIVE_FLOAT, space, default, creation, default);
            assert!(h5d::H5Dwrite(dataset, *h5t::H5T_NATIVE_DOUBLE, all, all, default, expected.as_ptr().cast()) >= 0);
        } else {
            let mut found = vec![-1.0; LEN];
            file = h5f::H5Fopen(path.as_ptr(), h5f::H5F_ACC_RDONLY, default);
            dataset = h5d::H5Dopen2(file, name, default);
            assert!(h5d::H5Dread(dataset, *h5t::H5T_NATIVE_DOUBLE, all, all, default, found.as_mut_ptr().cast()) >= 0);
            assert!(found == expected);
        }
        assert!(h5d::H5Dclose(dataset) >= 0 && h5f::H5Fclose(file) >= 0);
    }
}
