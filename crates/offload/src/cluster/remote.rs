//! Sharing of tasks between nodes: inside a collective call, ranks that have run out of tasks pop the tasks of other
//! nodes.
//!
//! Everything happens on the calling thread, between its own tasks, as plain `MPI_Init` allows no other thread. A
//! message ends with a ticket and its kind, so that what comes before stays aligned.

use std::collections::{HashMap, VecDeque};

use super::link::Backoff;
use super::{Broken, Link};

/// How many tasks a rank has asked for or holds, beside the one that it is doing. A busy rank answers only between its
/// own tasks, and a large message needs several such turns to cross.
const MAX_REQUESTS: usize = 3;

const POP: u8 = 0;
const TASK: u8 = 1;
const EMPTY: u8 = 2;
const RESULT: u8 = 3;
const DECLINED: u8 = 4;

/// One rank's tasks.
pub trait LocalTasks {
    /// Gives up a task that has not been begun, with a ticket for it.
    fn lend(&mut self) -> Option<(u64, Vec<u8>)>;
    /// Takes in the result of a task that was lent. The owner must never wait for one, as it may not come.
    fn redeem(&mut self, ticket: u64, result: &[u8]);
}

/// What a rank brings to a call.
#[derive(Clone, Copy)]
pub struct Load {
    /// The id of the rank's node. Ranks with the same id reach each other's tasks without messages.
    pub node: u64,
    pub tasks: u64,
}

impl Load {
    /// Whether any node has so much to do that it is worth [`Sharing`].
    pub fn is_uneven(loads: &[Load]) -> bool {
        let average = average(loads);
        levels(loads).into_values().any(|level| is_over(level, average))
    }
}

/// For each node, the average number of tasks that its ranks have.
fn levels(loads: &[Load]) -> HashMap<u64, f64> {
    let mut nodes = HashMap::<u64, Vec<Load>>::new();
    for load in loads {
        nodes.entry(load.node).or_default().push(*load);
    }
    nodes.into_iter().map(|(node, loads)| (node, average(&loads))).collect()
}

fn average(loads: &[Load]) -> f64 {
    loads.iter().map(|load| load.tasks).sum::<u64>() as f64 / loads.len() as f64
}

/// Whether `tasks` is over the average by enough to repay the messages.
fn is_over(tasks: f64, average: f64) -> bool {
    tasks > average * 1.125 + 0.5
}

/// The ranks that `rank` is to pop from, nearest first. Tasks go only from nodes that have well over the average to
/// nodes that have less, and no rank is asked by more ranks than it has tasks.
pub(super) fn sources(loads: &[Load], rank: usize) -> Vec<usize> {
    let levels = levels(loads);
    let level = |rank: usize| levels[&loads[rank].node];
    let average = average(loads);
    let takers: Vec<_> = (0..loads.len()).filter(|rank| level(*rank) < average).collect();
    let Ok(place) = takers.binary_search(&rank) else { return Vec::new() };
    let nearer =
        |source: usize| (place + takers.len() - takers.partition_point(|taker| *taker < source)) % takers.len();
    let gives = |source: &usize| is_over(level(*source), average) && (nearer(*source) as u64) < loads[*source].tasks;
    (0..rank).rev().chain((rank + 1..loads.len()).rev()).filter(gives).collect()
}

fn with_trailer(mut message: Vec<u8>, ticket: u64, kind: u8) -> Vec<u8> {
    message.extend(ticket.to_ne_bytes().into_iter().chain([kind]));
    message
}

/// A message's body, ticket and kind.
fn split_trailer(message: &[u8]) -> Option<(&[u8], u64, u8)> {
    let (body, &[ticket @ .., kind]) = message.split_last_chunk::<9>()?;
    Some((body, u64::from_ne_bytes(ticket), kind))
}

/// One rank's part in sharing the tasks of one collective call.
///
/// A busy rank [serves](Sharing::serve) the others between its own tasks. Each time that a rank would wait for the
/// others, it [helps](Sharing::help) them until they have all come that far. A rank asks for tasks only while it helps,
/// so no message is left once every rank has helped as often.
pub struct Sharing {
    sources: Vec<usize>,
    /// How many tasks this rank has lent, and not had an answer for.
    lent: usize,
}

impl Sharing {
    /// Every rank must have the same `loads`.
    pub fn new(loads: &[Load], rank: usize) -> Sharing {
        Sharing { sources: sources(loads, rank), lent: 0 }
    }

    /// Answers the requests and takes the results that have come, without waiting.
    pub fn serve(&mut self, link: &mut Link, own: &mut impl LocalTasks) -> Result<(), Broken> {
        while let Some((from, message)) = link.receive()? {
            self.answer(link, from, &message, own, true)?;
        }
        Ok(())
    }

    /// Deals with a request for a task, or with a task's result.
    fn answer(
        &mut self,
        link: &mut Link,
        from: usize,
        message: &[u8],
        own: &mut impl LocalTasks,
        may_lend: bool,
    ) -> Result<(), Broken> {
        match split_trailer(message) {
            Some((_, _, POP)) => match may_lend.then(|| own.lend()).flatten() {
                Some((ticket, task)) => {
                    self.lent += 1;
                    link.send(from, with_trailer(task, ticket, TASK))?;
                }
                None => link.send(from, with_trailer(Vec::new(), 0, EMPTY))?,
            },
            Some((result, ticket, kind @ (RESULT | DECLINED))) => {
                self.lent -= 1;
                if kind == RESULT {
                    own.redeem(ticket, result);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Does other ranks' tasks, by `run`, until every rank has made this call. This rank lends no more meanwhile.
    pub fn help(
        &mut self,
        link: &mut Link,
        own: &mut impl LocalTasks,
        mut run: impl FnMut(&[u8]) -> Option<Vec<u8>>,
    ) -> Result<(), Broken> {
        link.catch_up(None)?;
        let (mut sources, mut asked, mut tasks) = (self.sources.clone(), 0, VecDeque::new());
        let mut backoff = Backoff::new();
        loop {
            if let Some((from, message)) = link.receive()? {
                match split_trailer(&message) {
                    Some((_, _, TASK)) => {
                        asked -= 1;
                        tasks.push_back((from, message));
                    }
                    Some((_, _, EMPTY)) => {
                        asked -= 1;
                        sources.retain(|source| *source != from);
                    }
                    _ => self.answer(link, from, &message, own, false)?,
                }
            } else if asked + tasks.len() < MAX_REQUESTS
                && let Some(source) = sources.first()
            {
                link.send(*source, with_trailer(Vec::new(), 0, POP))?;
                asked += 1;
            } else if let Some((from, message)) = tasks.pop_front()
                && let Some((task, ticket, _)) = split_trailer(&message)
            {
                let (kind, result) = run(task).map_or((DECLINED, Vec::new()), |result| (RESULT, result));
                link.send(from, with_trailer(result, ticket, kind))?;
            } else if asked + self.lent == 0 && link.try_to_end()? {
                return Ok(());
            } else {
                backoff.pause();
                continue;
            }
            backoff = Backoff::new();
        }
    }
}
