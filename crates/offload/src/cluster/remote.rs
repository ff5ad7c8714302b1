//! Sharing of tasks between nodes: inside a collective call, ranks that have run out of tasks pop the tasks of other
//! nodes.
//!
//! Everything happens on the calling thread, between its own tasks, as plain `MPI_Init` allows no other thread. A
//! message ends with a ticket and its kind, so that what comes before stays aligned.

use std::collections::HashMap;

use super::link::Backoff;
use super::{Broken, Link};

/// How many requests a rank has out at once: one is in transit while the rank works on the other's task.
const MAX_REQUESTS: usize = 2;

const POP: u8 = 0;
const TASK: u8 = 1;
const EMPTY: u8 = 2;
const RESULT: u8 = 3;
const DECLINED: u8 = 4;

/// One rank's tasks.
pub trait LocalTasks {
    /// Does a task on this rank. Returns false if every task has been begun.
    fn work(&mut self) -> bool;
    /// Gives up a task that has not been begun, with a ticket for it.
    fn lend(&mut self) -> Option<(u64, Vec<u8>)>;
    /// Takes in the result of a task that was lent, which is none if the task was declined.
    fn redeem(&mut self, ticket: u64, result: Option<&[u8]>);
    /// Whether every task that was not lent is finished.
    fn is_done(&mut self) -> bool;
}

/// What a rank brings to a call.
#[derive(Clone, Copy)]
pub struct Load {
    /// The id of the rank's node. Ranks with the same id reach each other's tasks without messages.
    pub node: u64,
    pub tasks: u64,
}

impl Load {
    /// Whether any node has so much to do that it is worth a [`share`].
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

/// Runs all the ranks' tasks, moving some from busy nodes to idle nodes, and returns when all are finished. Every rank
/// must make this call, with the same `loads`. `run` does another rank's task.
pub fn share(
    link: &mut Link,
    loads: &[Load],
    own: &mut impl LocalTasks,
    mut run: impl FnMut(&[u8]) -> Option<Vec<u8>>,
) -> Result<(), Broken> {
    link.catch_up(None)?;
    let mut sources = sources(loads, link.rank());
    let (mut asked, mut lent) = (0, 0);
    let mut backoff = Backoff::new();
    loop {
        if let Some((from, message)) = link.receive()? {
            let Some((body, &[ref ticket @ .., kind])) = message.split_last_chunk::<9>() else { continue };
            let ticket = u64::from_ne_bytes(*ticket);
            match kind {
                POP => {
                    if let Some((ticket, task)) = own.lend() {
                        lent += 1;
                        link.send(from, with_trailer(task, ticket, TASK))?;
                    } else {
                        link.send(from, with_trailer(Vec::new(), 0, EMPTY))?;
                    }
                }
                TASK => {
                    asked -= 1;
                    let (kind, result) = run(body).map_or((DECLINED, Vec::new()), |result| (RESULT, result));
                    link.send(from, with_trailer(result, ticket, kind))?;
                    if let Some(source) = sources.first() {
                        link.send(*source, with_trailer(Vec::new(), 0, POP))?;
                        asked += 1;
                    }
                }
                EMPTY => {
                    asked -= 1;
                    sources.retain(|source| *source != from);
                }
                _ => {
                    lent -= 1;
                    own.redeem(ticket, (kind == RESULT).then_some(body));
                }
            }
        } else if own.work() {
            // One of this rank's tasks has been done, so look for messages again.
        } else if asked < MAX_REQUESTS
            && let Some(source) = sources.first()
        {
            link.send(*source, with_trailer(Vec::new(), 0, POP))?;
            asked += 1;
        } else if asked + lent == 0 && own.is_done() && link.try_to_end()? {
            return Ok(());
        } else {
            backoff.pause();
            continue;
        }
        backoff = Backoff::new();
    }
}
