//! The connector in executables that have HDF5 linked in. `scripts/test.sh` builds the plugin and the command first.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

struct Trial {
    folder: PathBuf,
}

struct Outcome {
    success: bool,
    said: String,
    report: Option<Value>,
}

impl Trial {
    fn new(name: &str) -> Trial {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        let _ = std::fs::remove_dir_all(&folder);
        std::fs::create_dir(&folder).unwrap();
        Trial { folder }
    }

    /// Links `tests/programs/lifecycle.c` as `./program`.
    fn linked(name: &str, flags: &[&str]) -> Trial {
        Trial::with_program(name, "lifecycle.c", flags)
    }

    fn with_program(name: &str, source: &str, flags: &[&str]) -> Trial {
        let (trial, include) = (Trial::new(name), Path::new(env!("HDF5_INCLUDE")));
        let archive = |folder: PathBuf, prefix: &str| {
            let files = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
            let named = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().starts_with(prefix);
            files.filter(named).find(|path| path.extension().is_some_and(|end| end == "a")).unwrap()
        };
        let mut compiler = Command::new("cc");
        compiler.arg(format!("{ROOT}/tests/programs/{source}")).arg("-I").arg(include).args(["-o", "program"]);
        compiler.args([
            archive(include.with_file_name("lib"), "libhdf5"),
            archive(Path::new(env!("ZLIB_ROOT")).join("lib"), "libz"),
        ]);
        let output =
            compiler.args(["-lm", "-ldl", "-pthread"]).args(flags).current_dir(&trial.folder).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        trial
    }

    fn run(&self, connector: &str, command: &[&str]) -> Outcome {
        let report = self.folder.join("report.json");
        let _ = std::fs::remove_file(&report);
        let plugins = if connector.is_empty() { String::new() } else { format!("{ROOT}/target/plugins:") };
        let path = format!("{plugins}{}", self.folder.display());
        let output = Command::new(if command[0] == "h5jet" {
            format!("{ROOT}/target/release/h5jet")
        } else {
            command[0].into()
        })
        .args(&command[1..])
        .current_dir(&self.folder)
        .env("HDF5_VOL_CONNECTOR", connector)
        .env("HDF5_PLUGIN_PATH", path)
        .env("H5JET_REPORT", &report)
        .output()
        .unwrap();
        assert!(output.status.code().is_some(), "{command:?} crashed");
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into();
        let report = std::fs::read(&report).ok().map(|json| serde_json::from_slice(&json).unwrap());
        Outcome { success: output.status.success(), said, report }
    }

    fn assert_written(&self) {
        assert_eq!(self.run("", &["./program", "verify"]).said, "closed\nx\n");
    }
}

#[test]
fn a_static_host_that_exports_hdf5_is_accelerated_and_reads_back_equal_values_alone() {
    let trial = Trial::new("exported");
    let run = |action: &str, connector: &str| {
        let outcome = trial.run(connector, &[env!("CARGO_BIN_EXE_h5jet-sys-tests"), action, "x.h5"]);
        assert!(outcome.success && outcome.said.is_empty(), "{}", outcome.said);
        outcome.report
    };
    assert_eq!(run("write", "h5jet").unwrap()["datasets"][0]["chunks_encoded"], 9);
    assert_eq!(run("read", ""), None);
    assert_eq!(run("read", "h5jet").unwrap()["datasets"][0]["chunks_decoded"], 9);
}

#[test]
fn a_symbol_table_is_enough() {
    for flags in [&["-pie"][..], &["-no-pie"], &["-rdynamic", "-s"]] {
        let trial = Trial::linked("symbols", flags);
        let outcome = trial.run("", &["h5jet", "run", "./program", "h5close"]);
        assert!(outcome.success && outcome.said.is_empty(), "{}", outcome.said);
        assert_eq!(outcome.report.unwrap()["datasets"][1]["chunks_encoded"], 20);
        assert_eq!(trial.run("", &["./program", "verify"]).said, "closed\nlater\nx\n");
        assert!(trial.run("", &["h5jet", "doctor", "./program"]).success);
    }
}

#[test]
fn a_program_that_cannot_be_reached_gets_the_remedy_and_runs_without_us() {
    for (flag, remedy) in [("-s", "do not strip"), ("-Wl,--gc-sections", "-rdynamic"), ("-static", "without -static")] {
        let trial = Trial::linked("unreachable", &[flag]);
        let (doctor, run) = (["h5jet", "doctor", "./program"], ["h5jet", "run", "./program", "close"]);
        for (outcome, success) in [(trial.run("", &doctor), false), (trial.run("", &run), true)] {
            assert!(outcome.success == success && outcome.said.contains(remedy), "{flag}: {}", outcome.said);
        }
        trial.assert_written();
    }
}

#[test]
fn a_copy_with_renamed_symbols_runs_as_before_in_silence() {
    let trial = Trial::linked("renamed", &[]);
    let listed = trial.run("", &["nm", "--format=just-symbols", "program"]).said;
    let names: BTreeSet<_> = listed.lines().filter(|name| name.starts_with("H5")).collect();
    let renames: String = names.into_iter().map(|name| format!("{name} itk_{name}\n")).collect();
    std::fs::write(trial.folder.join("renames"), renames).unwrap();
    assert!(trial.run("", &["objcopy", "--redefine-syms=renames", "program"]).success);
    let outcome = trial.run("", &["h5jet", "run", "./program", "close"]);
    assert!(outcome.success && outcome.said.is_empty(), "{}", outcome.said);
    assert_eq!(outcome.report.unwrap()["datasets"], Value::Array(Vec::new()));
    trial.assert_written();
    let doctor = trial.run("", &["h5jet", "doctor", "./program"]);
    assert!(doctor.success && doctor.said.contains("renamed symbols"), "{}", doctor.said);
}

#[test]
fn a_script_hides_a_program_that_cannot_be_reached_and_it_runs_in_silence() {
    for flag in ["-s", "-Wl,--gc-sections"] {
        let trial = Trial::linked("hidden", &[flag]);
        let outcome = trial.run("", &["h5jet", "run", "sh", "-c", "./program close"]);
        assert!(outcome.success && outcome.said.is_empty(), "{flag}: {}", outcome.said);
        trial.assert_written();
    }
}

#[test]
fn the_programs_own_code_still_finds_the_variable_unset() {
    let trial = Trial::with_program("asking", "variables.c", &["-DHDF5"]);
    let asked = ["h5jet", "run", "env", "-u", "HDF5_VOL_CONNECTOR", "./program", "HDF5_VOL_CONNECTOR"];
    assert_eq!(trial.run("", &asked).said, "unset\n");
}

#[test]
fn enable_reaches_the_callers_static_hdf5_after_it_has_started() {
    let (include, built) = (format!("-I{ROOT}/include"), format!("{ROOT}/target/release"));
    let flags = [&include, &format!("-L{built}"), &format!("-Wl,-rpath,{built}"), "-lh5jet_vol"];
    let outcome = Trial::with_program("enable", "api.c", &flags).run("", &["./program", "enable"]);
    assert!(outcome.success && outcome.said.is_empty(), "{}", outcome.said);
    assert_eq!(outcome.report.unwrap()["datasets"][0]["chunks_encoded"], 40);
}

#[test]
fn with_the_variables_set_by_hand_it_says_the_same_and_does_not_crash() {
    let outcome = Trial::linked("stripped", &["-s"]).run("h5jet", &["./program", "close"]);
    assert!(!outcome.success && outcome.said.contains("do not strip"), "{}", outcome.said);
    let trial = Trial::linked("pruned", &["-Wl,--gc-sections"]);
    let outcome = trial.run("h5jet", &["./program", "close"]);
    assert!(outcome.success && outcome.said.contains("-rdynamic"), "{}", outcome.said);
    trial.assert_written();
}

#[test]
fn a_filter_that_declares_itself_safe_runs_on_the_workers_unless_it_is_linked_to_hdf5_directly() {
    let row = |trial: &Trial| {
        let outcome = trial.run("h5jet", &["./program"]);
        assert!(outcome.success && outcome.said.is_empty(), "{}", outcome.said);
        outcome.report.unwrap()["datasets"][0].take()
    };
    let trial = Trial::with_program("declared", "own_filter.c", &["-rdynamic"]);
    for (habit, chunks) in [("-DDECLARES", 64), ("-DSILENT", 0)] {
        let source = format!("{ROOT}/tests/programs/unruly.c");
        let plugin =
            ["-shared", "-fPIC", "-DID=400", "-DALLOCATES", habit, "-I", env!("HDF5_INCLUDE"), "-o", "libunruly.so"];
        assert!(trial.run("", &[&["cc", &source][..], &plugin].concat()).success);
        assert_eq!(row(&trial)["chunks_encoded"], chunks);
    }
    let linked = Trial::with_program("declared", "own_filter.c", &["-rdynamic", "-DOWN", "-DDECLARES"]);
    assert_eq!(row(&linked)["forwarded_because"]["filter needs the calling thread"], 2);
}
