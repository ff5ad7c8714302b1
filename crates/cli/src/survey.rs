//! Finds the copies of HDF5 that a program will use, without running it.

use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use h5jet_hdf5::{NEEDED, RELINK};
use h5jet_loader::Version;
use h5jet_loader::elf::Image;
use memchr::memmem;

/// A Python script that prints a package's name and one of its compiled modules on each line, and imports no package.
const PYTHON_PROBE: &str = "
import sys
del sys.path[0]
import glob, importlib.util, os
for package, module in ('h5py', 'defs.'), ('netCDF4', '_netCDF4.'), ('tables', 'hdf5extension.'):
    spec = importlib.util.find_spec(package)
    for top in spec and spec.submodule_search_locations or ():
        # Debian keeps a serial and an MPI build of h5py side by side.
        for folder in '', '_debian_*':
            for path in sorted(glob.glob(os.path.join(glob.escape(top), folder, module + '*so'))):
                sys.stdout.buffer.write(os.fsencode(package + ' ' + path + '\\n'))
";

/// One copy of HDF5 that a program will use.
pub struct Found {
    /// The program or Python package that uses this HDF5.
    pub user: String,
    pub version: Version,
    /// The shared library, or none if this HDF5 is linked statically.
    pub library: Option<PathBuf>,
    /// Why this HDF5 cannot be accelerated, and what to do.
    pub objection: Option<String>,
}

#[derive(Default)]
pub struct Survey {
    /// The program's path, or none if there is no such program.
    pub program: Option<PathBuf>,
    pub is_python: bool,
    /// Whether an HDF5 with renamed symbols is linked in. Such an HDF5 is left alone, and is not in `found`.
    pub has_renamed: bool,
    pub found: Vec<Found>,
    /// Libraries that the dynamic linker could not find.
    pub missing: Vec<String>,
}

impl Survey {
    pub fn of(name: &OsStr) -> Survey {
        let mut survey = Survey { program: locate(name), ..Survey::default() };
        let Some(program) = survey.program.clone() else { return survey };
        let program = if is_python(&program) { program } else { interpreter_of(&program).unwrap_or(program) };
        survey.is_python = is_python(&program);
        if survey.is_python {
            for (package, module) in modules_of(&program) {
                survey.examine(&package, &module, false);
            }
        } else {
            survey.examine(&program.file_name().unwrap_or_default().to_string_lossy(), &program, true);
        }
        survey
    }

    pub fn objections(&self) -> impl Iterator<Item = String> {
        let full =
            |found: &Found| Some(format!("{} uses {}, which {}", found.user, found.version, found.objection.as_ref()?));
        self.found.iter().filter_map(full)
    }

    /// Returns the objections if the program has HDF5, but no copy that can be accelerated.
    pub fn fatal_objections(&self) -> Option<String> {
        let objections: Vec<_> = self.objections().collect();
        (!objections.is_empty() && objections.len() == self.found.len()).then(|| objections.join(". "))
    }

    fn examine(&mut self, user: &str, file: &Path, is_program: bool) {
        let Some(image) = Image::open(file) else { return };
        let mut libraries = self.libraries_of(file, is_program);
        // HDF5's other libraries, such as its Fortran one, have no version string.
        libraries.retain(|path| path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"libhdf5")));
        let shared = libraries.iter().filter_map(|path| Some((version_in(&Image::open(path)?)?, path))).next();
        let (version, library, link_objection) = match shared {
            Some((version, path)) => (version, Some(path.canonicalize().unwrap_or(path.clone())), None),
            None => {
                let Some(version) = version_in(&image) else { return };
                if image.hdf5_symbols().is_empty() && image.has_renamed_hdf5() {
                    self.has_renamed = true;
                    return;
                }
                (version, None, static_objection(&image, is_program))
            }
        };
        let is_wrapped = version.is_wrapped() && library.is_some();
        let objection = version.objection().filter(|_| !is_wrapped).map(String::from).or(link_objection);
        self.found.push(Found { user: user.into(), version, library, objection });
    }

    /// Lists the libraries that a file needs by asking our own dynamic linker, as `ldd` does. The linker maps the
    /// files, and runs none of their code.
    fn libraries_of(&mut self, file: &Path, is_program: bool) -> Vec<PathBuf> {
        let own = Image::open(Path::new("/proc/self/exe"));
        let Some(linker) = own.as_ref().and_then(Image::interpreter) else { return Vec::new() };
        // A program's $ORIGIN is where it really is.
        let file = if is_program { file.canonicalize() } else { std::path::absolute(file) }.unwrap_or(file.into());
        let mut libraries = Vec::new();
        for line in output_lines(Command::new(linker).arg(file).env("LD_TRACE_LOADED_OBJECTS", "1")) {
            let line = line.trim_ascii();
            if let Some(name) = line.strip_suffix(b" => not found") {
                self.missing.push(String::from_utf8_lossy(name).into());
            } else if let Some(end) = memmem::rfind(line, b" (0x") {
                let start = memmem::find(&line[..end], b" => ").map_or(0, |arrow| arrow + 4);
                libraries.push(OsStr::from_bytes(&line[start..end]).into());
            }
        }
        libraries
    }
}

/// Why an HDF5 that is linked into `image` cannot be accelerated; none if it can.
fn static_objection(image: &Image, is_program: bool) -> Option<String> {
    if is_program && image.interpreter().is_none() {
        return Some("is in a fully static program, and that can load no plugin; link it without -static".into());
    }
    let symbols = image.hdf5_symbols();
    match NEEDED.iter().find(|name| !symbols.contains_key(**name)) {
        Some(_) if symbols.is_empty() => Some(format!("is linked in, and stripped of its symbols; {RELINK}")),
        Some(name) => Some(format!("is linked in without {name}; link the program with -rdynamic")),
        None => None,
    }
}

fn version_in(image: &Image) -> Option<Version> {
    image.hdf5_version().map(Version)
}

/// Finds a program as `exec` does.
fn locate(name: &OsStr) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Some(PathBuf::from(name)).filter(|path| path.is_file());
    }
    let runnable =
        |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    let folders = std::env::var_os("PATH").unwrap_or(OsString::from("/bin:/usr/bin"));
    std::env::split_paths(&folders).map(|folder| Path::new(".").join(folder).join(name)).find(runnable)
}

pub fn usual_python() -> Option<PathBuf> {
    ["python", "python3"].into_iter().find_map(|name| locate(name.as_ref()))
}

/// The packages of a Python that use HDF5, each with one of its compiled modules.
fn modules_of(python: &Path) -> Vec<(String, PathBuf)> {
    let split = |line: Vec<u8>| {
        let (package, module) = line.split_at(line.iter().position(|byte| *byte == b' ')?);
        Some((String::from_utf8_lossy(package).into(), OsStr::from_bytes(&module[1..]).into()))
    };
    output_lines(Command::new(python).args(["-c", PYTHON_PROBE])).into_iter().filter_map(split).collect()
}

fn is_python(program: &Path) -> bool {
    let version = program.file_name().and_then(|name| name.to_str()?.strip_prefix("python"));
    version.is_some_and(|version| version.trim_end_matches(['t', 'd']).chars().all(|c| c.is_ascii_digit() || c == '.'))
}

/// The program that a script's first line names.
fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let mut line = String::new();
    BufReader::new(std::fs::File::open(script).ok()?.take(512)).read_line(&mut line).ok()?;
    let mut words = line.strip_prefix("#!")?.split_whitespace();
    let first = words.next()?;
    let name =
        if first.ends_with("/env") { words.find(|word| !word.starts_with('-') && !word.contains('='))? } else { first };
    locate(name.as_ref())
}

/// The lines that a command prints. A command that cannot be run counts as printing nothing: a survey is a courtesy,
/// and must not stop the program.
fn output_lines(command: &mut Command) -> Vec<Vec<u8>> {
    let output = command.env_remove("PYTHONSAFEPATH").stdin(Stdio::null()).output().map(|output| output.stdout);
    output.unwrap_or_default().split(|byte| *byte == b'\n').map(Vec::from).collect()
}
