//! Decides when a forked child may store the chunks that its parent was holding.
//!
//! Usually it must not, since the parent will. But a program that daemonises leaves by `_exit`, and then only the child
//! can. So each process counts its calls in a page that its children share: an owner that is gone, and made no call since
//! the fork, has stored nothing.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::fork;
use super::state::State;
use crate::engine::Id;
use crate::host::{Call, FileNumber};

pub struct Owner {
    generation: u32,
    process: u32,
    /// Our own copy of the count, which in a child stays as it was at the fork.
    calls: u64,
    shared: Option<&'static AtomicU64>,
}

impl Owner {
    pub fn this_process() -> Owner {
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        // SAFETY: the mapping is new, zeroed, aligned, and never unmapped.
        let shared = unsafe {
            let page = libc::mmap(std::ptr::null_mut(), size_of::<AtomicU64>(), access, kind, -1, 0);
            (page != libc::MAP_FAILED).then(|| &*page.cast::<AtomicU64>())
        };
        Owner { generation: fork::generation(), process: std::process::id(), calls: 0, shared }
    }

    /// True for at most one of its descendants.
    fn hands_over(&self) -> bool {
        let is_gone = || match std::fs::read_to_string(format!("/proc/{}/stat", self.process)) {
            Ok(status) => status.rsplit_once(") ").is_some_and(|(_, state)| state.starts_with(['Z', 'X'])),
            // SAFETY: signal zero only asks.
            Err(_) => (unsafe { libc::kill(self.process as _, 0) }) < 0,
        };
        self.shared.is_some_and(|count| {
            count.load(Relaxed) == self.calls
                && is_gone()
                && count.compare_exchange(self.calls, u64::MAX, Relaxed, Relaxed).is_ok()
        })
    }
}

impl State {
    /// Counts a call, after noticing any fork since the last one.
    pub fn count_call(&mut self) {
        if self.owner.generation != fork::generation() {
            let parent = std::mem::replace(&mut self.owner, Owner::this_process());
            if !self.engine.inherits_any() {
                self.former_owner = Some(parent);
            }
            self.engine.disown();
            self.parties.disown();
            self.datasets.values_mut().for_each(|dataset| dataset.custody.drop_chunks());
        }
        self.owner.calls += 1;
        self.owner.shared.inspect(|count| count.store(self.owner.calls, Relaxed));
    }

    pub fn adopt_if_orphaned(&mut self, call: &Call) {
        if self.engine.inherits_any() && self.former_owner.take_if(|owner| owner.hands_over()).is_some() {
            self.adopt_within(call, None);
        }
    }

    /// A forked child that writes to a file has taken over from its parent, and with it the chunks held at the fork.
    pub fn adopt(&mut self, call: &Call, writing: Id) {
        if self.engine.inherits_any() {
            self.adopt_within(call, Some(self.datasets[&writing].identity.file));
        }
    }

    fn adopt_within(&mut self, call: &Call, file: Option<FileNumber>) {
        for id in self.datasets_in(file) {
            if self.datasets[&id].handle().is_some() {
                self.engine.adopt(id);
            } else {
                self.record_loss(call, id, "it was held at a fork, and the child closed the dataset before writing");
                self.remove(id);
            }
        }
    }

    /// A child remembers what it inherited even with no handle open, so a new dataset may have a deleted one's token.
    pub fn dataset_created(&mut self, call: &Call, handle: crate::host::Handle) {
        let identity = self.engine.inherits_any().then(|| call.identity(handle).ok()).flatten();
        if let Some(&deleted) = identity.and_then(|identity| self.by_identity.get(&identity)) {
            self.remove(deleted);
        }
    }
}
