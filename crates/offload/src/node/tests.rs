//! The queue on its own, with threads for ranks.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::Queue;

const LONG: Duration = Duration::from_secs(60);

fn member(name: &str, rank: usize) -> &'static Queue {
    Box::leak(Box::new(Queue::open(&format!("h5jet-test-{}-{name}", std::process::id()), 2 << 20, rank).unwrap()))
}

fn reversed(task: &[u8], room: &mut [u8]) -> Option<usize> {
    for (to, from) in room[..task.len()].iter_mut().zip(task.iter().rev()) {
        *to = *from;
    }
    Some(task.len())
}

/// Pushes a task until a helper takes it, which on a busy machine may not be the first time.
fn insist(queue: &Queue, task: &[u8], patience: Duration) -> Option<Vec<u8>> {
    loop {
        let mut taken = false;
        let result = queue.delegate(&[task], task.len(), patience, || taken = true, <[u8]>::to_vec);
        if taken {
            return result;
        }
    }
}

#[test]
fn every_owner_gets_the_result_of_its_own_task() {
    let _helping = [10, 11].map(|rank| {
        let queue = member("many", rank);
        for number in 0..2 {
            thread::spawn(move || {
                loop {
                    queue.help(number, reversed)
                }
            });
        }
        queue.start_helpers(2)
    });
    thread::scope(|scope| {
        for rank in 0..4 {
            scope.spawn(move || {
                let queue = member("many", rank);
                for round in 0..40 {
                    let task: Vec<_> = (0..round * 9001 % 200_000).map(|i| (i * 7 + rank + round) as u8).collect();
                    assert!(insist(queue, &task, LONG).unwrap().into_iter().eq(task.into_iter().rev()));
                }
            });
        }
    });
}

#[test]
fn a_task_comes_back_if_nobody_takes_it_or_it_does_not_fit() {
    let queue = member("alone", 0);
    for len in [10, 3 << 20] {
        assert_eq!(queue.delegate(&[&vec![1; len]], 10, LONG, || panic!("taken"), <[u8]>::len), None);
    }
    assert_eq!((queue.id(), queue.helpers()), (member("alone", 1).id(), 0));
    assert_ne!(queue.id(), member("elsewhere", 0).id());
}

#[test]
fn a_rank_with_work_of_its_own_does_not_help() {
    let (owner, helper) = (member("occupied", 0), member("occupied", 1));
    let _helping = helper.start_helpers(1);
    thread::spawn(|| helper.help(0, reversed));
    let occupied = helper.occupy();
    assert_eq!(owner.delegate(&[b"ab"], 2, LONG, || panic!("taken"), <[u8]>::len), None);
    assert!(!owner.has_vacancy());
    drop(occupied);
    assert!(owner.has_vacancy());
    assert_eq!(insist(owner, b"ab", LONG).unwrap(), b"ba");
}

#[test]
fn a_helper_that_declines_or_goes_away_gives_no_result() {
    let (owner, helper) = (member("gone", 0), member("gone", 1));
    let helping = helper.start_helpers(1);
    thread::spawn(|| {
        helper.help(0, |_, _| None);
        helper.help(0, |_, _| panic!("the helper's end"));
    });
    assert_eq!([(); 2].map(|()| insist(owner, b"ab", LONG)), [None, None]);
    assert_eq!(owner.helpers(), 1);
    drop(helping);
    owner.delegate(&[b"ab"], 2, LONG, || {}, <[u8]>::len);
    assert_eq!(owner.helpers(), 0);
}

#[test]
fn a_slow_helper_keeps_its_blocks_and_cannot_spoil_a_later_task() {
    let (owner, helper) = (member("slow", 0), member("slow", 1));
    let _helping = helper.start_helpers(2);
    let (release, released) = mpsc::channel::<()>();
    let slow = thread::spawn(move || {
        helper.help(0, |_, room| {
            released.recv().ok()?;
            room.fill(9);
            Some(2)
        })
    });
    assert_eq!(insist(owner, b"ab", Duration::ZERO), None);
    thread::spawn(move || {
        helper.help(1, |task, room| {
            let len = reversed(task, room);
            release.send(()).unwrap();
            slow.join().ok()?;
            len
        })
    });
    assert_eq!(insist(owner, b"cd", LONG).unwrap(), b"dc");
}
