//! `h5jet advise`: samples files, and proposes rules for the program that writes them.
//!
//! [`study`] has each file read by a [`reader`], in a process of its own. [`compose`] chooses the rules from what was
//! found, and [`advice`] is the result, which is shown as [`text`], as JSON or as a [`page`].

mod advice;
mod bounds;
mod budget;
mod candidates;
mod chart;
mod child;
mod compose;
mod effect;
mod figures;
mod finding;
mod inputs;
mod kin;
mod messages;
mod numbers;
mod options;
mod page;
mod palette;
mod patterns;
pub mod reader;
mod study;
mod text;

use std::ffi::OsString;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::time::Duration;

use h5jet::runtime::stderr::warn;

use crate::survey::{Found, Survey, usual_python};
use crate::{CommandError, print};
use advice::Advice;
use child::Readers;
pub use options::Options;
use study::Study;

/// Prints the advice. Returns whether everything could be read.
pub fn advise(options: &Options) -> Result<bool, CommandError> {
    if let Some(page) = &options.html {
        inputs::check_page(page, &options.files)?;
    }
    let (hdf5, library) = find_hdf5(options.program.as_ref())?;
    let readers = Readers { library: &library, timeout: Duration::from_secs(options.timeout) };
    let study = Study::of(options, &readers);
    let rules = compose::compose(&study.findings);
    let figures = if options.html.is_some() { figures::gather(&study, &rules) } else { figures::Figures::new() };
    study.finish();

    let advice = Advice::new(&study, &rules, &hdf5);
    for file in &advice.files {
        if let Some(error) = file.error {
            warn(format_args!("{} {error}", file.path));
        }
    }
    if options.json {
        let mut out = BufWriter::new(std::io::stdout());
        let written = serde_json::to_writer_pretty(&mut out, &advice).map_err(std::io::Error::from);
        written.and_then(|()| writeln!(out)).and_then(|()| out.flush()).map_err(|it| format!("cannot print: {it}"))?;
    } else {
        print(text::render(&advice, options.all))?;
    }
    if let Some(page) = &options.html {
        inputs::check_page(page, &options.files)?;
        let written = std::fs::write(page, page::render(&advice, &figures));
        written.map_err(|error| format!("cannot write {}: {error}", page.display()))?;
    }
    Ok(advice.is_complete())
}

/// Finds a shared HDF5 where `doctor` looks. The newest is taken, since it opens the most files.
fn find_hdf5(program: Option<&OsString>) -> Result<(Found, PathBuf), CommandError> {
    let names = match program {
        Some(name) => vec![name.clone()],
        None => usual_python().into_iter().chain(["h5repack".into()]).map(OsString::from).collect(),
    };
    let mut why = "has no HDF5 that can be seen without running it".to_owned();
    for name in &names {
        let survey = Survey::of(name);
        if survey.program.is_none() {
            why = "is not found".into();
        } else if let Some(missing) = survey.missing.first() {
            why = format!("needs the library {missing}, which is not found");
        } else if let Some(found) = survey.found.first() {
            why = format!("has {}, but not as a shared library from 1.10.3 to 2.x", found.version);
        }
        let usable = survey.found.into_iter().rev().filter(|found| found.objection.is_none());
        let shared = usable.filter_map(|found| found.library.clone().map(|library| (found, library)));
        if let Some(newest) = shared.max_by_key(|(found, _)| found.version.0) {
            return Ok(newest);
        }
    }
    let remedy = "give --program a Python that has h5py or netCDF4, or a program that is linked to HDF5";
    Err(match program {
        Some(name) => format!("{} {why}; {remedy}", name.display()),
        None => format!("no HDF5 to read the files with was found on PATH; {remedy}"),
    })
}
