//! Has the first process of a job wait, as it ends, until the job's report is out. Whoever started the job would
//! otherwise look for the report too early. `src/runtime/report/job.rs` describes a job's name and its socket.
//!
//! That process may be a shell, which never loads the connector, and dash leaves by `_exit`. A signal handler or a
//! child of `vfork` may call that too, so what runs then takes no lock and allocates nothing.

use std::ffi::{CStr, c_int, c_void};
use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::OnceLock;

use h5jet_guest::without_cancellation;

use crate::environment;

type Exit = unsafe extern "C" fn(c_int) -> !;

/// The `_exit` that ours hides, which may be a sanitizer's.
static NEXT_EXIT: OnceLock<Option<Exit>> = OnceLock::new();
/// The start of `H5JET_JOBS`, if this process is the first of a job. The program may change its environment.
static JOBS: OnceLock<[u8; 512]> = OnceLock::new();

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Prepares for the end of the process. Call this once, as the library is loaded.
pub fn watch() {
    extern "C" fn at_exit(_: c_int, _: *mut c_void) {
        await_reports();
    }
    // SAFETY: the name ends in NUL, and the result is null or the address of such a function.
    NEXT_EXIT.get_or_init(|| unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_NEXT, c"_exit".as_ptr())) });
    // SAFETY: a variable's value is a C string, and is used at once.
    let jobs = unsafe { environment::get(c"H5JET_JOBS").as_ref().map(|text| CStr::from_ptr(text).to_bytes()) };
    if let Some(jobs) = jobs
        && own_jobs(jobs).next().is_some()
    {
        JOBS.get_or_init(|| std::array::from_fn(|i| jobs.get(i).copied().unwrap_or(b',')));
        // SAFETY: this library is never unloaded. A handler that is added before the program starts runs after its
        // own, and after every library's destructors.
        unsafe { on_exit(at_exit, std::ptr::null_mut()) };
    }
}

/// The names in a list of the jobs whose first process is this one.
fn own_jobs(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    let first_process = |name: &[u8]| str::from_utf8(name.split(|byte| *byte == b'.').nth(1)?).ok()?.parse().ok();
    list.split(|byte| *byte == b',').filter(move |name| first_process(name) == Some(std::process::id()))
}

fn await_reports() {
    let await_report = |name| {
        let mut stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?;
        stream.write_all(&[0])?;
        // Nothing comes but the end of the connection.
        stream.read_exact(&mut [0])
    };
    for name in JOBS.get().into_iter().flat_map(|list| own_jobs(list)) {
        let _ = without_cancellation(|| await_report(name));
    }
}

/// Takes the place of libc's `_exit`.
#[unsafe(no_mangle)]
pub extern "C" fn _exit(status: c_int) -> ! {
    await_reports();
    // SAFETY: both calls take any status, and end the process.
    unsafe {
        if let Some(Some(next)) = NEXT_EXIT.get() {
            next(status)
        }
        loop {
            libc::syscall(libc::SYS_exit_group, status);
        }
    }
}

/// Takes the place of libc's `_Exit`, which is another name for `_exit`.
#[unsafe(no_mangle)]
pub extern "C" fn _Exit(status: c_int) -> ! {
    _exit(status)
}
