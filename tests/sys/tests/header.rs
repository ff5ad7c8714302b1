//! `include/h5jet.h`, against the functions that it declares.

use std::path::Path;

#[test]
fn the_header_is_what_cbindgen_makes() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let bindings = cbindgen::Builder::new().with_config(config).with_src(root.join("plugin/vol/src/api.rs")).generate();
    let (mut fresh, header) = (Vec::new(), root.join("include/h5jet.h"));
    bindings.unwrap().write(&mut fresh);
    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write(&header, &fresh).unwrap();
    }
    assert!(std::fs::read(header).unwrap() == fresh, "the header is stale: run UPDATE_HEADER=1 scripts/test.sh");
}
