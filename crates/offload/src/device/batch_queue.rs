//! Gathers single chunks into batches. A thread that finds a stream idle runs a batch on it, for all the threads that
//! are waiting with the same job.

use std::collections::BTreeMap;
use std::sync::Arc;

use h5jet_gpu::{BATCH_BYTES, Device, DeviceJob, Error, Item, Stream};
use parking_lot::{Condvar, Mutex, MutexGuard};

use h5jet_guest::Panic;

/// The number of streams: one can send while another computes and a third receives.
const STREAMS: usize = 3;

type BatchTicket = u64;
type Answer = Result<Option<usize>, Error>;

/// What a device has done. The times are by its own clock, summed over batches, some of which overlap.
#[derive(Clone, Default)]
pub struct Usage {
    pub name: String,
    pub batches: u64,
    pub raw_bytes: u64,
    pub kernel_nanoseconds: u64,
    pub transfer_nanoseconds: u64,
    pub batch_nanoseconds: u64,
}

pub struct BatchQueue {
    device: Arc<Device>,
    usage: Mutex<Usage>,
    state: Mutex<BatchState>,
    changed: Condvar,
}

struct BatchState {
    idle: Vec<Stream>,
    waiting: BTreeMap<BatchTicket, (DeviceJob, Item<'static>)>,
    answers: BTreeMap<BatchTicket, Answer>,
    next: BatchTicket,
    is_closed: bool,
}

impl BatchQueue {
    pub fn new(device: Device) -> Result<BatchQueue, Error> {
        let device = Arc::new(device);
        let idle = (0..STREAMS).map(|_| Stream::new(device.clone())).collect::<Result<_, _>>()?;
        let usage = Mutex::new(Usage { name: device.description.name.clone(), ..Usage::default() });
        let state = BatchState { idle, waiting: BTreeMap::new(), answers: BTreeMap::new(), next: 0, is_closed: false };
        Ok(BatchQueue { device, usage, state: Mutex::new(state), changed: Condvar::new() })
    }

    /// Returns the device's figures, or none if a thread that will never go on has them locked.
    pub fn usage(&self) -> Option<Usage> {
        Some(self.usage.try_lock_for(std::time::Duration::from_secs(1))?.clone())
    }

    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }

    /// Puts a chunk through the device in some batch, and waits for the length of its output. The answer is none if the
    /// chunk is left to the CPU.
    #[allow(unsafe_code)]
    pub fn submit(&self, job: &DeviceJob, item: Item) -> Answer {
        let mut state = self.state.lock();
        let ticket = state.next;
        state.next += 1;
        // SAFETY: only a lifetime is erased. We neither return nor panic before we have taken the item back or been
        // answered, by which time the thread that took the item has dropped it.
        state.waiting.insert(ticket, (*job, unsafe { std::mem::transmute::<Item<'_>, Item<'static>>(item) }));
        loop {
            if let Some(answer) = state.answers.remove(&ticket) {
                return answer;
            }
            if state.is_closed && state.waiting.remove(&ticket).is_some() {
                return Ok(None);
            }
            if state.waiting.contains_key(&ticket)
                && let Some(stream) = state.idle.pop()
            {
                self.run_batch(&mut state, stream, job);
            } else {
                self.changed.wait(&mut state);
            }
        }
    }

    fn run_batch(&self, state: &mut MutexGuard<BatchState>, mut stream: Stream, job: &DeviceJob) {
        let most = (BATCH_BYTES / job.chunk_bytes()).max(1);
        let alike = state.waiting.extract_if(.., |_, (other, _)| other == job).take(most);
        let (tickets, mut items): (Vec<_>, Vec<_>) = alike.map(|(ticket, (_, item))| (ticket, item)).unzip();
        let outcome = MutexGuard::unlocked(state, || {
            let run = || {
                let (lengths, times) = stream.run(job, &mut items)?;
                let raw_bytes = |(item, len): (&Item, &Option<usize>)| {
                    len.map(|len| if job.encodes { item.input.len() } else { len })
                };
                let mut usage = self.usage.lock();
                usage.batches += 1;
                usage.raw_bytes += items.iter().zip(&lengths).filter_map(raw_bytes).sum::<usize>() as u64;
                usage.kernel_nanoseconds += times.kernels;
                usage.transfer_nanoseconds += times.transfers;
                usage.batch_nanoseconds += times.span;
                Ok(lengths)
            };
            Panic::catch(run).unwrap_or_else(|panic| Err(Error(panic.to_string())))
        });
        drop(items);
        for (number, ticket) in tickets.into_iter().enumerate() {
            let answer = outcome.as_ref().map(|lengths| lengths.get(number).copied().flatten());
            state.answers.insert(ticket, answer.map_err(Error::clone));
        }
        state.is_closed |= outcome.is_err();
        state.idle.push(stream);
        self.changed.notify_all();
    }

    /// Starts no more batches, and waits for the batches under way. The wait is limited, since an exit from a signal
    /// handler may have cut a batch short.
    pub fn close(&self) {
        const PATIENCE: std::time::Duration = std::time::Duration::from_secs(30);
        let Some(mut state) = self.state.try_lock_for(PATIENCE) else { return };
        state.is_closed = true;
        self.changed.notify_all();
        self.changed.wait_while_for(&mut state, |state| state.idle.len() < STREAMS, PATIENCE);
    }
}
