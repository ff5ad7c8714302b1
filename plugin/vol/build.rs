fn main() {
    // H5close unloads plugins, but our threads and fork handlers live on.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // A program that links to the C API and an HDF5 that loads the plugin then share one copy.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libh5jet_vol.so");
}
