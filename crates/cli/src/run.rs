//! `h5jet run`.

use std::ffi::{CString, OsStr, OsString};
use std::fs::{File, OpenOptions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use h5jet::runtime::report::{DISABLED, Report, job, with_process_id};
use h5jet::runtime::settings::{ReportTo, Settings};
use h5jet::runtime::stderr::{print, warn};

use crate::launch::{self, LaunchOptions, Variables};
use crate::survey::Survey;
use crate::{CommandError, collector};

/// Replaces this process with the program. Returns only if the program could not be started.
pub fn run(options: &LaunchOptions, command: &[OsString]) -> Result<u8, CommandError> {
    if command.get(1).is_some_and(|word| word == "--") && command[0].as_bytes().ends_with(b".json") {
        return Err(format!("to send the report to a file, write --report={}", command[0].display()));
    }
    let settings = launch::settings(&launch::chosen(options))?;
    let variables = if settings.disable { stay_off(&settings)? } else { switch_on(options, &settings, &command[0])? };
    let error = exec(command, &variables);
    let remedy =
        if error.kind() == ErrorKind::NotFound { "check its name and PATH" } else { "check that it is executable" };
    warn(format_args!("cannot run {}: {error}; {remedy}", command[0].display()));
    Ok(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}

/// Prepares for a run with h5jet disabled, in which the program gets no variable. Nothing of ours will be there at the
/// program's exit, so any report is made now.
fn stay_off(settings: &Settings) -> Result<Variables, CommandError> {
    let report = Report::of_nothing(vec![DISABLED.into()]);
    match &settings.report {
        Some(ReportTo::File(pattern)) => {
            prepare(pattern, "report", "")?;
            std::fs::write(with_process_id(pattern), report.json())
                .map_err(|error| format!("cannot write the report to {}: {error}", pattern.display()))?;
        }
        Some(ReportTo::Stderr) => {
            let _ = print(&report.table(false));
        }
        None => {}
    }
    if let Some(pattern) = &settings.trace {
        prepare(pattern, "trace", "[]\n")?;
    }
    Ok(Vec::new())
}

fn switch_on(options: &LaunchOptions, settings: &Settings, program: &OsStr) -> Result<Variables, CommandError> {
    let mut variables = launch::variables(options)?;
    let survey = Survey::of(program);
    if survey.program.is_some() {
        if let Some(pattern) = &settings.trace {
            prepare(pattern, "trace", "[]\n")?;
            // These paths are absolute, so that a script may change directory.
            variables.push(("H5JET_TRACE", pattern.into()));
        }
        if let Some(ReportTo::File(pattern)) = &settings.report {
            prepare(pattern, "report", &Report::of_nothing(survey.objections().collect()).json())?;
            variables.push(("H5JET_REPORT", pattern.into()));
        }
        #[cfg(feature = "ranks")]
        if settings.ranks != h5jet::runtime::settings::Ranks::Off {
            crate::helper::start(settings);
        }
    }
    if let Some(why) = survey.fatal_objections() {
        warn(format_args!("{why}. Running it without h5jet; nothing is accelerated."));
        variables.clear();
    } else {
        for objection in survey.objections() {
            warn(objection);
        }
        if std::env::var_os("H5JET_PROGRESS").is_none_or(|value| value.is_empty()) {
            variables.push(("H5JET_PROGRESS", "on".into()));
        }
        if let Some(destination) = &settings.report
            && survey.program.is_some()
            && starts_job(options, settings, destination)
        {
            variables.extend(collector::start(destination, &settings.jobs));
        }
    }
    Ok(variables)
}

/// Whether the program's processes are to get one report of their own. They do not if each has its file, or if the
/// setting was only inherited from a job that they are part of.
fn starts_job(options: &LaunchOptions, settings: &Settings, destination: &ReportTo) -> bool {
    let is_for_each = matches!(destination, ReportTo::File(pattern) if with_process_id(pattern) != *pattern);
    let is_inherited =
        !options.asks_for_report() && settings.jobs.iter().any(|name| job::reports_to(name, destination));
    !is_for_each && !is_inherited
}

/// Finds out now, and not after the work, that a file cannot be written. The file is given the contents `empty`, so
/// that a program that never loads the connector leaves no earlier run's file in place.
fn prepare(pattern: &Path, what: &str, empty: &str) -> Result<(), CommandError> {
    let path = with_process_id(pattern);
    let outcome = if path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir()) {
        // A pipe or a device: opening it could wait, or end its reader's input.
        Ok(())
    } else if is_hdf5(&path) {
        Err(std::io::Error::other("it is an HDF5 file, which would be lost"))
    } else if path == pattern {
        File::create(&path).and_then(|mut file| file.write_all(empty.as_bytes()))
    } else {
        // The program may be a script, whose children have other ids.
        OpenOptions::new().create(true).append(true).open(&path).and_then(|_| std::fs::remove_file(&path))
    };
    outcome.map_err(|error| format!("cannot write the {what} to {}: {error}; give a writable file", pattern.display()))
}

fn is_hdf5(path: &Path) -> bool {
    let mut signature = [0; 4];
    File::open(path).and_then(|mut file| file.read_exact(&mut signature)).is_ok() && signature == *b"\x89HDF"
}

/// Sets the variables and executes the command, and returns only the error if that fails. The standard library's `exec`
/// would reset the signal mask and SIGPIPE.
#[allow(unsafe_code)]
fn exec(command: &[OsString], variables: &Variables) -> std::io::Error {
    let words: Vec<_> =
        command.iter().map(|word| CString::new(word.as_bytes()).expect("arguments have no NUL")).collect();
    let pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect();
    // SAFETY: we have one thread, and the list of C strings ends in a null.
    unsafe {
        for (name, value) in variables {
            std::env::set_var(name, value);
        }
        libc::execvp(pointers[0], pointers.as_ptr());
    }
    std::io::Error::last_os_error()
}
