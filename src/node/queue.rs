//! The frames that wait to be sent to JavaScript, already encoded, in batches of bounded size.
//!
//! A batch is a JSON array of runs, `[target, ticket, ...frames]`. The target is the JavaScript object that the
//! frames are for, and the ticket the operation that they came from. A frame is an object, or a delta: a number
//! picks a block of the draft, and each string after it is more of that block.

use std::{collections::VecDeque, time::Duration};

use serde::Serialize;
use tokio::{sync::oneshot, time::Instant};

use crate::json;

/// JavaScript handles a batch in one go, so this bounds how long its event loop stalls.
const BATCH_BYTES: usize = 64 << 10;
/// Runs per batch are limited too, because even a tiny run may settle a promise and so run any amount of host code.
const BATCH_RUNS: usize = 128;
/// After a batch this small, as from a provider that sends a word at a time, JavaScript doesn't poll for another.
const TRICKLE_BYTES: usize = 128;
/// How many batches may wait before their sources are slowed.
const BATCHES_AHEAD: u64 = 4;
/// JavaScript is not woken for deltas alone until this long after its last batch, so that they travel together.
const DELTA_PACE: Duration = Duration::from_millis(8);

#[derive(Clone, Copy, PartialEq)]
pub struct Address {
    pub target: u32,
    pub ticket: u32,
}

#[derive(Default)]
pub struct Queue {
    full: VecDeque<Vec<u8>>,
    filling: Vec<u8>,
    runs: usize,
    address: Option<Address>,
    block: Option<usize>,
    /// How many batches JavaScript has taken, and how many of them it is done with.
    taken: u64,
    handled: u64,
    /// Each waiter is woken when `handled` reaches its number.
    waiters: Vec<(u64, oneshot::Sender<()>)>,
    /// Whether JavaScript will come back for more without being woken.
    awake: bool,
    /// Until when deltas wait, and whether a timer is set to end that wait.
    deltas_due: Option<Instant>,
    has_timer: bool,
}

/// When JavaScript is woken for the deltas in the queue.
pub enum Due {
    Now,
    /// The caller sets a timer, which calls [`Queue::end_timer`].
    At(Instant),
    WithTimer,
}

impl Queue {
    pub fn push(&mut self, address: Address, frame: &(impl Serialize + ?Sized)) {
        self.start_run(address);
        self.write(frame);
        if self.filling.len() >= BATCH_BYTES || self.runs >= BATCH_RUNS {
            self.seal();
        }
    }

    pub fn push_delta(&mut self, address: Address, block: usize, text: &str) {
        self.start_run(address);
        if self.block.replace(block) != Some(block) {
            self.write(&block);
        }
        self.push(address, text);
    }

    /// Whether the caller must wake JavaScript.
    pub fn needs_waking(&mut self) -> bool {
        (self.queued() > 0 || !self.waiters.is_empty()) && !std::mem::replace(&mut self.awake, true)
    }

    /// Every other frame wakes JavaScript as it is pushed, so what waits while JavaScript sleeps is deltas, and the
    /// starts and ends of their blocks.
    pub fn deltas_due(&mut self) -> Due {
        match self.deltas_due.filter(|due| !self.awake && self.full.is_empty() && Instant::now() < *due) {
            None => Due::Now,
            Some(_) if std::mem::replace(&mut self.has_timer, true) => Due::WithTimer,
            Some(due) => Due::At(due),
        }
    }

    pub fn end_timer(&mut self) {
        self.has_timer = false;
    }

    /// The next batch. Asking for it says that the one before has been handled.
    pub fn take(&mut self) -> Option<Vec<u8>> {
        self.handled = self.taken;
        for (_, waiter) in self.waiters.extract_if(.., |(batch, _)| *batch <= self.handled) {
            waiter.send(()).ok();
        }
        if self.full.is_empty() {
            self.seal();
        }
        let batch = self.full.pop_front();
        if batch.is_some() {
            (self.taken, self.deltas_due) = (self.taken + 1, Some(Instant::now() + DELTA_PACE));
        }
        let is_trickle = batch.as_ref().is_none_or(|batch| batch.len() < TRICKLE_BYTES);
        self.awake = !is_trickle || self.queued() > 0 || !self.waiters.is_empty();
        batch
    }

    pub fn is_awake(&self) -> bool {
        self.awake
    }

    /// If too much is queued, returns a receiver that fires once JavaScript has caught up.
    pub fn room(&mut self) -> Option<oneshot::Receiver<()>> {
        (self.queued() > BATCHES_AHEAD).then(|| self.all_handled()).flatten()
    }

    /// Returns a receiver that fires once every frame so far has been handled, or `None` if they already have.
    pub fn all_handled(&mut self) -> Option<oneshot::Receiver<()>> {
        let last = self.taken + self.queued();
        (last > self.handled).then(|| {
            let (waiter, handled) = oneshot::channel();
            self.waiters.push((last, waiter));
            handled
        })
    }

    fn queued(&self) -> u64 {
        self.full.len() as u64 + u64::from(!self.filling.is_empty())
    }

    fn start_run(&mut self, address: Address) {
        if self.address != Some(address) {
            self.filling.extend_from_slice(if self.filling.is_empty() { b"[[" } else { b"],[" });
            json::write(&mut self.filling, &address.target);
            self.write(&address.ticket);
            (self.address, self.block, self.runs) = (Some(address), None, self.runs + 1);
        }
    }

    fn write(&mut self, value: &(impl Serialize + ?Sized)) {
        self.filling.push(b',');
        json::write(&mut self.filling, value);
    }

    fn seal(&mut self) {
        if self.address.take().is_some() {
            self.filling.extend_from_slice(b"]]");
            self.full.push_back(std::mem::take(&mut self.filling));
            self.runs = 0;
        }
    }
}
