//! For the benchmark: `threaded_read FILE THREADS` reads dataset x on HDF5 2.3's own threads, and prints the seconds.

use std::ffi::{CString, c_int, c_uint};
use std::time::Instant;

use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5s::H5S_ALL;
use hdf5_sys::{h5, h5d, h5f, h5s, h5t};

unsafe extern "C" {
    fn H5TSset_internal_threads(count: c_uint) -> c_int;
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let path = CString::new(arguments[1].as_str()).unwrap();
    // SAFETY: the buffer has the dataset's size, and the calls are on one thread.
    unsafe {
        assert!(h5::H5open() >= 0 && H5TSset_internal_threads(arguments[2].parse().unwrap()) >= 0);
        let start = Instant::now();
        let file = h5f::H5Fopen(path.as_ptr(), h5f::H5F_ACC_RDONLY, H5P_DEFAULT);
        let dataset = h5d::H5Dopen2(file, c"x".as_ptr(), H5P_DEFAULT);
        let kind = h5d::H5Dget_type(dataset);
        let bytes = h5s::H5Sget_select_npoints(h5d::H5Dget_space(dataset)) as usize * h5t::H5Tget_size(kind);
        // In huge pages, as NumPy's arrays are.
        let (access, private) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let values = libc::mmap(std::ptr::null_mut(), bytes, access, private, -1, 0);
        assert!(values != libc::MAP_FAILED);
        libc::madvise(values, bytes, libc::MADV_HUGEPAGE);
        assert!(h5d::H5Dread(dataset, kind, H5S_ALL, H5S_ALL, H5P_DEFAULT, values) >= 0);
        assert!(h5d::H5Dclose(dataset) >= 0 && h5f::H5Fclose(file) >= 0);
        println!("{}", start.elapsed().as_secs_f64());
    }
}
