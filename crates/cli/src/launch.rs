//! The variables that switch the connector on, after checking all that could make them harmful.

use std::ffi::{CStr, CString, OsString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use h5jet::runtime::settings::{self, Settings};
use h5jet_loader::Library;
use h5jet_loader::elf::Image;
pub use h5jet_loader::launch::Variables;
use h5jet_loader::launch::{PLUGIN, PRELOAD, check_selection, preloading};

use crate::CommandError;

#[derive(clap::Args, Default)]
pub struct LaunchOptions {
    /// Threads that filter [default: the cores that the program may use]
    #[arg(long, value_name = "N", value_parser = threads)]
    threads: Option<usize>,
    /// Memory for buffers and caches, such as 512M or 2GiB [default: 256M]
    #[arg(long, value_name = "SIZE", value_parser = memory)]
    memory: Option<String>,
    /// Choose the filters of new datasets, such as '/temp*=round:abs=0.01;/*=shuffle+deflate'. The first match wins
    #[arg(long, value_name = "RULES", value_parser = rules)]
    compress: Vec<String>,
    /// Also run FZ and ZFP on a device: gpu, or opencl:N as `h5jet doctor` lists them [default: cpu]
    #[arg(long, value_parser = device)]
    device: Option<String>,
    /// Let idle MPI ranks compress for busy ones: node, or all to reach other nodes too [default: off]
    #[arg(long, value_name = "REACH", value_parser = ranks)]
    ranks: Option<String>,
    /// At exit, print a table on stderr, or write JSON to FILE; %p in it gives a file for each process id
    #[arg(long, value_name = "FILE", require_equals = true, num_args = 0..=1, default_missing_value = "stderr")]
    report: Option<PathBuf>,
    /// Write a timeline for Perfetto to FILE; %p in it is the process id
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

impl LaunchOptions {
    pub fn asks_for_report(&self) -> bool {
        self.report.is_some()
    }
}

fn threads(text: &str) -> Result<usize, CommandError> {
    settings::thread_count(text.trim()).map_err(|accepted| format!("give {accepted}"))
}

fn memory(text: &str) -> Result<String, CommandError> {
    settings::size(text.trim()).map(|_| text.into()).map_err(|accepted| format!("give {accepted}"))
}

fn rules(text: &str) -> Result<String, CommandError> {
    settings::compress(text.trim()).map(|_| text.into()).map_err(|accepted| format!("give {accepted}"))
}

fn device(text: &str) -> Result<String, CommandError> {
    settings::device(text.trim()).map(|_| text.into()).map_err(|accepted| format!("give {accepted}"))
}

fn ranks(text: &str) -> Result<String, CommandError> {
    settings::ranks(text.trim()).map(|_| text.into()).map_err(|accepted| format!("give {accepted}"))
}

/// The variables that switch the connector on with these options, on top of the current environment.
pub fn variables(options: &LaunchOptions) -> Result<Variables, CommandError> {
    let chosen = chosen(options);
    settings(&chosen)?;
    check_selection()?;
    plugin()?;
    Ok([preloading(&preload()?)?, chosen].concat())
}

/// The variables that these options set.
pub fn chosen(options: &LaunchOptions) -> Variables {
    let chosen = [
        ("H5JET_THREADS", options.threads.map(|count| count.to_string().into())),
        ("H5JET_MEMORY", options.memory.clone().map(OsString::from)),
        ("H5JET_COMPRESS", options.compress.first().map(|_| options.compress.join(";").into())),
        ("H5JET_DEVICE", options.device.clone().map(OsString::from)),
        ("H5JET_RANKS", options.ranks.clone().map(OsString::from)),
        ("H5JET_REPORT", options.report.clone().map(OsString::from)),
        ("H5JET_TRACE", options.trace.clone().map(OsString::from)),
    ];
    chosen.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// The settings that the connector will read from the environment, with `variables` set. Mistakes that the connector
/// would only warn of are refused.
pub fn settings(variables: &Variables) -> Result<Settings, CommandError> {
    let inherited = std::env::vars_os().filter(|(name, _)| variables.iter().all(|(set, _)| name != set));
    let all = inherited.chain(variables.iter().map(|(name, value)| (name.into(), value.clone())));
    let (settings, mistakes) = Settings::parse(all, settings::cpus::usable());
    if mistakes.is_empty() { Ok(settings) } else { Err(mistakes.join(". ")) }
}

pub fn own_path() -> Result<PathBuf, CommandError> {
    std::env::current_exe().map_err(|error| format!("cannot find our own file: {error}; mount /proc"))
}

/// The path of the connector that was installed, or built, with this command.
#[allow(unsafe_code)]
pub fn plugin() -> Result<PathBuf, CommandError> {
    let (path, library) = checked("lib/hdf5/plugin", PLUGIN, c"h5jet_version")?;
    // SAFETY: the function has this signature in every release, and returns a constant.
    let version = unsafe { CStr::from_ptr(library.function::<extern "C" fn() -> *const c_char>("h5jet_version")?()) };
    let version = version.to_string_lossy();
    let own = env!("CARGO_PKG_VERSION");
    if version == own {
        Ok(path)
    } else {
        Err(broken(&path, format!("is of release {version}, and this command of {own}")))
    }
}

fn preload() -> Result<PathBuf, CommandError> {
    checked("lib/h5jet", PRELOAD, c"h5jet_preload_watch").map(|(path, _)| path)
}

/// Loads one of our libraries, from `folder` in an installation or from beside a command that was only built. A program
/// would run without a library that does not load, slowly and with no word of why.
fn checked(folder: &str, name: &str, symbol: &CStr) -> Result<(PathBuf, &'static Library), CommandError> {
    let command = own_path()?;
    let beside = command.with_file_name(name);
    let installed = command.ancestors().nth(2).unwrap_or(Path::new("/")).join(folder).join(name);
    let path = if !installed.exists() && beside.exists() { beside } else { installed };
    std::fs::File::open(&path).map_err(|error| broken(&path, format!("cannot be read: {error}")))?;
    if Image::open(&path).is_none() {
        return Err(broken(&path, "is damaged".into()));
    }
    let library = open(&path, symbol).map_err(|error| broken(&path, format!("cannot be loaded: {error}")))?;
    Ok((path, library))
}

fn broken(library: &Path, problem: String) -> CommandError {
    format!("{} {problem}; install h5jet again", library.display())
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
