//! The policy against a fake HDF5. These tests live outside `policy`, since making handles and requests is unsafe.

mod barriers;
mod closing;
mod fake;
mod program;
mod routing;
