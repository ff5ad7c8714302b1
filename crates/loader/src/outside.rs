//! What we ask of HDF5 from outside any callback: for our API, and before a fork.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr::from_mut;

use crate::Library;
use crate::abi::{self, Hid, Object, Status};
use crate::hdf5;

type Outcome<T = ()> = Result<T, &'static str>;

/// The connector that a dataset was opened through.
#[derive(Clone, Copy, PartialEq)]
pub enum Opener {
    Native,
    Us,
    Other,
}

impl Library {
    /// Runs `work` as HDF5 runs a callback. In a build for concurrent threads, a public call may be nested only in a
    /// callback.
    pub fn as_callback<T>(&self, work: impl FnOnce() -> T) -> T {
        type Bracket = unsafe extern "C" fn(*mut [usize; 32]) -> Status;
        // SAFETY: HDF5 2.x has both, and they keep three words in their argument.
        unsafe {
            let find = |name| self.function_as_bound::<Bracket>(name);
            let (Ok(prepare), Ok(restore)) = (find("H5_user_cb_prepare"), find("H5_user_cb_restore")) else {
                return work();
            };
            let mut saved = [0; 32];
            let is_prepared = prepare(&mut saved) >= 0;
            let result = work();
            if is_prepared {
                restore(&mut saved);
            }
            result
        }
    }

    /// Runs `work` and puts back the error stack, which public calls clear. HDF5 loads us after a failed open, and h5py
    /// then chooses its exception from that stack.
    pub fn keeping_errors<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the signatures have never changed.
        unsafe {
            let save = self.function::<unsafe extern "C" fn() -> Hid>("H5Eget_current_stack");
            let restore = self.function::<unsafe extern "C" fn(Hid) -> Status>("H5Eset_current_stack");
            let (Ok(save), Ok(restore)) = (save, restore) else { return work() };
            let errors = save();
            let result = work();
            restore(errors);
            result
        }
    }

    /// Lends `work` a new property list. Decoding an empty one spares us the data symbol that names its class.
    pub fn with_list<T>(&self, class: u8, work: impl FnOnce(Hid) -> Outcome<T>) -> Outcome<T> {
        // SAFETY: the encoding is a version, a class and the end of the properties.
        let list = unsafe { hdf5!(self, H5Pdecode([0, class, 0].as_ptr()) -> Hid) }?;
        self.closing(list, work)
    }

    /// Lends `work` an id of ours, and then closes the id.
    fn closing<T>(&self, id: Hid, work: impl FnOnce(Hid) -> Outcome<T>) -> Outcome<T> {
        let result = work(id);
        // SAFETY: the id is ours.
        let _ = self.keeping_errors(|| unsafe { hdf5!(self, H5Idec_ref(id) -> c_int) });
        result
    }

    /// Registers a connector, and returns an id that lasts until it is released or HDF5 is closed.
    ///
    /// # Safety
    /// `class` must be the address of a connector class for this HDF5.
    pub unsafe fn register_connector(&self, class: usize) -> Outcome<Hid> {
        // SAFETY: the caller's promise.
        unsafe { hdf5!(self, H5VLregister_connector(class, abi::DEFAULT_LIST) -> Hid) }
    }

    /// Registers a connector, and lends `work` its id.
    ///
    /// # Safety
    /// As for [`Library::register_connector`].
    unsafe fn with_connector(&self, class: usize, work: impl FnOnce(Hid) -> Outcome) -> Outcome {
        // SAFETY: the caller's promise.
        self.closing(unsafe { self.register_connector(class) }?, work)
    }

    /// Selects the connector with this `class` on a file access list.
    ///
    /// # Safety
    /// As for [`Library::register_connector`].
    pub unsafe fn select_on(&self, access_list: Hid, class: usize) -> Outcome {
        // SAFETY: the caller's promise; HDF5 checks the list.
        unsafe {
            self.with_connector(class, |connector| {
                let set = hdf5!(self, H5Pset_vol(access_list, connector, std::ptr::null::<c_void>()) -> Status);
                set.map(drop).map_err(|_| "the id is not that of a file access property list")
            })
        }
    }

    /// Makes HDF5 read `HDF5_VOL_CONNECTOR` again, with `class` registered. No public call does that.
    ///
    /// # Safety
    /// As for [`Library::register_connector`], and no other thread may be inside HDF5.
    pub unsafe fn select_by_default(&self, class: usize) -> Outcome {
        // SAFETY: the caller's promise.
        unsafe { self.with_connector(class, |_| hdf5!(self, H5VL__set_def_conn() -> Status).map(drop)) }
    }

    /// The value of the connector that new files get.
    pub fn default_connector(&self) -> Outcome<c_int> {
        self.with_list(abi::FILE_ACCESS_LIST, |list| {
            let (mut connector, mut value): (Hid, c_int) = (0, 0);
            // SAFETY: each stores one number, and the first gives us an id of our own.
            unsafe {
                hdf5!(self, H5Pget_vol_id(list, from_mut(&mut connector)) -> Status)?;
                self.closing(connector, |id| hdf5!(self, H5VLget_value(id, from_mut(&mut value)) -> Status))?;
            }
            Ok(value)
        })
    }

    pub fn has_open_files(&self) -> Outcome<bool> {
        // SAFETY: no preconditions.
        unsafe { hdf5!(self, H5Fget_obj_count(abi::ALL_FILES, abi::IDS_THAT_HOLD_FILES) -> isize) }.map(|n| n > 0)
    }

    /// Whether `id` has the type of id `kind`.
    pub fn is_id_of(&self, id: Hid, kind: c_int) -> bool {
        // SAFETY: it accepts any id.
        (unsafe { hdf5!(self, H5Iget_type(id) -> c_int) }) == Ok(kind)
    }

    /// The connector that an object was opened through.
    pub fn opener(&self, object: Hid) -> Outcome<Opener> {
        let mut name = [0u8; 8];
        // SAFETY: the buffer's length is passed with it.
        unsafe { hdf5!(self, H5VLget_connector_name(object, name.as_mut_ptr(), name.len()) -> isize) }?;
        Ok(match &name {
            b"native\0\0" => Opener::Native,
            b"h5jet\0\0\0" => Opener::Us,
            _ => Opener::Other,
        })
    }

    /// Writes a whole dataset with `H5Dwrite`.
    ///
    /// # Safety
    /// `values` must hold the whole dataset, as `memory_type`.
    pub unsafe fn write_all(&self, dataset: Hid, memory_type: Hid, values: *const c_void) -> Outcome {
        let (all, list) = (abi::SPACE_ALL, abi::DEFAULT_LIST);
        // SAFETY: the caller's promise.
        unsafe { hdf5!(self, H5Dwrite(dataset, memory_type, all, all, list, values) -> Status) }.map(drop)
    }

    /// Runs `work` as HDF5 runs a callback, with its lock taken and an API context set up.
    ///
    /// # Safety
    /// Unless this HDF5 is thread-safe, no other thread may be inside it.
    pub unsafe fn within(&self, mut work: &mut dyn FnMut()) {
        unsafe extern "C" fn visit(_: Hid, _: *const c_char, work: *mut &mut dyn FnMut()) -> Status {
            // SAFETY: HDF5 passes on our own pointer.
            unsafe { (*work)() };
            // The first property is enough.
            1
        }
        let (from_start, visit, work) = (std::ptr::null_mut::<c_int>(), visit as *const (), from_mut(&mut work));
        // SAFETY: the signature has never changed, and `visit` uses its pointer only during the call.
        let iterate = |list| unsafe { hdf5!(self, H5Piterate(list, from_start, visit, work) -> c_int) };
        let _ = self.keeping_errors(|| self.with_list(abi::TRANSFER_LIST, iterate));
    }

    /// Runs `work` with HDF5's lock held, unless another thread has the lock. Returns whether `work` ran, or none if
    /// this HDF5 is not thread-safe.
    pub fn if_free(&self, work: impl FnOnce()) -> Option<bool> {
        let (mut is_held, mut count): (bool, c_uint) = (false, 0);
        // SAFETY: each stores one value. A release undoes this thread's earlier holds too, so they are taken again.
        unsafe {
            let mut acquire = |n: c_uint| -> Outcome<bool> {
                hdf5!(self, H5TSmutex_acquire(n, &raw mut is_held) -> Status)?;
                Ok(is_held)
            };
            if !acquire(1).ok()? {
                return Some(false);
            }
            work();
            let _ = hdf5!(self, H5TSmutex_release(from_mut(&mut count)) -> Status);
            while count > 1 && acquire(count - 1) == Ok(false) {
                std::thread::yield_now();
            }
        }
        Some(true)
    }

    /// Runs `work` as if it were a connector's callback, with the dataset's object and a transfer list. Visiting the
    /// dataset makes HDF5 take its lock and set up an API context, as it does for any call.
    pub fn enter(&self, dataset: Hid, mut work: &mut dyn FnMut(Object, Hid) -> Status) -> Outcome {
        unsafe extern "C" fn visit(
            _: Hid,
            _: *const c_char,
            _: *const c_void,
            run: *mut &mut dyn FnMut() -> Status,
        ) -> Status {
            // SAFETY: HDF5 passes on our own pointer.
            unsafe { (*run)() }
        }
        // SAFETY: the signatures have never changed, and `visit` uses its pointer only during the call.
        self.with_list(abi::TRANSFER_LIST, |list| unsafe {
            let object_of = self.function::<unsafe extern "C" fn(Hid) -> Object>("H5VLobject");
            let object = object_of.ok().map(|get| get(dataset)).filter(|object| !object.is_null());
            let object = object.ok_or("HDF5's H5VLobject failed")?;
            let work = &mut work;
            let mut run: &mut dyn FnMut() -> Status = &mut || work(object, list);
            let (visit, by_name, ascending): (_, c_int, c_int) = (visit as *const (), 0, 0);
            let fields: c_uint = abi::INFO_BASIC;
            let visited =
                hdf5!(self, H5Ovisit3(dataset, by_name, ascending, visit, from_mut(&mut run), fields) -> Status);
            visited.map(drop).map_err(|_| "the write failed; HDF5's error stack has the cause")
        })
    }
}
