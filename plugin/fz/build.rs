fn main() {
    // H5close unloads plugins, but other copies of HDF5 and our threads' destructors live on.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
