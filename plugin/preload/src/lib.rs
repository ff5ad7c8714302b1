//! Switches h5jet on from `LD_PRELOAD`, by answering HDF5 when it reads `HDF5_VOL_CONNECTOR`.
//!
//! HDF5 1.10 and 1.12 can have no connector, and get wrappers as they are loaded.
//!
//! A real variable would also reach copies of HDF5 that cannot load us, and would need our folder on the plugin path.
//! This library is in every process of a job, so it needs only libc, and allocates nothing until an HDF5 appears.

#![warn(clippy::undocumented_unsafe_blocks)]

mod connector;
mod ending;
mod environment;

use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use environment::{CONNECTOR_VARIABLE, Getenv};

/// Whether the constructor has run. The libraries that are initialised before it are those that the program is linked
/// to.
static HAS_STARTED: AtomicBool = AtomicBool::new(false);
/// Whether [`h5jet_preload_watch`] has been called.
static WATCHES_ALL: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = {
    extern "C" fn at_start() {
        keeping_errors(environment::find_next_getenv);
        keeping_errors(ending::watch);
        HAS_STARTED.store(true, Relaxed);
        // An HDF5 from before 1.14 must be wrapped before its first read or write. Later ones have ".so.3" in their names.
        if any_hdf5(&|name, _| !name.windows(5).any(|part| part == b".so.3")) && environment::allows_h5jet() {
            keeping_errors(connector::wrap_loaded);
        }
    }
    at_start
};

/// The body of a function that jumps to `$target`, with its own return address as the second argument.
macro_rules! with_caller {
    ($target:path) => {
        cfg_select! {
            target_arch = "x86_64" => naked_asm!("mov rsi, [rsp]", "jmp {}", sym $target),
            target_arch = "aarch64" => naked_asm!("mov x1, x30", "b {}", sym $target),
        }
    };
}

/// Takes the place of libc's `getenv`, to select h5jet when an HDF5 asks for `HDF5_VOL_CONNECTOR`.
///
/// # Safety
/// `name` must be a C string.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn getenv(name: *const c_char) -> *mut c_char {
    with_caller!(answer)
}

/// A private copy of [`getenv`], whose own address would be that of libc's function if we were not preloaded.
#[unsafe(naked)]
unsafe extern "C" fn own_getenv(name: *const c_char) -> *mut c_char {
    with_caller!(answer)
}

unsafe extern "C" fn answer(name: *const c_char, caller: usize) -> *mut c_char {
    // SAFETY: `getenv` is given a C string.
    let name = unsafe { CStr::from_ptr(name) };
    if name == CONNECTOR_VARIABLE && environment::allows_h5jet() && keeping_errors(|| connector::register(caller)) {
        return c"h5jet".as_ptr().cast_mut();
    }
    environment::get(name)
}

/// The profiling hook that each library calls, if anything defines it, before its constructors run. The hook is our
/// chance with an HDF5 that is bound to libc's `getenv`: one that is loaded after `h5jet_enable`, or with
/// `RTLD_DEEPBIND`.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub extern "C" fn __gmon_start__() {
    with_caller!(library_loaded)
}

extern "C" fn library_loaded(_: usize, library: usize) {
    if HAS_STARTED.load(Relaxed) && (WATCHES_ALL.load(Relaxed) || is_named_hdf5(library)) && environment::allows_h5jet()
    {
        keeping_errors(|| connector::redirect(library, own_getenv));
    }
}

/// Shows the connector every library that is loaded from now on, whatever its name, for `h5jet_enable`. Returns the
/// `getenv` to give to the libraries that are loaded already.
#[unsafe(no_mangle)]
pub extern "C" fn h5jet_preload_watch() -> Getenv {
    WATCHES_ALL.store(true, Relaxed);
    own_getenv
}

/// Loads the connector that HDF5 would get, for the Python module.
#[unsafe(no_mangle)]
pub extern "C" fn h5jet_preload_connector() {
    keeping_errors(connector::handle);
}

/// Lets AddressSanitizer start after this library. The sanitizer otherwise refuses unless it is the first library, lest
/// another replace `malloc`, which this library does not.
#[unsafe(no_mangle)]
pub extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

/// Runs `work`, and leaves nothing of its failures in `errno` or for `dlerror`.
fn keeping_errors<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: both are this thread's own.
    unsafe {
        let errno = *libc::__errno_location();
        let result = work();
        libc::dlerror();
        *libc::__errno_location() = errno;
        result
    }
}

/// Whether the code at `address` is in a file named `libhdf5*`. `dladdr` would search all of that file's symbols.
fn is_named_hdf5(address: usize) -> bool {
    any_hdf5(&|_, module| {
        let holds = |header: &libc::Elf64_Phdr| {
            let offset = (address as u64).wrapping_sub(module.dlpi_addr).wrapping_sub(header.p_vaddr);
            header.p_type == libc::PT_LOAD && offset < header.p_memsz
        };
        // SAFETY: the linker has described that many headers.
        unsafe { std::slice::from_raw_parts(module.dlpi_phdr, module.dlpi_phnum.into()) }.iter().any(holds)
    })
}

/// A test of a module, which is given its file's name too.
type ModuleTest<'a> = &'a dyn Fn(&[u8], &libc::dl_phdr_info) -> bool;

/// Whether any module whose file is named `libhdf5*` passes a test.
fn any_hdf5(mut test: ModuleTest) -> bool {
    unsafe extern "C" fn visit(module: *mut libc::dl_phdr_info, _: usize, test: *mut c_void) -> c_int {
        // SAFETY: the linker describes a module, and passes on our own pointer.
        unsafe {
            let (module, test) = (&*module, *test.cast::<ModuleTest>());
            let path = module.dlpi_name.as_ref().map_or(&[][..], |path| CStr::from_ptr(path).to_bytes());
            let name = path.rsplit(|byte| *byte == b'/').next();
            name.is_some_and(|name| name.starts_with(b"libhdf5") && test(name, module)).into()
        }
    }
    // SAFETY: `visit` uses the pointer only during the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut test).cast()) != 0 }
}
