//! The queue's remote side: inside a collective call, ranks that have run out of tasks pop those of other nodes.
//!
//! Everything happens on the calling thread, between its own tasks, as plain `MPI_Init` allows no other. A message ends
//! with a ticket and its kind, so that what comes before stays aligned.

use std::collections::HashMap;

use super::link::Idle;
use super::{Broken, Link};

/// Requests that a rank has out at once: one travels while it works on the other.
const CREDITS: usize = 2;

const POP: u8 = 0;
const TASK: u8 = 1;
const EMPTY: u8 = 2;
const RESULT: u8 = 3;
const DECLINED: u8 = 4;

/// One rank's tasks.
pub trait LocalTasks {
    /// Does a task here. False if every one has been begun.
    fn work(&mut self) -> bool;
    /// Gives up a task that has not been begun, with a ticket for it.
    fn lend(&mut self) -> Option<(u64, Vec<u8>)>;
    /// The result of a task that was lent; none if it was declined.
    fn redeem(&mut self, ticket: u64, result: Option<&[u8]>);
    /// Whether every task that was not lent is finished.
    fn is_done(&mut self) -> bool;
}

/// What a rank brings to a call.
#[derive(Clone, Copy)]
pub struct Load {
    /// Ranks with the same node reach each other's tasks without us.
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

/// Each node's tasks for each of its ranks.
fn levels(loads: &[Load]) -> HashMap<u64, f64> {
    let mut nodes = HashMap::<u64, Vec<Load>>::new();
    loads.iter().for_each(|load| nodes.entry(load.node).or_default().push(*load));
    nodes.into_iter().map(|(node, loads)| (node, average(&loads))).collect()
}

fn average(loads: &[Load]) -> f64 {
    loads.iter().map(|load| load.tasks).sum::<u64>() as f64 / loads.len() as f64
}

/// By enough to repay the messages.
fn is_over(tasks: f64, average: f64) -> bool {
    tasks > average * 1.125 + 0.5
}

/// The ranks that `rank` is to pop from, nearest first. Tasks go only from nodes that have well over the average to nodes
/// that have less, and no rank is asked by more ranks than it has tasks.
pub(super) fn sources(loads: &[Load], rank: usize) -> Vec<usize> {
    let levels = levels(loads);
    let (level, average) = (|rank: usize| levels[&loads[rank].node], average(loads));
    let takers: Vec<_> = (0..loads.len()).filter(|rank| level(*rank) < average).collect();
    let Ok(place) = takers.binary_search(&rank) else { return Vec::new() };
    let nearer =
        |source: usize| (place + takers.len() - takers.partition_point(|taker| *taker < source)) % takers.len();
    let gives = |source: &usize| is_over(level(*source), average) && (nearer(*source) as u64) < loads[*source].tasks;
    (0..rank).rev().chain((rank + 1..loads.len()).rev()).filter(gives).collect()
}

fn sealed(mut message: Vec<u8>, ticket: u64, kind: u8) -> Vec<u8> {
    message.extend(ticket.to_ne_bytes().into_iter().chain([kind]));
    message
}

/// Collective, and the same `loads` must be given everywhere. Returns when every rank's tasks are finished. `run` does
/// another rank's task.
pub fn share(
    link: &mut Link,
    loads: &[Load],
    own: &mut impl LocalTasks,
    mut run: impl FnMut(&[u8]) -> Option<Vec<u8>>,
) -> Result<(), Broken> {
    link.catch_up(None)?;
    let mut sources = sources(loads, link.rank());
    let (mut asked, mut lent, mut idle) = (0, 0, Idle::new());
    loop {
        if let Some((from, message)) = link.receive()? {
            let Some((body, &[ref ticket @ .., kind])) = message.split_last_chunk::<9>() else { continue };
            let ticket = u64::from_ne_bytes(*ticket);
            match kind {
                POP => {
                    let task = own.lend().inspect(|_| lent += 1);
                    let empty = || sealed(Vec::new(), 0, EMPTY);
                    link.send(from, task.map_or_else(empty, |(ticket, task)| sealed(task, ticket, TASK)))?;
                }
                TASK => {
                    asked -= 1;
                    let (kind, result) = run(body).map_or((DECLINED, Vec::new()), |result| (RESULT, result));
                    link.send(from, sealed(result, ticket, kind))?;
                    if let Some(source) = sources.first() {
                        link.send(*source, sealed(Vec::new(), 0, POP)).map(|()| asked += 1)?;
                    }
                }
                EMPTY => {
                    asked -= 1;
                    sources.retain(|source| *source != from);
                }
                _ => {
                    lent -= 1;
                    own.redeem(ticket, Some(body).filter(|_| kind == RESULT));
                }
            }
        } else if own.work() {
        } else if let Some(source) = sources.first().filter(|_| asked < CREDITS) {
            link.send(*source, sealed(Vec::new(), 0, POP)).map(|()| asked += 1)?;
        } else if asked + lent == 0 && own.is_done() && link.try_to_end()? {
            return Ok(());
        } else {
            idle.pause();
            continue;
        }
        idle = Idle::new();
    }
}
