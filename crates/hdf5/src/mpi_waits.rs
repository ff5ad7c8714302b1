//! Turns HDF5's waits for the other ranks into time in which this rank helps them.
//!
//! Between filtering its chunks and storing them, a collective write gathers their sizes on every rank. A rank that has
//! no chunks spends all of the others' filtering in that gather, and may call MPI from no other thread. So HDF5's
//! imports of the two gathers are pointed at shims, in which the ranks of a shared write first wait for each other.

use std::ffi::c_int;
use std::sync::OnceLock;

use super::Call;
use super::filter_hooks::before_collective;

/// Either gather, whose arguments are all passed as words. A spare argument does no harm.
type Gather = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize, usize, usize) -> c_int;

const NAMES: [&str; 2] = ["MPI_Allgather", "MPI_Allgatherv"];
const SHIMS: [Gather; 2] = [gather::<0>, gather::<1>];
/// The address of each real function. A process has one MPI.
static REAL: [OnceLock<usize>; 2] = [const { OnceLock::new() }; 2];

#[allow(clippy::too_many_arguments)]
unsafe extern "C-unwind" fn gather<const NUMBER: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    g: usize,
    h: usize,
) -> c_int {
    before_collective();
    // SAFETY: the arguments are those that HDF5 meant for the real function.
    REAL[NUMBER].get().map_or(-1, |real| unsafe { std::mem::transmute::<usize, Gather>(*real)(a, b, c, d, e, f, g, h) })
}

impl Call {
    /// Puts the shims between this HDF5 and MPI, and returns whether it could. Call this once.
    pub fn share_waits(&self) -> bool {
        let library = self.host.library;
        let imports = library.image().and_then(|image| image.imports(|name| NAMES.contains(&name))).unwrap_or_default();
        let redirect = |number: usize| {
            let mut own = imports.iter().filter(|import| import.name == NAMES[number]).peekable();
            let real = super::mpi::find(library, NAMES[number]).filter(|real| !library.module.contains(*real));
            own.peek().is_some()
                && real.is_some_and(|real| *REAL[number].get_or_init(|| real) == real)
                // SAFETY: the imports are the library's, and a shim does what its original does.
                && own.all(|import| unsafe { library.module.overwrite(import, SHIMS[number] as usize) })
        };
        (0..NAMES.len()).all(redirect)
    }
}
