//! `h5jet doctor`.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::PathBuf;

use h5jet::runtime::report::DISABLED;
use h5jet::runtime::settings::cpus;
use h5jet::runtime::stderr::printable;

use crate::launch::{self, LaunchOptions, Variables};
use crate::survey::{Found, Survey, usual_python};
use crate::{CommandError, print, round_trip};

const LATER: &str =
    "if it loads HDF5 later or starts a program that does, `h5jet run --report` shows what is accelerated";

struct Findings {
    well: bool,
}

impl Findings {
    fn say(&mut self, good: bool, text: impl Display) -> Result<(), CommandError> {
        self.well &= good;
        print(format!("{:8} {}\n", if good { "ok" } else { "PROBLEM" }, printable(&text.to_string())))
    }

    /// Checks the installation and the cores. Returns the variables that switch the connector on, or none if it cannot
    /// be switched on.
    fn installation(&mut self) -> Result<Option<Variables>, CommandError> {
        let checked = plugin_and_variables();
        match &checked {
            Ok((plugin, _)) => {
                let folder = plugin.parent().unwrap_or(plugin).display();
                self.say(true, format_args!("h5jet {} in {folder}", env!("CARGO_PKG_VERSION")))?
            }
            Err(failure) => self.say(false, failure)?,
        }
        let remark = match (std::env::var("H5JET_THREADS").ok().filter(|set| !set.is_empty()), cpus::usable()) {
            (Some(threads), _) => format!("; H5JET_THREADS={threads} decides how many threads run"),
            (None, 1) => "; affinity, a CPU quota or other ranks may be the limit".into(),
            (None, _) => String::new(),
        };
        self.say(true, format_args!("usable cores: {}{remark}", cpus::usable()))?;
        Ok(checked.ok().map(|(_, variables)| variables))
    }

    fn hdf5(
        &mut self,
        Found { user, version, library, objection }: &Found,
        with: Option<&Variables>,
    ) -> Result<(), CommandError> {
        let place = library.as_ref().map_or("static".into(), |path| path.display().to_string());
        let verdict = match objection {
            Some(objection) => objection,
            None if version.is_wrapped() => "is supported on the hooked route only, without rules",
            None => "is supported on both routes",
        };
        self.say(objection.is_none(), format_args!("{user} uses {version} ({place}), which {verdict}"))?;
        match (objection, library, with) {
            (None, Some(library), Some(variables)) => match round_trip::prove(library, variables) {
                Ok(()) => self.say(true, "  round trip: written through h5jet, and read back equal without it"),
                Err(failure) => self.say(false, format_args!("  round trip: {failure}")),
            },
            (None, None, _) => {
                self.say(true, "  only the program can reach a static HDF5: try it with `h5jet run --report`")
            }
            _ => Ok(()),
        }
    }
}

/// Returns the connector's path and the variables that switch it on. Fails if h5jet is disabled.
fn plugin_and_variables() -> Result<(PathBuf, Variables), CommandError> {
    let variables = launch::variables(&LaunchOptions::default())?;
    if launch::settings(&variables)?.disable {
        return Err(DISABLED.into());
    }
    Ok((launch::plugin()?, variables))
}

/// Prints the findings on a program, or on the usual programs if none is named. Returns whether all is well.
pub fn examine(program: Option<OsString>) -> Result<bool, CommandError> {
    let names = match &program {
        Some(name) => vec![name.clone()],
        None => usual_python().into_iter().chain(["h5repack".into()]).map(OsString::from).collect(),
    };
    let surveys: Vec<_> = names.iter().map(|name| Survey::of(name)).collect();
    let mut findings = Findings { well: true };
    let variables = findings.installation()?;
    for survey in &surveys {
        for found in &survey.found {
            findings.hdf5(found, variables.as_ref())?;
        }
        for name in &survey.missing {
            findings
                .say(false, format_args!("the library {name} is not found; load its module, or set LD_LIBRARY_PATH"))?;
        }
    }
    if surveys.iter().all(|survey| survey.found.is_empty()) {
        // A program may load HDF5 as it runs, as R and GDAL do.
        let (good, text) = match (program.as_ref().map(|name| name.display()), &surveys[0]) {
            (None, _) => (false, "no HDF5 was found on PATH; name your program: h5jet doctor PROGRAM".into()),
            (Some(name), Survey { program: None, .. }) => (false, format!("{name} is not found; give its path")),
            (Some(name), Survey { has_renamed: true, .. }) => {
                (true, format!("{name} has a private HDF5 with renamed symbols, which runs as it does without h5jet"))
            }
            (Some(name), Survey { is_python: true, .. }) => {
                (true, format!("{name} has no h5py, netCDF4 or PyTables; {LATER}"))
            }
            (Some(name), _) => (true, format!("{name} is not linked to HDF5; {LATER}")),
        };
        findings.say(good, text)?;
    }
    #[cfg(feature = "device")]
    crate::devices::examine(|good, text| findings.say(good, text))?;
    Ok(findings.well)
}
