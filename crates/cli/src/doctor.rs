//! `h5jet doctor`.

use std::ffi::OsString;
use std::fmt::Display;

use h5jet::config::{DeviceChoice, cpus};
use h5jet::log::printable;
use h5jet::report::DISABLED;
use h5jet_gpu::{Device, Error, Probe, Stream};

use crate::launch::{self, Options, Variables};
use crate::survey::{Found, Survey, usual_python};
use crate::{Failure, print, round_trip};

const LATER: &str =
    "if it loads HDF5 later or starts a program that does, `h5jet run --report` shows what is accelerated";

struct Findings {
    well: bool,
}

impl Findings {
    fn say(&mut self, good: bool, text: impl Display) -> Result<(), Failure> {
        self.well &= good;
        print(format!("{:8} {}\n", if good { "ok" } else { "PROBLEM" }, printable(&text.to_string())))
    }

    /// Returns the variables that switch the connector on, if any can.
    fn installation(&mut self) -> Result<Option<Variables>, Failure> {
        let checked = launch::variables(&Options::default()).and_then(|set| match launch::settings(&set)?.disable {
            true => Err(DISABLED.into()),
            false => Ok((launch::plugin()?, set)),
        });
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

    /// Having none is a problem only if one is asked for.
    fn devices(&mut self) -> Result<(), Failure> {
        match h5jet_gpu::devices() {
            Ok(all) => all.iter().enumerate().try_for_each(|(number, device)| {
                let (kind, name) = (if device.is_gpu { "a GPU" } else { "not a GPU" }, &device.name);
                let verdict = device.objection.map_or(String::new(), |why| format!(", which {why} and cannot be used"));
                self.say(
                    true,
                    format_args!("device opencl:{number}: {name} ({kind}; driver {}){verdict}", device.driver),
                )
            })?,
            Err(Error(cause)) => self.say(true, format_args!("no device, and none is needed: {cause}"))?,
        }
        match launch::settings(&Vec::new()).map(|settings| settings.device) {
            Ok(DeviceChoice::Cpu) | Err(_) => Ok(()),
            Ok(choice) => match h5jet::examine_device(choice) {
                Ok(name) => self.say(true, format_args!("H5JET_DEVICE: {name} gives the CPU's bytes in every kernel")),
                Err(cause) => self.say(false, format_args!("H5JET_DEVICE: {cause}")),
            },
        }
    }

    fn hdf5(
        &mut self,
        Found { user, version, library, objection }: &Found,
        with: Option<&Variables>,
    ) -> Result<(), Failure> {
        let place = library.as_ref().map_or("static".into(), |path| path.display().to_string());
        let verdict = objection.as_deref().unwrap_or("is supported");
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

/// For the benchmark: the bytes a second of a copy on the chosen device, to it, and from it.
pub fn probe() -> Result<String, Failure> {
    let number = launch::settings(&Vec::new())?.device.number();
    let probe = Device::open(number).and_then(|device| Stream::new(device.into())?.probe());
    probe
        .map(|Probe { copy, to_device, from_device }| format!("{copy} {to_device} {from_device}\n"))
        .map_err(|error| error.0)
}

/// Returns whether all is well.
pub fn examine(program: Option<OsString>) -> Result<bool, Failure> {
    let names = program.clone().map_or_else(
        || usual_python().into_iter().chain(["h5repack".into()]).map(OsString::from).collect(),
        |one| vec![one],
    );
    let surveys: Vec<_> = names.iter().map(|name| Survey::of(name)).collect();
    let mut findings = Findings { well: true };
    let variables = findings.installation()?;
    for survey in &surveys {
        survey.found.iter().try_for_each(|found| findings.hdf5(found, variables.as_ref()))?;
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
    findings.devices()?;
    Ok(findings.well)
}
