fn main() {
    // Rust's runtime names the unwinder. If we brought in the system's libgcc_s, it would hide a program's newer one.
    println!("cargo::rustc-link-lib=static:+whole-archive,-bundle=gcc_eh");
    // Other libraries' tables of imports point into this one.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // The connector and the Python module look for it by this name.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libh5jet_preload.so");
}
