//! Where HDF5 stands between its start and its close. A program may close it and start it again.

use h5jet_hdf5::abi::Hid;

#[derive(Default)]
pub struct Session {
    default_list: Option<Hid>,
    is_shutting_down: bool,
    must_close_eagerly: bool,
    /// Whether the call under way holds nothing past its end, and so can serve a file that was not opened through us.
    pub is_self_contained: bool,
}

impl Session {
    /// HDF5's default transfer list. There is one for as long as we are sure to hear of HDF5's close.
    #[inline]
    pub fn default_list(&self) -> Option<Hid> {
        self.default_list
    }

    pub fn is_shutting_down(&self) -> bool {
        self.is_shutting_down
    }

    /// Whether chunks may be held: HDF5 will tell us before it closes, or the call will store them itself.
    pub fn may_hold_chunks(&self) -> bool {
        self.default_list.is_some() || self.is_self_contained
    }

    /// Whether anything has been mounted, or had its flushes disabled. Closes are then not put off, and a barrier takes
    /// in every file.
    pub fn must_close_eagerly(&self) -> bool {
        self.must_close_eagerly
    }

    pub fn close_eagerly(&mut self) {
        self.must_close_eagerly = true;
    }

    /// Takes note that HDF5 has been opened, perhaps not for the first time.
    pub fn start(&mut self) {
        self.is_shutting_down = false;
    }

    /// Takes note of the transfer list with which a file was opened. The first time, `watch_close` must arrange for us
    /// to hear of HDF5's close, or return false.
    pub fn note_open(&mut self, list: Hid, watch_close: impl FnOnce() -> bool) {
        if self.default_list.is_none() && !self.is_shutting_down && watch_close() {
            self.default_list = Some(list);
        }
    }

    pub fn begin_shutdown(&mut self) {
        self.is_shutting_down = true;
    }

    pub fn end_shutdown(&mut self) {
        self.default_list = None;
        self.must_close_eagerly = false;
    }
}
