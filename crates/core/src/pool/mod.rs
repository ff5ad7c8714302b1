//! A work-stealing pool, shared by every host in the process.
//!
//! Callers hand [`Task`]s to their own [`Lane`], which batches them for the [`Pool`]. Whoever waits for a task runs it
//! if no worker has begun to, so progress never depends on a worker existing.

mod lane;
mod task;
mod team;
mod workers;

pub use lane::Lane;
pub use task::{Pass, Task};
pub use team::Team;
pub use workers::{Gate, Pool, PoolOptions};

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::sync::{Arc, Barrier};

    use super::*;
    use h5jet_guest::Panic;

    const HEAVY: usize = 1 << 20;

    #[test]
    fn every_task_runs_once_at_any_thread_count() {
        for threads in [1, 2, 16] {
            let mut lane = Lane::new(Pool::new(threads, Default::default()));
            let runs = Arc::new(AtomicUsize::new(0));
            let tasks: Vec<_> = (0..5000usize)
                .map(|i| {
                    let runs = runs.clone();
                    lane.submit(i % 7 * 9000, move |_| {
                        runs.fetch_add(1, SeqCst);
                        i
                    })
                })
                .collect();
            for (i, task) in tasks.into_iter().enumerate() {
                assert_eq!(lane.finish(task), Ok(i));
            }
            assert_eq!(runs.load(SeqCst), 5000);
        }
    }

    #[test]
    fn sleeping_and_stopped_workers_come_back_for_new_work() {
        let pool = Pool::new(4, Default::default());
        let mut lane = Lane::new(pool.clone());
        for round in 0..200 {
            // The barrier opens only if three workers each took a task.
            let barrier = Arc::new(Barrier::new(4));
            let tasks = [(); 3].map(|()| barrier.clone()).map(|b| lane.submit(HEAVY, move |_| b.wait().is_leader()));
            barrier.wait();
            assert!(tasks.into_iter().all(|task| lane.finish(task).is_ok()));
            if round % 10 == 0 {
                pool.stop();
                pool.resume(true);
            }
        }
    }

    #[test]
    fn a_panic_is_the_result_of_its_task_alone() {
        let mut lane = Lane::new(Pool::new(2, Default::default()));
        let (bad, good) = (lane.submit(HEAVY, |_| -> u8 { panic!("no {}", 1) }), lane.submit(HEAVY, |_| 7));
        assert_eq!(lane.finish(bad), Err(Panic("no 1".into())));
        assert_eq!(lane.finish(good), Ok(7));
    }

    #[test]
    fn the_caller_helps_with_the_parts_of_a_task_that_it_waits_for() {
        let mut lane = Lane::new(Pool::new(2, Default::default()));
        let started = Arc::new(Barrier::new(2));
        let theirs = started.clone();
        let task = lane.submit(HEAVY, move |team| {
            theirs.wait();
            // The only worker is here, so this opens only if the caller takes the other part.
            let both = Barrier::new(2);
            team.map([3, 4].into_iter(), |n| {
                both.wait();
                n * n
            })
        });
        started.wait();
        assert_eq!(lane.finish(task), Ok(vec![9, 16]));
    }

    #[test]
    fn a_panic_in_a_part_is_the_result_of_the_whole() {
        let mut lane = Lane::new(Pool::new(4, Default::default()));
        let task = lane.submit(HEAVY, |team| team.map(0..100, |n| assert!(n != 50, "part {n}")));
        assert_eq!(lane.finish(task), Err(Panic("part 50".into())));
    }

    #[test]
    fn dropping_a_task_releases_what_it_holds() {
        let mut lane = Lane::new(Pool::new(2, Default::default()));
        let held = Arc::new(());
        for _ in 0..1000 {
            let copy = held.clone();
            drop(lane.submit(HEAVY, move |_| copy));
            assert_eq!(Arc::strong_count(&held), 1);
        }
    }
}
