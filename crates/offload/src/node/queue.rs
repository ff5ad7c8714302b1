//! A queue of tasks in a node's shared memory, with a partition for each rank.
//!
//! A task is some bytes, and room for its result, in a run of blocks. Its owner keeps a copy and waits, so whatever
//! becomes of a helper, the owner can do the task itself.
//!
//! - The owner holds each block's `owned` lock, and a helper each block's `worked` lock. A block is free when both
//!   locks are, so the death of either process frees its lock, and a block is never reused under a helper that is only
//!   slow.
//! - A task is claimed, by a helper or by its owner taking it back, by clearing its entry in `posted`.
//! - A dead owner's task may still be posted. A new owner wipes a block's `stamp` and then tries `worked`; a helper
//!   takes `worked` and then checks the stamp. So one of them sees the other.
//! - A helper sets its bit in `asleep` and then looks at `posted`; an owner posts and then looks at `asleep`. So no
//!   task waits while a helper that could take it sleeps.

#![allow(unsafe_code)]

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::Segment;
use super::locks::{Lock, LockGuard, wait, wake};

/// The mark of this layout of the shared memory, which must change whenever the layout does.
const MAGIC: u64 = u64::from_le_bytes(*b"h5jetQ01");
const BLOCK: usize = 256 << 10;
const MAX_BLOCKS: usize = 1024;
const PARTITIONS: usize = 1024;
/// The most threads of one partition that can help.
pub const MAX_HELPERS: usize = u32::BITS as usize;
/// How long a task waits to be claimed while no helper is at work for its owner, and how often a helper is checked on.
const TICK: Duration = Duration::from_millis(5);

/// The values of a task's `progress`.
const POSTED: u32 = 0;
const TAKEN: u32 = 1;
const DONE: u32 = 2;
const DECLINED: u32 = 3;

/// The queue's state, which takes the segment's first block. All zeros is a valid value of everything but the locks.
#[repr(C)]
struct QueueHeader {
    magic: AtomicU64,
    blocks: AtomicU64,
    id: AtomicU64,
    tickets: AtomicU64,
    /// For each block, the stamp of the posted task that begins there, or zero. A stamp is the task's ticket and then
    /// its partition.
    posted: [AtomicU64; MAX_BLOCKS],
    /// One more than the highest partition that has ever helped.
    reach: AtomicU32,
    partitions: [RankState; PARTITIONS],
    table: [BlockState; MAX_BLOCKS],
}

const _: () = assert!(size_of::<QueueHeader>() <= BLOCK);

#[repr(C)]
struct RankState {
    /// The lock that one of the rank's helpers holds.
    helping: Lock,
    helpers: AtomicU32,
    /// A bit for each helper, which is set while the helper sleeps.
    asleep: AtomicU32,
    /// A count that is not zero while the rank has work of its own.
    occupied: AtomicU32,
}

/// The state of one block. Only a task's first block uses the fields after `stamp`.
#[repr(C)]
struct BlockState {
    owned: Lock,
    worked: Lock,
    stamp: AtomicU64,
    progress: AtomicU32,
    task_len: AtomicU32,
    room: AtomicU32,
    result_len: AtomicU32,
}

pub struct Queue {
    segment: Segment,
    header: &'static QueueHeader,
    /// The blocks that there is memory for.
    table: &'static [BlockState],
    partition: usize,
    /// How many of this process's tasks helpers have in hand.
    in_hand: AtomicU32,
}

/// Returns where a task's result begins, and how many blocks the task and its result take.
fn measure(task_len: usize, room: usize) -> (usize, usize) {
    let result_at = task_len.next_multiple_of(64);
    (result_at, (result_at + room).div_ceil(BLOCK).max(1))
}

impl Queue {
    /// Joins the queue of that name as `rank`. A new queue has room for `size` bytes, up to 256 MiB.
    pub fn open(name: &str, size: usize, rank: usize) -> io::Result<Queue> {
        let blocks = size.div_ceil(BLOCK).clamp(1, MAX_BLOCKS);
        // SAFETY: each use is of a segment that is long enough. The segment is aligned to a page, and never unmapped.
        let header = |segment: Segment| unsafe { &*segment.start().cast::<QueueHeader>() };
        let prepare = |segment| {
            let header = header(segment);
            let of_blocks = header.table.iter().flat_map(|block| [&block.owned, &block.worked]);
            let locks = header.partitions.iter().map(|partition| &partition.helping).chain(of_blocks);
            header.blocks.store(blocks as u64, SeqCst);
            header.id.store(RandomState::new().hash_one(name) | 1, SeqCst);
            header.magic.store(MAGIC, SeqCst);
            for lock in locks {
                // SAFETY: nobody is let in before this returns.
                if !unsafe { lock.prepare() } {
                    return Err(io::Error::other("it cannot hold locks"));
                }
            }
            Ok(())
        };
        let check = |segment: Segment| match (segment.len() / BLOCK).checked_sub(1).filter(|blocks| *blocks > 0) {
            Some(_) if header(segment).magic.load(SeqCst) != MAGIC => Err(io::Error::other("it is of another release")),
            Some(blocks) if blocks as u64 >= header(segment).blocks.load(SeqCst) => Ok(()),
            _ => Err(io::Error::other("it is too small")),
        };
        let segment = Segment::open(name, (blocks + 1) * BLOCK, prepare, check)?;
        let header = header(segment);
        let blocks = MAX_BLOCKS.min(segment.len() / BLOCK - 1);
        Ok(Queue { segment, header, table: &header.table[..blocks], partition: rank % PARTITIONS, in_hand: 0.into() })
    }

    /// An odd number that all the queue's members have in common, and that no other queue has.
    pub fn id(&self) -> u64 {
        self.header.id.load(SeqCst)
    }

    /// The longest that a task and its result may be together, so that there is room for two tasks.
    pub fn max_task(&self) -> usize {
        self.table.len() / 2 * BLOCK
    }

    /// How many threads of other partitions help, unless some have just died.
    pub fn helpers(&self) -> usize {
        self.others().map(|partition| partition.helpers.load(SeqCst) as usize).sum()
    }

    /// Whether any helper of another partition is in a rank that has no work of its own.
    pub fn has_vacancy(&self) -> bool {
        self.others().any(|partition| partition.helpers.load(SeqCst) > 0 && partition.occupied.load(SeqCst) == 0)
    }

    /// Notes that the rank has work of its own for as long as the result lives. The rank's helpers take on nothing
    /// meanwhile.
    pub fn occupy(&self) -> Occupied {
        Counted::new(&self.own().occupied)
    }

    fn own(&self) -> &'static RankState {
        &self.header.partitions[self.partition]
    }

    /// The other partitions, nearest first.
    fn others(&self) -> impl Iterator<Item = &'static RankState> {
        let all = &self.header.partitions[..PARTITIONS.min(self.header.reach.load(SeqCst) as usize)];
        all.iter().skip(self.partition + 1).chain(all.iter().take(self.partition))
    }

    /// # Safety
    /// The range must lie within blocks that this thread has locked, and be this thread's to write at this point in the
    /// task.
    #[allow(clippy::mut_from_ref)]
    unsafe fn bytes(&self, first: usize, at: usize, len: usize) -> &mut [u8] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.segment.start().add((first + 1) * BLOCK + at), len) }
    }

    /// Posts the concatenation of `task`, waits for a helper's result of up to `room` bytes, and gives that to
    /// `collect`. `taken` is called when a helper begins. Returns none if there is no room, no helper comes, or the
    /// helper declines, dies or takes longer than `patience`.
    pub fn delegate<T>(
        &self,
        task: &[&[u8]],
        room: usize,
        patience: Duration,
        taken: impl FnOnce(),
        collect: impl FnOnce(&[u8]) -> T,
    ) -> Option<T> {
        let task_len = task.iter().map(|part| part.len()).sum();
        let (result_at, count) = measure(task_len, room);
        let (first, _owned) = self.reserve(count)?;
        let (head, mut at) = (&self.table[first], 0);
        for part in task {
            // SAFETY: the blocks are ours alone until the task is posted.
            unsafe { self.bytes(first, at, part.len()) }.copy_from_slice(part);
            at += part.len();
        }
        head.task_len.store(task_len as u32, SeqCst);
        head.room.store(room as u32, SeqCst);
        head.progress.store(POSTED, SeqCst);
        let stamp = (self.header.tickets.fetch_add(1, SeqCst) + 1) * PARTITIONS as u64 + self.partition as u64;
        for block in &self.table[first..first + count] {
            block.stamp.store(stamp, SeqCst);
        }
        self.header.posted[first].store(stamp, SeqCst);
        self.wake_helper();
        if !self.await_claim(first, stamp) {
            return None;
        }
        let _in_hand = Counted::new(&self.in_hand);
        taken();
        let len = await_result(head, patience).filter(|len| *len <= room)?;
        // SAFETY: the helper has finished.
        Some(collect(unsafe { self.bytes(first, result_at, len) }))
    }

    /// Locks the lowest free run of `count` blocks, whose memory is the likeliest to be warm. Returns its first block
    /// and the locks.
    fn reserve(&self, count: usize) -> Option<(usize, Vec<LockGuard<'_>>)> {
        let mut run = Vec::new();
        for number in 0..self.table.len() {
            match self.reserve_block(number) {
                Some(owned) => run.push(owned),
                None => run.clear(),
            }
            if run.len() == count {
                return Some((number + 1 - count, run));
            }
        }
        None
    }

    /// Locks a block and wipes any dead owner's task from it. Returns none if another owner or a helper has the block.
    fn reserve_block(&self, number: usize) -> Option<LockGuard<'_>> {
        let block = &self.table[number];
        let owned = block.owned.take()?;
        self.header.posted[number].store(0, SeqCst);
        block.stamp.store(0, SeqCst);
        if block.worked.is_free() { Some(owned) } else { None }
    }

    /// Wakes the nearest helper that may take a task.
    fn wake_helper(&self) {
        let wake_one = |asleep: u32| (asleep != 0).then(|| asleep & (asleep - 1));
        for partition in self.others() {
            if partition.occupied.load(SeqCst) == 0 && partition.asleep.fetch_update(SeqCst, SeqCst, wake_one).is_ok() {
                wake(&partition.asleep);
                return;
            }
        }
    }

    /// Waits for a helper to claim the task. Returns false if the task has been taken back instead.
    fn await_claim(&self, first: usize, stamp: u64) -> bool {
        let (progress, posted) = (&self.table[first].progress, &self.header.posted[first]);
        let mut since = Instant::now();
        while posted.load(SeqCst) == stamp {
            if self.in_hand.load(SeqCst) > 0 {
                // A helper that has another of our tasks will look for more.
                since = Instant::now();
            } else if since.elapsed() >= TICK && posted.compare_exchange(stamp, 0, SeqCst, SeqCst).is_ok() {
                self.forget_dead_helpers();
                return false;
            }
            wait(progress, POSTED, Some(TICK));
        }
        true
    }

    fn forget_dead_helpers(&self) {
        for partition in self.others().filter(|partition| partition.helpers.load(SeqCst) > 0) {
            if let Some(_vacant) = partition.helping.take() {
                partition.helpers.store(0, SeqCst);
                partition.asleep.store(0, SeqCst);
            }
        }
    }

    /// Announces that this partition helps with `threads`, for as long as the result lives. Returns none if the
    /// partition helps already.
    pub fn start_helpers(&self, threads: usize) -> Option<impl Drop + '_> {
        let helping = self.own().helping.take()?;
        self.own().helpers.store(threads as u32, SeqCst);
        self.header.reach.fetch_max(self.partition as u32 + 1, SeqCst);
        Some(helping)
    }

    /// Waits for a task of another partition and runs it, choosing the nearest partition and then the oldest task.
    /// `work` puts its result in the room that it is given, and returns the length. Each of a partition's helpers has
    /// its own `number`, below `MAX_HELPERS`.
    pub fn help(&self, number: usize, work: impl FnOnce(&[u8], &mut [u8]) -> Option<usize>) {
        let (asleep, bit) = (&self.own().asleep, 1 << number);
        let (first, task_len, room, _worked) = loop {
            asleep.fetch_or(bit, SeqCst);
            if let Some(task) = self.pop() {
                // If an owner has counted on us for another task, pass that on.
                if asleep.fetch_and(!bit, SeqCst) & bit == 0 {
                    self.wake_helper();
                }
                break task;
            }
            loop {
                let seen = asleep.load(SeqCst);
                if seen & bit == 0 {
                    break;
                }
                wait(asleep, seen, None);
            }
        };
        let head = &self.table[first];
        let (result_at, _) = measure(task_len, room);
        let announce = |progress| {
            head.progress.store(progress, SeqCst);
            wake(&head.progress);
        };
        announce(TAKEN);
        // SAFETY: we have claimed the task, and locked the blocks that these lengths come to.
        let len = unsafe { work(self.bytes(first, 0, task_len), self.bytes(first, result_at, room)) };
        head.result_len.store(len.unwrap_or(0) as u32, SeqCst);
        announce(if len.is_some() { DONE } else { DECLINED });
    }

    /// Claims a task of another partition. Returns its first block, its length, the room for its result, and its
    /// blocks' locks.
    fn pop(&self) -> Option<(usize, usize, usize, Vec<LockGuard<'_>>)> {
        if self.own().occupied.load(SeqCst) > 0 {
            return None;
        }
        let distance = |stamp: u64| (self.partition + PARTITIONS - stamp as usize % PARTITIONS) % PARTITIONS;
        let stamps = self.header.posted[..self.table.len()].iter().map(|posted| posted.load(SeqCst)).zip(0..);
        let mut waiting: Vec<_> = stamps.filter(|(stamp, _)| *stamp != 0 && distance(*stamp) > 0).collect();
        waiting.sort_unstable_by_key(|(stamp, _)| (distance(*stamp), *stamp));
        waiting.into_iter().find_map(|(stamp, first): (u64, usize)| {
            let [task_len, room] = [&self.table[first].task_len, &self.table[first].room].map(|n| n.load(SeqCst) as _);
            let blocks = self.table.get(first..first + measure(task_len, room).1)?;
            let worked: Vec<_> = blocks.iter().map(|block| block.worked.take()).collect::<Option<_>>()?;
            let is_whole = blocks.iter().all(|block| block.stamp.load(SeqCst) == stamp);
            let is_claimed = self.header.posted[first].compare_exchange(stamp, 0, SeqCst, SeqCst).is_ok();
            (is_claimed && is_whole).then_some((first, task_len, room, worked))
        })
    }
}

/// Waits for a claimed task's result, and returns its length. Returns none if the helper declines, dies or is too slow.
fn await_result(head: &BlockState, patience: Duration) -> Option<usize> {
    let start = Instant::now();
    loop {
        // In this order, as a helper that has finished lets go too.
        let is_gone = head.worked.is_free();
        let progress = head.progress.load(SeqCst);
        if progress == DONE {
            return Some(head.result_len.load(SeqCst) as usize);
        }
        if progress == DECLINED || is_gone || start.elapsed() > patience {
            return None;
        }
        wait(&head.progress, progress, Some(4 * TICK));
    }
}

pub type Occupied = Counted<'static>;

/// A guard that adds one to a counter for as long as the guard lives.
pub struct Counted<'a>(&'a AtomicU32);

impl Counted<'_> {
    fn new(counter: &AtomicU32) -> Counted<'_> {
        counter.fetch_add(1, SeqCst);
        Counted(counter)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}
