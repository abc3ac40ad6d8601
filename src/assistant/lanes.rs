//! The books: which chats are in memory, and what each has waiting or under way. A chat has a worker for exactly as
//! long as it has a lane.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::job::{Job, Origin};
use crate::error::{Code, Error, Result};

/// Past this, messages are left on the bus, whose publishers then wait.
const MOST_JOBS: usize = 4_000;
/// Past this, a chat's messages are refused, so that its flood doesn't hold up the bus for the others.
const MOST_JOBS_OF_A_CHAT: usize = 1_000;
const MOST_SUBAGENTS: usize = 64;
const MOST_SUBAGENTS_OF_A_CHAT: usize = 4;

/// The time from one finished stop to the next.
#[derive(Clone, Default)]
pub struct Era {
    pub stopping: CancellationToken,
    /// Ends background tasks.
    pub out_of_time: CancellationToken,
    pub over: CancellationToken,
}

#[derive(Default)]
pub struct Lanes {
    pub era: Era,
    pub is_running: bool,
    by_key: HashMap<String, Lane>,
    /// Waiting or under way, over all lanes.
    jobs: usize,
    subagents: usize,
    consolidations: usize,
}

#[derive(Default)]
struct Lane {
    waiting: VecDeque<Job>,
    /// Cancels the job under way.
    current: Option<CancellationToken>,
    subagents: usize,
    /// Cancels the sub-agents that there are now.
    dismiss: CancellationToken,
    is_consolidating: bool,
    wake: Arc<Notify>,
}

#[derive(Clone, Copy)]
pub enum Task {
    Subagent,
    Consolidation,
}

impl Lanes {
    pub fn has_room(&self) -> bool {
        self.jobs < MOST_JOBS
    }

    pub fn is_settled(&self) -> bool {
        self.jobs + self.subagents + self.consolidations == 0
    }

    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty() && !self.is_running
    }

    /// Scheduled jobs and sub-agents are bounded where they start, and have no sender who could try again.
    pub fn check_room_for(&self, job: &Job) -> Result<()> {
        let waiting = self.by_key.get(&job.address.session_key).map_or(0, |lane| lane.waiting.len());
        if waiting < MOST_JOBS_OF_A_CHAT || matches!(job.origin, Origin::Schedule | Origin::Report(_)) {
            return Ok(());
        }
        let message = format!("This chat is at its limit of {MOST_JOBS_OF_A_CHAT} waiting messages. Try again later.");
        Err(Error::new(Code::SessionBusy, message))
    }

    /// If the lane is new, gives what wakes the worker that the caller must start.
    pub fn push(&mut self, job: Job) -> Option<Arc<Notify>> {
        let is_new = !self.by_key.contains_key(&job.address.session_key);
        let lane = self.by_key.entry(job.address.session_key.clone()).or_default();
        lane.waiting.push_back(job);
        lane.wake.notify_one();
        self.jobs += 1;
        is_new.then(|| lane.wake.clone())
    }

    pub fn start_job(&mut self, key: &str) -> Option<Job> {
        let lane = self.by_key.get_mut(key)?;
        lane.waiting.pop_front().inspect(|job| lane.current = Some(job.cancel.clone()))
    }

    /// From here on, `/stop` is about the next job.
    pub fn end_work(&mut self, key: &str) {
        self.by_key.get_mut(key).map(|lane| lane.current.take());
    }

    pub fn end_job(&mut self) {
        self.jobs -= 1;
    }

    /// Does `/stop`, and gives its reply.
    pub fn interrupt(&mut self, key: &str) -> String {
        let (mut stopped, mut left) = (self.dismiss_subagents(key), 0);
        if let Some(lane) = self.by_key.get(key) {
            // The worker may not have picked the job up yet.
            let mut jobs = lane.current.iter().chain(lane.waiting.iter().map(|job| &job.cancel));
            stopped += jobs.find(|cancel| !cancel.is_cancelled()).inspect(|cancel| cancel.cancel()).iter().count();
            left = jobs.count();
        }
        match (stopped, left) {
            (0, _) => "There is nothing to stop.".into(),
            (1, 0) => "Stopped 1 task.".into(),
            (_, 0) => format!("Stopped {stopped} tasks."),
            _ => format!("Stopped the current task. Messages still waiting: {left}."),
        }
    }

    /// Gives how many there were.
    pub fn dismiss_subagents(&mut self, key: &str) -> usize {
        let Some(lane) = self.by_key.get_mut(key) else { return 0 };
        std::mem::take(&mut lane.dismiss).cancel();
        lane.subagents
    }

    pub fn has_subagents(&self, key: &str) -> bool {
        self.by_key.get(key).is_some_and(|lane| lane.subagents > 0)
    }

    /// Gives what dismisses a sub-agent, or nothing if there is no room for `task`.
    pub fn start_task(&mut self, key: &str, task: Task) -> Option<CancellationToken> {
        let lane = self.by_key.get_mut(key)?;
        match task {
            Task::Subagent if lane.subagents < MOST_SUBAGENTS_OF_A_CHAT && self.subagents < MOST_SUBAGENTS => {
                (lane.subagents, self.subagents) = (lane.subagents + 1, self.subagents + 1);
            }
            Task::Consolidation if !lane.is_consolidating => {
                (lane.is_consolidating, self.consolidations) = (true, self.consolidations + 1);
            }
            _ => return None,
        }
        Some(lane.dismiss.clone())
    }

    pub fn end_task(&mut self, key: &str, task: Task) {
        let Some(lane) = self.by_key.get_mut(key) else { return };
        match task {
            Task::Subagent => (lane.subagents, self.subagents) = (lane.subagents - 1, self.subagents - 1),
            Task::Consolidation => (lane.is_consolidating, self.consolidations) = (false, self.consolidations - 1),
        }
        lane.wake.notify_one();
    }

    /// Removes the lane, unless it has work.
    pub fn retire(&mut self, key: &str) -> bool {
        let is_idle = |lane: &Lane| lane.waiting.is_empty() && lane.subagents == 0 && !lane.is_consolidating;
        self.by_key.get(key).is_none_or(is_idle) && self.by_key.remove(key).is_some()
    }
}
