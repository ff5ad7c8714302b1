//! The executable and the libraries that are loaded in this process.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Release};

use crate::elf::{Image, Import};

/// The executable or a library, as it lies in memory.
pub struct Module {
    /// The module's name as the dynamic linker knows it, which is empty for the executable.
    pub(crate) name: CString,
    /// The load bias: what to add to an address in the file to get the address in memory.
    pub(crate) bias: usize,
    /// The loaded segments in order, each with its `PF_*` flags.
    segments: Vec<(Range<usize>, u32)>,
    /// The addresses that the dynamic linker made read-only once it had filled them in.
    pub(crate) relro: Range<usize>,
}

impl Module {
    pub fn all() -> Vec<Module> {
        unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
            // SAFETY: the linker describes a module, and passes on our own pointer.
            unsafe {
                let (info, all) = (&*info, &mut *all.cast::<Vec<Module>>());
                let bias = info.dlpi_addr;
                let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
                let of_kind = |kind| {
                    headers.iter().filter(move |header| header.p_type == kind).map(move |header| {
                        let start = bias.wrapping_add(header.p_vaddr) as usize;
                        let len = if kind == libc::PT_LOAD { header.p_filesz } else { header.p_memsz };
                        (start..start + len as usize, header.p_flags)
                    })
                };
                let name = if info.dlpi_name.is_null() { c"" } else { CStr::from_ptr(info.dlpi_name) };
                let relro = of_kind(libc::PT_GNU_RELRO).next().unwrap_or_default().0;
                let segments = of_kind(libc::PT_LOAD).collect();
                all.push(Module { name: name.into(), bias: bias as usize, segments, relro });
            }
            0
        }
        let mut all = Vec::new();
        // SAFETY: `visit` uses the pointer only during the call.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut all).cast()) };
        all
    }

    pub fn containing(address: usize) -> Option<Module> {
        Module::all().into_iter().find(|module| module.contains(address))
    }

    /// The module that holds this code.
    pub fn own() -> Option<Module> {
        Module::containing(Module::own as *const () as usize)
    }

    /// The innermost address on this thread's stack of calls that is not in our own code.
    pub fn caller() -> Option<usize> {
        let own = Module::own()?;
        // A tool such as a sanitizer may put a frame of its own before ours.
        return_addresses().into_iter().skip_while(|frame| !own.contains(*frame)).find(|frame| !own.contains(*frame))
    }

    pub fn contains(&self, address: usize) -> bool {
        self.segments.iter().any(|(range, _)| range.contains(&address))
    }

    pub fn has_code_at(&self, address: usize) -> bool {
        self.segments.iter().any(|(range, flags)| flags & libc::PF_X != 0 && range.contains(&address))
    }

    /// The version of the HDF5 in the module, as its file states it. Asking HDF5 would start it.
    ///
    /// # Safety
    /// The module must stay loaded during this call.
    pub unsafe fn hdf5_version(&self) -> Option<[u32; 3]> {
        // SAFETY: the caller's promise.
        unsafe { self.image() }?.hdf5_version()
    }

    /// An address within the module.
    pub fn start(&self) -> usize {
        self.segments.first().map_or(self.bias, |(range, _)| range.start)
    }

    /// Whether the module's file name begins with `prefix`.
    pub fn is_named(&self, prefix: &str) -> bool {
        self.path().file_name().is_some_and(|name| name.as_bytes().starts_with(prefix.as_bytes()))
    }

    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(if self.name.is_empty() { b"/proc/self/exe" } else { self.name.to_bytes() }))
    }

    /// The module's file, unless that is no longer the one that was loaded. The first page, which is compared, has the
    /// layout and build id.
    ///
    /// # Safety
    /// The module must stay loaded during this call.
    pub(crate) unsafe fn image(&self) -> Option<Image> {
        // SAFETY: the caller's promise.
        let first = unsafe { self.constant_segments() }.next().map(|(bytes, _)| &bytes[..bytes.len().min(4096)]);
        Image::open(self.path()).filter(|image| first.is_some_and(|page| image.starts_with(page)))
    }

    /// The segments that never change, in order, each with whether it holds code.
    ///
    /// # Safety
    /// The module must stay loaded while the segments are used.
    pub(crate) unsafe fn constant_segments(&self) -> impl Iterator<Item = (&[u8], bool)> {
        let constant = self.segments.iter().filter(|(_, flags)| flags & (libc::PF_R | libc::PF_W) == libc::PF_R);
        constant.map(|(range, flags)| {
            // SAFETY: the range is mapped, by the caller's promise, and nothing writes to it.
            (unsafe { std::slice::from_raw_parts(range.start as *const u8, range.len()) }, flags & libc::PF_X != 0)
        })
    }
}

/// The return addresses of the innermost calls on this thread.
pub fn return_addresses() -> Vec<usize> {
    let mut frames = [std::ptr::null_mut(); 24];
    // SAFETY: the array's length is passed with it.
    let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as _) };
    frames.iter().take(depth.max(0) as usize).map(|frame| *frame as usize).collect()
}

impl Module {
    /// The place in the module's table that holds an import's address.
    pub fn slot(&self, import: &Import) -> *mut usize {
        self.bias.wrapping_add(import.slot as usize) as _
    }

    /// Points an import at the function `value`. Returns false if the protection of its page could not be changed, or
    /// changed back.
    ///
    /// # Safety
    /// `import` must be this module's, and `value` a function that can stand for it.
    pub unsafe fn overwrite(&self, import: &Import, value: usize) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.write_word(import.slot, value) }
    }

    /// Writes a word at an address of the module's file, whatever the protection of its page. Returns false if that
    /// protection could not be changed, or changed back.
    ///
    /// # Safety
    /// The word must be aligned and in the module, and nothing may rely on its old value.
    pub(crate) unsafe fn write_word(&self, address: u64, value: usize) -> bool {
        let place = self.bias.wrapping_add(address as usize);
        let page = h5jet_guest::page_size();
        let start = place / page * page;
        let is_relro = (self.relro.start / page * page..self.relro.end / page * page).contains(&start);
        let flags =
            self.segments.iter().find(|(range, _)| range.contains(&place)).map_or(libc::PF_W, |(_, flags)| *flags);
        let is_read_only = is_relro || flags & libc::PF_W == 0;
        let usual = libc::PROT_READ | if flags & libc::PF_X != 0 { libc::PROT_EXEC } else { 0 };
        // SAFETY: the caller's promise. The page ends as the linker left it, and can be used as before throughout.
        unsafe {
            let allow = |access| !is_read_only || libc::mprotect(start as _, page, access) == 0;
            if !allow(usual | libc::PROT_WRITE) {
                return false;
            }
            AtomicUsize::from_ptr(place as _).store(value, Release);
            allow(usual)
        }
    }
}
