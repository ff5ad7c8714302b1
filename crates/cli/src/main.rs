//! The `h5jet` command.

// Rust's own start-up ignores SIGPIPE and opens closed standard streams, and `run` would pass both on to the program.
#![cfg_attr(not(test), no_main)]
#![deny(unsafe_code)]
#![warn(clippy::undocumented_unsafe_blocks)]

mod advise;
mod collector;
mod companion;
mod completions;
#[cfg(feature = "device")]
mod devices;
mod doctor;
mod env;
#[cfg(feature = "ranks")]
mod helper;
mod launch;
mod report;
mod round_trip;
mod run;
mod survey;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use clap::{CommandFactory, Parser, Subcommand, ValueHint};

use launch::LaunchOptions;
use survey::Survey;

/// A message with a cause and a remedy.
type CommandError = String;

/// Makes unmodified HDF5 programs compress and decompress on every core. Their files stay ordinary HDF5.
#[derive(Parser)]
#[command(
    name = "h5jet",
    version,
    after_help = "\
Examples:
  h5jet run --report -- python job.py   Speed up a program, and see what happened
  h5jet doctor ./model                  Check that a program can be sped up
  h5jet advise out.nc                   Find the rules that would make a file smaller
  eval \"$(h5jet env)\"                   Switch it on for this shell"
)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program with h5jet switched on
    #[command(after_help = "\
The program takes this command's place, so its exit status and signals are its own. Otherwise the status is 2 for a
mistake in the settings, 126 if the program cannot be run, and 127 if it is not found.

Examples:
  h5jet run -- h5repack -f GZIP=4 in.h5 out.h5
  h5jet run --threads 8 --memory 2G --report -- python job.py
  h5jet run --compress '/temp*=round:abs=0.01;/*=shuffle+deflate' -- ./model
  mpiexec -n 64 h5jet run --ranks node -- ./model
  srun h5jet run --report=report-%p.json -- ./model")]
    Run {
        #[command(flatten)]
        options: LaunchOptions,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
        program: Vec<OsString>,
    },
    /// Print the settings that switch h5jet on, for a shell or a module file
    #[command(after_help = "\
Examples:
  eval \"$(h5jet env --threads 8)\"
  h5jet env --format fish | source
  h5jet env --format lua > modulefiles/h5jet.lua")]
    Env {
        #[command(flatten)]
        options: LaunchOptions,
        #[arg(long, value_enum, default_value = "sh")]
        format: env::Format,
    },
    /// Find the HDF5 that a program uses, check that h5jet works with it, and list devices
    #[command(after_help = "\
The status is 0 if all is well, and 1 if not.

Examples:
  h5jet doctor
  h5jet doctor ./model
  h5jet doctor ~/venv/bin/python")]
    Doctor {
        /// An executable, a Python or a script [default: the Python and h5repack on PATH]
        program: Option<OsString>,
    },
    /// Sample files, and propose the --compress rules that would make them smaller
    #[command(after_help = "\
The status is 0 if everything could be read, 1 if some file or dataset could not, and 2 for any other failure.

Examples:
  h5jet advise out.h5
  h5jet advise --error 1e-3 --html advice.html run/*.nc
  h5jet advise --plugins --json --program ./model out.h5")]
    Advise(advise::Options),
    /// Show JSON reports as one table, merging ranks
    #[command(after_help = "Examples:\n  h5jet report report-*.json")]
    Report {
        /// Give every dataset a line, however many there are
        #[arg(long)]
        all: bool,
        /// Reports from --report=FILE or H5JET_REPORT, of up to 64 MiB each
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
    /// Print a script that makes a shell complete h5jet's commands and options
    #[command(after_help = "\
Examples:
  eval \"$(h5jet completions bash)\"
  h5jet completions fish | source")]
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// For the Python module: fails if the program has HDF5, and none that is supported
    #[command(hide = true)]
    Check { program: OsString },
    /// For the benchmark: how fast the device copies and transfers
    #[cfg(feature = "device")]
    #[command(hide = true)]
    Probe,
    /// For `doctor`: one side of a round trip, in a process of its own
    #[command(hide = true)]
    RoundTrip { side: round_trip::Side, library: PathBuf, file: PathBuf },
    /// For `advise`: reads one file, in a process of its own
    #[command(hide = true)]
    AdviseReader { library: PathBuf, file: PathBuf },
}

fn print(text: impl AsRef<[u8]>) -> Result<(), CommandError> {
    let mut out = std::io::stdout();
    out.write_all(text.as_ref()).and_then(|()| out.flush()).map_err(|error| format!("cannot print: {error}"))
}

/// Runs a subcommand, and returns the exit status.
fn dispatch(command: Command) -> Result<u8, CommandError> {
    match command {
        Command::Run { options, program } => return run::run(&options, &program),
        Command::Env { options, format } => print(env::render(&launch::variables(&options)?, format)?)?,
        Command::Doctor { program } => return doctor::examine(program).map(|well| u8::from(!well)),
        Command::Advise(options) => return advise::advise(&options).map(|is_complete| u8::from(!is_complete)),
        Command::AdviseReader { library, file } => advise::reader::serve(&library, &file)?,
        Command::Report { all, files } => print(report::merged(&files)?.table(all))?,
        Command::Completions { shell } => print(completions::script(&CommandLine::command(), shell))?,
        Command::Check { program } => {
            if let Some(why) = Survey::of(&program).fatal_objections() {
                return Err(why);
            }
        }
        #[cfg(feature = "device")]
        Command::Probe => print(devices::probe()?)?,
        Command::RoundTrip { side, library, file } => round_trip::run_side(side, &library, &file)?,
    }
    Ok(0)
}

#[allow(unsafe_code)]
#[cfg_attr(not(test), unsafe(no_mangle))]
#[cfg_attr(test, allow(dead_code))]
extern "C" fn main() -> std::ffi::c_int {
    match dispatch(CommandLine::parse().command) {
        Ok(status) => status.into(),
        Err(failure) => {
            h5jet::runtime::stderr::warn(failure);
            2
        }
    }
}
