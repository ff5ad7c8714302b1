//! The connector in an executable that has HDF5 linked in. `scripts/test.sh` builds the plugin first.

use std::path::Path;
use std::process::Command;

#[test]
fn a_static_host_is_accelerated_and_reads_back_equal_values_alone() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let (file, report) = (folder.join("static.h5"), folder.join("static.json"));
    let run = |action: &str, connector: &str| {
        let _ = std::fs::remove_file(&report);
        let output = Command::new(env!("CARGO_BIN_EXE_h5jet-sys-tests"))
            .args([action.as_ref(), file.as_os_str()])
            .env("HDF5_VOL_CONNECTOR", connector)
            .env("HDF5_PLUGIN_PATH", concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/plugins"))
            .env("H5JET_REPORT", &report)
            .output()
            .unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
        std::fs::read(&report).ok().map(|json| serde_json::from_slice::<serde_json::Value>(&json).unwrap())
    };
    assert_eq!(run("write", "h5jet").unwrap()["datasets"][0]["chunks_encoded"], 9);
    assert_eq!(run("read", ""), None);
    assert_eq!(run("read", "h5jet").unwrap()["datasets"][0]["chunks_decoded"], 9);
}
