//! Compiles the kernels, and keeps the results for this process and on disk.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use opencl3::program::Program;

use crate::{Device, Error};

const COMMON: &str = include_str!("kernels/common.cl");
const ZFP: &[&str] = &[COMMON, include_str!("kernels/zfp.cl")];
const FZ: &[&str] = &[
    COMMON,
    include_str!("kernels/fz.cl"),
    include_str!("kernels/fz_encode.cl"),
    include_str!("kernels/fz_decode.cl"),
];

/// What a program is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flavour {
    pub is_double: bool,
    /// The rank of ZFP's fields, or none for FZ.
    pub zfp_rank: Option<usize>,
}

pub type Programs = Mutex<HashMap<Flavour, Arc<Program>>>;

fn digest(of: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(of)
}

fn cache_folder() -> Option<PathBuf> {
    let absolute = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))?.join("h5jet"))
}

/// Reads a cached binary. Its file is a digest and then the binary, since a driver may crash on a damaged binary.
fn load(path: &Path) -> Option<Vec<u8>> {
    let bytes = std::fs::read(path).ok()?;
    let (stated, binary) = bytes.split_first_chunk()?;
    (u64::from_le_bytes(*stated) == digest(binary)).then(|| binary.into())
}

/// Writes a program's binary to the cache. The file is renamed into place, as many ranks may be saving it at once.
fn save(path: &Path, program: &Program) -> Option<()> {
    let folder = path.parent()?;
    let binary = program.get_binaries().ok()?.pop()?;
    std::fs::create_dir_all(folder).ok()?;
    let mut file = tempfile::NamedTempFile::new_in(folder).ok()?;
    file.write_all(&[&digest(&binary[..]).to_le_bytes(), &binary[..]].concat()).ok()?;
    file.persist(path).ok()?;
    Some(())
}

impl Device {
    pub(crate) fn program(&self, flavour: Flavour) -> Result<Arc<Program>, Error> {
        let programs = || self.programs.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(program) = programs().get(&flavour) {
            return Ok(program.clone());
        }
        let program = Arc::new(self.compile(flavour)?);
        Ok(programs().entry(flavour).or_insert(program).clone())
    }

    fn compile(&self, Flavour { is_double, zfp_rank }: Flavour) -> Result<Program, Error> {
        let bits = 8 * crate::word_bytes(is_double);
        let source = if zfp_rank.is_some() { ZFP } else { FZ }.concat();
        // Some drivers print their warnings on the program's stderr.
        let options = format!("-cl-std=CL1.2 -w -DBITS={bits} -DRANK={}", zfp_rank.unwrap_or(0));
        let key = digest((&source, &options, &self.description.name, &self.description.driver));
        let path = cache_folder().map(|folder| folder.join(format!("{key:016x}.bin")));
        if let Some(binary) = path.as_deref().and_then(load)
            && let Ok(program) = Program::create_and_build_from_binary(&self.context, &[&binary], &options)
        {
            return Ok(program);
        }
        let program = Program::create_and_build_from_source(&self.context, &source, &options)
            .map_err(|log| Error(format!("the kernels do not compile: {log:.400}")))?;
        if let Some(path) = path {
            save(&path, &program);
        }
        Ok(program)
    }
}
