fn main() {
    // H5close unloads plugins, but our threads and fork handlers live on.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
