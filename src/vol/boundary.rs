//! The connector's one panic boundary. No panic may reach C, so every entry from C runs its work through one of these
//! functions.

use h5jet_guest::Panic;
use h5jet_hdf5::abi::{Object, Status};

/// What a callback returns to HDF5.
pub trait Returned {
    const FAILED: Self;
}

impl Returned for Status {
    const FAILED: Status = -1;
}

impl Returned for Object {
    const FAILED: Object = std::ptr::null_mut();
}

/// Runs work of our own, on a larger stack if the program's is nearly used up.
#[inline]
pub fn run<T>(work: impl FnOnce() -> T) -> Result<T, Panic> {
    Panic::catch(work)
}

/// Runs work of our own whose failure nobody could be told of. The panic's message has been printed.
pub fn run_quietly(work: impl FnOnce()) {
    let _ = run(work);
}

/// Runs a whole callback, which stays on the program's stack since it forwards the program's call. After a panic,
/// `report` tells the program, and the return type picks the value that means failure.
#[inline]
pub fn callback<T: Returned>(body: impl FnOnce() -> T, report: impl FnOnce(Panic)) -> T {
    match Panic::catch_on_this_stack(body) {
        Ok(returned) => returned,
        Err(panic) => {
            report(panic);
            T::FAILED
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_in_a_callback_is_reported_and_becomes_the_failure_of_its_type() {
        let mut reported = Vec::new();
        assert_eq!(callback(|| -> Status { panic!("one") }, |panic| reported.push(panic.0)), -1);
        assert!(callback(|| -> Object { panic!("two") }, |panic| reported.push(panic.0)).is_null());
        assert_eq!(callback(|| 7, |panic| reported.push(panic.0)), 7);
        assert_eq!(reported, ["one", "two"]);
    }
}
