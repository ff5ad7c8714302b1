//! The cost of the queue's operations with no work in the tasks, as a Markdown table. It runs as two ranks of MPICH, and
//! takes the path of `libmpi.so`.

use std::ffi::{CString, c_int, c_void};
use std::time::{Duration, Instant};

use h5jet_offload::cluster::{Link, Load, LocalTasks, Sharing};
use h5jet_offload::node::Queue;

use h5jet::runtime::settings::place;
use h5jet_hdf5::Mpi;
use h5jet_loader::Library;

const WORLD: usize = 0x4400_0000;
const TASKS: u32 = 2000;

/// Lends all its tasks. Each result is half as long.
struct Lender<'a> {
    task: &'a [u8],
    left: u32,
}

impl LocalTasks for Lender<'_> {
    fn lend(&mut self) -> Option<(u64, Vec<u8>)> {
        self.left = self.left.checked_sub(1)?;
        let mut task = Vec::with_capacity(self.task.len() + 64);
        task.extend_from_slice(self.task);
        Some((0, task))
    }

    fn redeem(&mut self, _: u64, result: &[u8]) {
        std::hint::black_box(Vec::from(result));
    }
}

/// Microseconds for each task.
fn timed(link: &mut Link, work: impl FnOnce(&mut Link)) -> f64 {
    link.gather([0]).expect("MPI works");
    let start = Instant::now();
    work(link);
    start.elapsed().as_secs_f64() * 1e6 / f64::from(TASKS)
}

fn measure(mut link: Link) {
    let (place, is_owner) = (place::find(None), link.rank() == 0);
    let queue = &*Box::leak(Box::new(Queue::open(&place.name, 64 << 20, place.rank).expect("shared memory")));
    let _staff = queue.start_helpers(1);
    std::thread::spawn(|| {
        loop {
            queue.help(0, |task, room| {
                room.copy_from_slice(&task[..room.len()]);
                Some(room.len())
            });
        }
    });
    let mut table = String::from("| Task and result | Local | Remote |\n| --- | --- | --- |\n");
    for (name, len) in [("Empty", 0), ("1 MiB and 0.5 MiB", 1 << 20)] {
        let task = &vec![1; len][..];
        let local = timed(&mut link, |_| {
            for _ in (0..TASKS).filter(|_| is_owner) {
                while queue.delegate(&[task], len / 2, Duration::from_secs(9), || {}, <[u8]>::to_vec).is_none() {}
            }
        });
        let (loads, left) = ([(0, TASKS.into()), (1, 0)].map(|(node, tasks)| Load { node, tasks }), TASKS);
        let mut lender = Lender { task, left: if is_owner { left } else { 0 } };
        let run = |task: &[u8]| Some(task[..len / 2].into());
        let remote = timed(&mut link, |link| {
            let mut sharing = Sharing::new(&loads, link.rank());
            while lender.left > 0 {
                sharing.serve(link, &mut lender).expect("MPI works");
            }
            sharing.help(link, &mut lender, run).expect("MPI works");
        });
        table += &format!("| {name} | {local:.0} µs | {remote:.0} µs |\n");
    }
    let gather = timed(&mut link, |link| (0..TASKS).for_each(|_| drop(link.gather([0; 4]))));
    if is_owner {
        println!("{table}\nA gather takes {gather:.1} µs.");
    }
}

fn main() {
    let path = CString::new(std::env::args().nth(1).expect("the path of libmpi.so")).expect("a path");
    // SAFETY: these are the standard's signatures, and MPICH's handle.
    unsafe {
        let start = libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL), c"MPI_Init".as_ptr());
        let library = Library::containing(start as usize).expect("an MPI library");
        let null = std::ptr::null_mut::<c_void>();
        h5jet_loader::hdf5!(library, MPI_Init(null, null) -> c_int).expect("MPI starts");
        measure(Link::new(Mpi::find(library).expect("MPICH").connect(WORLD).expect("MPI works")));
        h5jet_loader::hdf5!(library, MPI_Finalize() -> c_int).expect("MPI ends");
    }
}
