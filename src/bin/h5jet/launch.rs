//! The variables that switch the connector on, after checking all that could make them harmful.

use std::ffi::{CStr, CString, OsString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use h5jet::config::launch::{PLUGIN, selection};
use h5jet::config::{self, Settings};
use h5jet::elf::Image;
use h5jet::host::Library;

use crate::Failure;
use crate::survey::Survey;

pub type Variables = Vec<(&'static str, OsString)>;

#[derive(clap::Args, Default)]
pub struct Options {
    /// Threads that filter [default: the cores that the program may use]
    #[arg(long, value_name = "N", value_parser = threads)]
    threads: Option<usize>,
    /// Memory for buffers and caches, such as 512M or 2GiB [default: 256M]
    #[arg(long, value_name = "SIZE", value_parser = memory)]
    memory: Option<String>,
    /// Choose the filters of new datasets, such as '/temp*=fz:abs=0.01;/*=shuffle+zstd:3'. The first match wins
    #[arg(long, value_name = "RULES", value_parser = rules)]
    compress: Vec<String>,
    /// Also run FZ and ZFP on a device: gpu, or opencl:N as `h5jet doctor` lists them [default: cpu]
    #[arg(long, value_parser = device)]
    device: Option<String>,
    /// Let idle MPI ranks compress for busy ones: node, or all to reach other nodes too [default: off]
    #[arg(long, value_name = "REACH", value_parser = ranks)]
    ranks: Option<String>,
    /// At exit, print a table on stderr, or write JSON to FILE; %p in it is the process id
    #[arg(long, value_name = "FILE", require_equals = true, num_args = 0..=1, default_missing_value = "stderr")]
    report: Option<PathBuf>,
    /// Write a timeline for Perfetto to FILE; %p in it is the process id
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

fn threads(text: &str) -> Result<usize, Failure> {
    config::thread_count(text.trim()).map_err(|accepted| format!("give {accepted}"))
}

fn memory(text: &str) -> Result<String, Failure> {
    config::size(text.trim()).map(|_| text.into()).map_err(|accepted| format!("give {accepted}"))
}

fn rules(text: &str) -> Result<String, Failure> {
    config::compress(text.trim()).map(|_| text.into()).map_err(|accepted| format!("give {accepted}"))
}

fn device(text: &str) -> Result<String, Failure> {
    config::device(text.trim()).map(|_| text.into()).map_err(|accepted| format!("give {accepted}"))
}

fn ranks(text: &str) -> Result<String, Failure> {
    config::ranks(text.trim()).map(|_| text.into()).map_err(|accepted| format!("give {accepted}"))
}

/// What to set for these options, on top of the current environment.
pub fn variables(options: &Options, survey: &Survey) -> Result<Variables, Failure> {
    let mut variables = Vec::from(selection(&plugin_folder()?, survey.netcdf_packages().as_deref())?);
    let chosen = [
        ("H5JET_THREADS", options.threads.map(|count| count.to_string().into())),
        ("H5JET_MEMORY", options.memory.clone().map(OsString::from)),
        ("H5JET_COMPRESS", options.compress.first().map(|_| options.compress.join(";").into())),
        ("H5JET_DEVICE", options.device.clone().map(OsString::from)),
        ("H5JET_RANKS", options.ranks.clone().map(OsString::from)),
        ("H5JET_REPORT", options.report.clone().map(OsString::from)),
        ("H5JET_TRACE", options.trace.clone().map(OsString::from)),
    ];
    variables.extend(chosen.into_iter().filter_map(|(name, value)| Some((name, value?))));
    settings(&variables).map(|_| variables)
}

/// What the connector will make of the environment, with `variables` set. Mistakes that it would only warn of are refused.
pub fn settings(variables: &Variables) -> Result<Settings, Failure> {
    let inherited = std::env::vars_os().filter(|(name, _)| variables.iter().all(|(set, _)| name != set));
    let all = inherited.chain(variables.iter().map(|(name, value)| (name.into(), value.clone())));
    let (settings, mistakes) = Settings::parse(all, config::cpus::usable());
    if mistakes.is_empty() { Ok(settings) } else { Err(mistakes.join(". ")) }
}

pub fn own_path() -> Result<PathBuf, Failure> {
    std::env::current_exe().map_err(|error| format!("cannot find our own file: {error}; mount /proc"))
}

/// The folder of the plugin that was installed, or built, with this command.
pub fn plugin_folder() -> Result<PathBuf, Failure> {
    let command = own_path()?;
    let beside = command.with_file_name(PLUGIN);
    let installed = command.ancestors().nth(2).unwrap_or(Path::new("/")).join("lib/hdf5/plugin").join(PLUGIN);
    let mut plugin = if !installed.exists() && beside.exists() { beside } else { installed };
    // HDF5 2.x crashes if it cannot load the connector that it is told to.
    check(&plugin).map_err(|flaw| format!("the plugin {} {flaw}; install h5jet again", plugin.display()))?;
    plugin.pop();
    Ok(plugin)
}

#[allow(unsafe_code)]
fn check(plugin: &Path) -> Result<(), String> {
    std::fs::File::open(plugin).map_err(|error| format!("cannot be read: {error}"))?;
    Image::open(plugin).ok_or("is damaged")?;
    let get = open(plugin, c"h5jet_version").map_err(|error| format!("cannot be loaded: {error}"))?;
    // SAFETY: the function has this signature in every release, and returns a constant.
    let version = unsafe { CStr::from_ptr(get.function::<extern "C" fn() -> *const c_char>("h5jet_version")?()) };
    let (version, own) = (version.to_string_lossy(), env!("CARGO_PKG_VERSION"));
    if version == own { Ok(()) } else { Err(format!("is of release {version}, and this command of {own}")) }
}

/// Loads the library at `path`, which defines `symbol`.
#[allow(unsafe_code)]
pub fn open(path: &Path, symbol: &CStr) -> Result<&'static Library, String> {
    let path = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
    // SAFETY: the names end in NUL, and a failure of either call leaves a message.
    unsafe {
        let handle = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY);
        let address = if handle.is_null() { handle } else { libc::dlsym(handle, symbol.as_ptr()) };
        if address.is_null() {
            return Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into());
        }
        Library::containing(address as usize).ok_or("it is not in memory".into())
    }
}
