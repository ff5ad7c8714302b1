//! A stream: one command queue and its buffers. With several streams, the transfers of one overlap the kernels of
//! another.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use bytemuck::Pod;
use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::event::Event;
use opencl3::kernel::Kernel;
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE, ClMem};
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING};

use crate::{Device, DeviceCodec, DeviceJob, Error, Flavour, Item, Lengths};

/// The number of work-items in a work-group.
pub const GROUP: usize = 256;

/// One of the stream's buffers, within one batch.
#[derive(Clone, Copy)]
pub struct BufferId(usize);

#[derive(Clone, Copy)]
pub enum Argument {
    BufferId(BufferId),
    /// A `uint` or an `int`.
    Number(u32),
    Numbers([u32; 4]),
    Double(f64),
}

impl From<BufferId> for Argument {
    fn from(memory: BufferId) -> Argument {
        Argument::BufferId(memory)
    }
}

impl From<usize> for Argument {
    fn from(number: usize) -> Argument {
        Argument::Number(number.try_into().expect("batches are small"))
    }
}

impl From<[u32; 4]> for Argument {
    fn from(numbers: [u32; 4]) -> Argument {
        Argument::Numbers(numbers)
    }
}

impl From<f64> for Argument {
    fn from(number: f64) -> Argument {
        Argument::Double(number)
    }
}

/// Queues a kernel: `launch!(stream, name[items in a chunk, chunks](arguments))`.
macro_rules! launch {
    ($stream:expr, $name:ident[$items:expr, $chunks:expr]($($argument:expr),*)) => {
        $stream.launch(stringify!($name), [$items, $chunks], &[$($argument.into()),*])
    };
}
pub(crate) use launch;

/// How long a batch took by the device's own clock, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Times {
    pub kernels: u64,
    pub transfers: u64,
    /// The time from the start of the first command to the end of the last.
    pub span: u64,
}

/// The speeds of a copy on the device and of transfers, in bytes a second.
pub struct Probe {
    pub copy: f64,
    pub to_device: f64,
    pub from_device: f64,
}

pub struct Stream {
    device: Arc<Device>,
    queue: CommandQueue,
    kernels: HashMap<(Flavour, &'static str), Kernel>,
    /// The flavour of the latest job, and whether that job encodes.
    flavour: Option<(Flavour, bool)>,
    /// The buffers, each with its size. A batch takes them in order, so like batches allocate nothing.
    buffers: Vec<(Buffer<u8>, usize)>,
    taken: usize,
    /// The events of the batch's commands, each with whether the command is a transfer.
    events: Vec<(Event, bool)>,
}

impl Stream {
    pub fn new(device: Arc<Device>) -> Result<Stream, Error> {
        let queue = CommandQueue::create_default(&device.context, CL_QUEUE_PROFILING_ENABLE)?;
        let (kernels, buffers, events) = Default::default();
        Ok(Stream { device, queue, kernels, flavour: None, buffers, taken: 0, events })
    }

    /// Runs a job on a batch of chunks. The job must be possible, and several items must fit [`crate::BATCH_BYTES`].
    /// Outputs must have room for the most that the CPU could write. After an error the outputs may hold anything.
    pub fn run(&mut self, job: &DeviceJob, items: &mut [Item]) -> Result<(Lengths, Times), Error> {
        assert!(job.is_possible() && (items.len() == 1 || items.len() * job.chunk_bytes() <= crate::BATCH_BYTES));
        // Another kind of job has its large buffers in other places, and all would grow to be large.
        let flavour = Some((job.flavour(), job.encodes));
        if self.flavour != flavour {
            self.flavour = flavour;
            self.buffers.clear();
        }
        self.complete(|stream| match (job.codec, job.encodes) {
            (DeviceCodec::Fz(fz), true) => fz.encode(stream, items),
            (DeviceCodec::Fz(fz), false) => fz.decode(stream, items),
            (DeviceCodec::Zfp(zfp), true) => zfp.encode(stream, items),
            (DeviceCodec::Zfp(zfp), false) => zfp.decode(stream, items),
        })
    }

    /// Times the plain movement of a batch, for the benchmark.
    pub fn probe(&mut self) -> Result<Probe, Error> {
        let (mut bytes, mut best) = (vec![1; crate::BATCH_BYTES], [0f64; 3]);
        for (step, best) in best.iter_mut().enumerate() {
            for _ in 0..5 {
                let ((), times) = self.complete(|stream| {
                    let (from, to) = (stream.allocate(bytes.len())?, stream.allocate(bytes.len())?);
                    match step {
                        0 => stream.write(from, 0, &bytes),
                        1 => stream.copy(from, to, bytes.len()),
                        _ => stream.read(to, 0, &mut bytes),
                    }
                })?;
                *best = best.max(1e9 * bytes.len() as f64 / times.span as f64);
            }
        }
        Ok(Probe { to_device: best[0], copy: best[1], from_device: best[2] })
    }

    /// Runs `work` and waits for its commands. However `work` ends, the device has let go of the caller's memory by the
    /// time this function ends.
    fn complete<T>(&mut self, work: impl FnOnce(&mut Stream) -> Result<T, Error>) -> Result<(T, Times), Error> {
        self.taken = 0;
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(self)));
        let finished = self.queue.finish();
        let events = std::mem::take(&mut self.events);
        if finished.is_err() {
            for (event, _) in &events {
                let _ = event.wait();
            }
        }
        let result = outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        finished?;
        let (mut times, mut first) = (Times::default(), None);
        for (event, is_transfer) in events {
            // A command can fail without the queue saying so.
            let status = event.command_execution_status()?.0;
            if status != opencl3::event::CL_COMPLETE {
                return Err(opencl3::error_codes::ClError(status).into());
            }
            let (start, end) = (event.profiling_command_start()?, event.profiling_command_end()?);
            if is_transfer {
                times.transfers += end.saturating_sub(start);
            } else {
                times.kernels += end.saturating_sub(start);
            }
            times.span = end.saturating_sub(*first.get_or_insert(start));
        }
        Ok((result, times))
    }

    /// Returns a buffer of at least this size, whose contents are arbitrary.
    pub(crate) fn allocate(&mut self, bytes: usize) -> Result<BufferId, Error> {
        // Rounded up, so that batches of nearly one size share the buffer.
        let bytes = bytes.max(256).next_power_of_two();
        if self.buffers.get(self.taken).is_none_or(|(_, size)| *size < bytes) {
            self.buffers.truncate(self.taken);
            // SAFETY: no memory of the host's is named.
            let buffer = unsafe { Buffer::create(&self.device.context, CL_MEM_READ_WRITE, bytes, null_mut()) }?;
            self.buffers.push((buffer, bytes));
        }
        self.taken += 1;
        Ok(BufferId(self.taken - 1))
    }

    pub(crate) fn zeros(&mut self, bytes: usize) -> Result<BufferId, Error> {
        let memory = self.allocate(bytes)?;
        let bytes = bytes.next_multiple_of(4);
        // SAFETY: the buffer is that long, and the pattern is copied at once.
        let event = unsafe { self.queue.enqueue_fill_buffer(&mut self.buffers[memory.0].0, &[0; 4], 0, bytes, &[]) }?;
        self.events.push((event, false));
        Ok(memory)
    }

    /// Sends a small table to a new buffer. The call waits for all that has been queued, so make it first.
    pub(crate) fn upload<T: Pod>(&mut self, table: &[T]) -> Result<BufferId, Error> {
        let memory = self.allocate(size_of_val(table))?;
        self.transfer_in(memory, 0, bytemuck::cast_slice(table), CL_BLOCKING)?;
        Ok(memory)
    }

    /// Reads a small table back, once all that has been queued is done.
    pub(crate) fn download<T: Pod>(&mut self, memory: BufferId, len: usize) -> Result<Vec<T>, Error> {
        let mut table = bytemuck::zeroed_vec(len);
        self.transfer_out(memory, 0, bytemuck::cast_slice_mut(&mut table), CL_BLOCKING)?;
        Ok(table)
    }

    /// Starts sending bytes to a buffer. The bytes must be an item's, which outlast the batch.
    pub(crate) fn write(&mut self, memory: BufferId, at: usize, bytes: &[u8]) -> Result<(), Error> {
        self.transfer_in(memory, at, bytes, CL_NON_BLOCKING)
    }

    /// Starts reading bytes from a buffer. The bytes must be an item's, and not be touched again in this batch.
    pub(crate) fn read(&mut self, memory: BufferId, at: usize, bytes: &mut [u8]) -> Result<(), Error> {
        self.transfer_out(memory, at, bytes, CL_NON_BLOCKING)
    }

    fn transfer_in(&mut self, memory: BufferId, at: usize, bytes: &[u8], blocking: u32) -> Result<(), Error> {
        // SAFETY: OpenCL checks the range, and the bytes last for as long as our callers say.
        let event =
            unsafe { self.queue.enqueue_write_buffer(&mut self.buffers[memory.0].0, blocking, at, bytes, &[]) }?;
        self.events.push((event, true));
        Ok(())
    }

    fn transfer_out(&mut self, memory: BufferId, at: usize, bytes: &mut [u8], blocking: u32) -> Result<(), Error> {
        // SAFETY: as for `transfer_in`.
        let event = unsafe { self.queue.enqueue_read_buffer(&self.buffers[memory.0].0, blocking, at, bytes, &[]) }?;
        self.events.push((event, true));
        Ok(())
    }

    fn copy(&mut self, from: BufferId, to: BufferId, len: usize) -> Result<(), Error> {
        let [(from, _), (to, _)] = self.buffers.get_disjoint_mut([from.0, to.0]).expect("there are two buffers");
        // SAFETY: OpenCL checks the ranges.
        self.events.push((unsafe { self.queue.enqueue_copy_buffer(from, to, 0, 0, len, &[]) }?, false));
        Ok(())
    }

    pub(crate) fn launch(
        &mut self,
        name: &'static str,
        [items, chunks]: [usize; 2],
        arguments: &[Argument],
    ) -> Result<(), Error> {
        let (flavour, _) = self.flavour.expect("a job is under way");
        let kernel = match self.kernels.entry((flavour, name)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(Kernel::create(&*self.device.program(flavour)?, name)?),
        };
        let (all, group) = ([items.next_multiple_of(GROUP), chunks], [GROUP, 1]);
        // SAFETY: OpenCL checks each argument's size, and our callers give buffers as long as their kernels need.
        let event = unsafe {
            for (position, argument) in (0..).zip(arguments) {
                match argument {
                    Argument::BufferId(memory) => kernel.set_arg(position, &self.buffers[memory.0].0.get()),
                    Argument::Number(number) => kernel.set_arg(position, number),
                    Argument::Numbers(numbers) => kernel.set_arg(position, numbers),
                    Argument::Double(number) => kernel.set_arg(position, number),
                }?;
            }
            self.queue.enqueue_nd_range_kernel(kernel.get(), 2, null(), all.as_ptr(), group.as_ptr(), &[])
        }?;
        self.events.push((event, false));
        Ok(())
    }

    /// Starts reading back each output that has a length. The outputs lie `pitch` bytes apart.
    pub(crate) fn collect(
        &mut self,
        memory: BufferId,
        pitch: usize,
        items: &mut [Item],
        lengths: Lengths,
    ) -> Result<Lengths, Error> {
        for (number, (item, len)) in items.iter_mut().zip(&lengths).enumerate() {
            if let Some(len) = *len {
                let output = item.output.get_mut(..len).ok_or(Error("it gave an impossible length".into()))?;
                self.read(memory, number * pitch, output)?;
            }
        }
        Ok(lengths)
    }

    /// Starts sending each input, of up to `pitch` bytes, to a new buffer in which the inputs lie that far apart.
    pub(crate) fn send(&mut self, pitch: usize, items: &[Item]) -> Result<BufferId, Error> {
        let memory = self.allocate(items.len() * pitch)?;
        for (number, item) in items.iter().enumerate().filter(|(_, item)| !item.input.is_empty()) {
            self.write(memory, number * pitch, &item.input[..item.input.len().min(pitch)])?;
        }
        Ok(memory)
    }
}
