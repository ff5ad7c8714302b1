//! The link, the map and the sharing of tasks on their own, with threads for ranks.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use h5jet_core::transport::Transport;

use super::*;

#[derive(Default)]
struct Mailboxes {
    /// The messages in transit, each as its sender, receiver, round and bytes.
    mail: Vec<(usize, usize, u16, Vec<u8>)>,
    /// What each rank has given to each gather.
    given: Vec<Vec<Vec<u64>>>,
}

struct Threads(usize, Arc<Mutex<Mailboxes>>);

impl Transport for Threads {
    fn rank(&self) -> usize {
        self.0
    }

    fn size(&self) -> usize {
        self.1.lock().unwrap().given.len()
    }

    fn send(&mut self, to: usize, round: u16, message: Vec<u8>) -> Result<(), Broken> {
        self.1.lock().unwrap().mail.push((self.0, to, round, message));
        Ok(())
    }

    fn is_delivered(&mut self) -> Result<bool, Broken> {
        Ok(self.1.lock().unwrap().mail.iter().all(|(from, ..)| *from != self.0))
    }

    fn receive(&mut self, round: u16) -> Result<Option<(usize, Vec<u8>)>, Broken> {
        let mail = &mut self.1.lock().unwrap().mail;
        let Some(at) = mail.iter().position(|letter| (letter.1, letter.2) == (self.0, round)) else { return Ok(None) };
        let (from, _, _, message) = mail.remove(at);
        Ok(Some((from, message)))
    }

    fn begin_gather(&mut self, words: &[u64]) -> Result<(), Broken> {
        self.1.lock().unwrap().given[self.0].push(words.into());
        Ok(())
    }

    fn gathered(&mut self) -> Result<Option<Vec<u64>>, Broken> {
        let given = &self.1.lock().unwrap().given;
        let all: Option<Vec<_>> = given.iter().map(|rank| rank.get(given[self.0].len() - 1).cloned()).collect();
        Ok(all.map(|all| all.concat()))
    }
}

fn job<T: Send>(ranks: usize, program: impl Fn(&mut Link) -> T + Sync) -> Vec<T> {
    let mailboxes = Arc::new(Mutex::new(Mailboxes { mail: Vec::new(), given: vec![Vec::new(); ranks] }));
    let program = &program;
    let results = thread::scope(|scope| {
        let links = (0..ranks).map(|rank| Link::new(Box::new(Threads(rank, mailboxes.clone()))));
        let threads: Vec<_> = links.map(|mut link| scope.spawn(move || program(&mut link))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert!(mailboxes.lock().unwrap().mail.is_empty());
    results
}

#[test]
fn each_key_is_updated_at_one_owner_in_order_of_sender() {
    for ranks in 1..=5 {
        let partitions = job(ranks, |link| {
            let (mut map, rank) = (Map::<Vec<u64>>::default(), link.rank() as u64);
            for round in 0..3 {
                let changes = (0..60).map(|key| (vec![key; 1 + key as usize % 3], [10 * round + rank]));
                let changed = map.update(link, changes, |seen, [change]| seen.push(change)).unwrap();
                assert_eq!(changed.len(), map.count());
            }
            map.erase(&[0]);
            map
        });
        let expected: Vec<_> = (0..3).flat_map(|round| (0..ranks as u64).map(move |rank| 10 * round + rank)).collect();
        for key in 0..60 {
            let found: Vec<_> =
                partitions.iter().filter_map(|map| map.find(&vec![key; 1 + key as usize % 3])).collect();
            assert_eq!(found, if key == 0 { vec![] } else { vec![&expected] });
        }
        assert!(partitions.iter().all(|map| map.count() >= 30 / ranks));
    }
}

#[test]
fn a_rank_that_gave_up_on_a_gather_falls_back_in_step() {
    let gave_up = AtomicBool::new(false);
    let answers = job(2, |link| {
        if link.rank() == 0 {
            link.announce([7], Duration::ZERO).unwrap();
            gave_up.store(true, SeqCst);
        } else {
            while !gave_up.load(SeqCst) {
                thread::yield_now()
            }
            assert_eq!(link.gather([8]).unwrap(), [[7], [8]]);
        }
        link.gather([link.rank() as u64, 5]).unwrap()
    });
    assert_eq!(answers, [[[0, 5], [1, 5]]; 2]);
}

/// Tasks that square numbers.
struct Numbers {
    waiting: VecDeque<u8>,
    squares: Vec<(u64, u8)>,
}

impl LocalTasks for Numbers {
    fn lend(&mut self) -> Option<(u64, Vec<u8>)> {
        self.waiting.pop_back().map(|n| (n.into(), vec![n]))
    }

    fn redeem(&mut self, ticket: u64, result: &[u8]) {
        self.squares.push((ticket, result[0]));
    }
}

#[test]
fn ranks_of_idle_nodes_pop_tasks_and_every_result_comes_home() {
    let loads = [(1, 40), (1, 0), (2, 0), (2, 1), (3, 30)].map(|(node, tasks)| Load { node, tasks });
    let helped = [const { AtomicUsize::new(0) }; 5];
    job(loads.len(), |link| {
        let (rank, tasks) = (link.rank(), loads[link.rank()].tasks);
        for _ in 0..5 {
            let mut own = Numbers { waiting: (0..tasks as u8).collect(), squares: Vec::new() };
            let mut sharing = Sharing::new(&loads, rank);
            let run = |task: &[u8]| {
                helped[rank].fetch_add(1, SeqCst);
                (task != [39]).then(|| vec![task[0].wrapping_mul(task[0])])
            };
            // Nothing is lent by a rank that is waiting for the others.
            sharing.help(link, &mut own, run).unwrap();
            assert_eq!(own.waiting.len() as u64, tasks);
            while tasks > 1 && own.waiting.len() as u64 > tasks / 2 {
                sharing.serve(link, &mut own).unwrap();
            }
            sharing.help(link, &mut own, run).unwrap();
            own.squares.sort_unstable();
            let lent = (own.waiting.len() as u64..tasks).filter(|n| *n != 39);
            assert!(own.squares.into_iter().eq(lent.map(|n| (n, (n * n) as u8))));
        }
    });
    let helped = helped.map(AtomicUsize::into_inner);
    assert!(helped[2] + helped[3] >= 5 * 35 && helped[0] + helped[1] + helped[4] == 0, "{helped:?}");
}

#[test]
fn the_nearest_busy_rank_is_asked_first_and_by_no_more_ranks_than_it_has_tasks() {
    let loads = |tasks: &[u64]| tasks.iter().zip(0..).map(|(&tasks, node)| Load { node, tasks }).collect::<Vec<_>>();
    assert_eq!(remote::sources(&loads(&[9, 0, 9, 0, 0, 9]), 3), [2, 0, 5]);
    let lone = loads(&[0, 0, 0, 3, 0, 0, 0]);
    assert_eq!([0, 1, 2, 3, 4, 5, 6].map(|rank| remote::sources(&lone, rank).len()), [0, 0, 0, 0, 1, 1, 1]);
    assert!((0..3).all(|rank| remote::sources(&loads(&[16, 17, 16]), rank).is_empty()));
}
