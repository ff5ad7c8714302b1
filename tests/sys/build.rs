fn main() {
    // Lets the connector find HDF5's functions in the executable.
    println!("cargo::rustc-link-arg-bins=-rdynamic");
    println!("cargo::rustc-env=HDF5_INCLUDE={}", std::env::var("DEP_HDF5_INCLUDE").expect("set by hdf5-sys"));
    println!("cargo::rustc-env=ZLIB_ROOT={}", std::env::var("DEP_Z_ROOT").expect("set by libz-sys"));
}
