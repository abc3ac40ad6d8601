//! Input that waits for the running task.

use std::sync::Arc;

use serde::Deserialize;
use ts_rs::TS;

use super::{Claim, Input, Session, run::check_content};
use crate::{
    error::{Error, Result},
    event::{QueuePlace, QueuedInput, RunEvent},
    message::UserContent,
};

const MOST_QUEUED: usize = 1_000;

pub type Queue = Vec<QueuedInput>;

#[derive(Deserialize, TS)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum QueueEdit {
    Add { content: UserContent },
    Edit { id: String, content: UserContent },
    Steer { id: String },
    Move { id: String, before_id: Option<String> },
    Delete { id: String },
}

impl Session {
    /// Gives the id of the input that it changed.
    pub fn edit_queue(&self, edit: QueueEdit) -> Result<String> {
        let mut status = self.status.lock();
        status.check_open()?;
        let id = apply(&mut status.queue, edit)?;
        self.emit(changed(&status.queue, Some(&id)));
        Ok(id)
    }

    /// The next queued input and the claim to run it, if there is one and the session is free.
    pub fn next_queued(self: &Arc<Self>) -> Option<(Claim, Input)> {
        if self.status.lock().queue.is_empty() {
            return None;
        }
        let claim = self.claim().ok()?;
        let mut status = self.status.lock();
        let at = status.queue.iter().position(|input| input.steering).unwrap_or(0);
        let next = (at < status.queue.len()).then(|| status.queue.remove(at));
        self.emit(changed(&status.queue, None));
        drop(status);
        Some((claim, Input::Prompt(next?.content)))
    }

    pub(super) fn take_steering(&self) -> Vec<UserContent> {
        let mut status = self.status.lock();
        let steering: Vec<_> = status.queue.extract_if(.., |input| input.steering).map(|input| input.content).collect();
        if !steering.is_empty() {
            self.emit(changed(&status.queue, None));
        }
        steering
    }
}

fn changed<'a>(queue: &'a Queue, edited: Option<&str>) -> RunEvent<'a> {
    let place = |QueuedInput { id, content, steering }: &'a QueuedInput| QueuePlace {
        id,
        content: (edited == Some(id.as_str())).then_some(content),
        steering: *steering,
    };
    RunEvent::QueueChanged { queue: queue.iter().map(place).collect() }
}

fn apply(queue: &mut Queue, edit: QueueEdit) -> Result<String> {
    let find = |queue: &Queue, id: &str| {
        let missing = || Error::invalid(format!("Nothing with the id {id:?} is queued. It may have started already."));
        queue.iter().position(|input| input.id == id).ok_or_else(missing)
    };
    match edit {
        QueueEdit::Add { .. } if queue.len() == MOST_QUEUED => {
            Err(Error::invalid(format!("The queue is at its limit of {MOST_QUEUED}. Wait for it to shorten.")))
        }
        QueueEdit::Add { content } => {
            check_content(&content)?;
            let id = uuid::Uuid::new_v4().to_string();
            queue.push(QueuedInput { id: id.clone(), content, steering: false });
            Ok(id)
        }
        QueueEdit::Edit { id, content } => {
            check_content(&content)?;
            find(queue, &id).map(|at| queue[at].content = content).map(|()| id)
        }
        QueueEdit::Steer { id } => find(queue, &id).map(|at| queue[at].steering = true).map(|()| id),
        QueueEdit::Move { id, before_id } => {
            let from = find(queue, &id)?;
            let before = before_id.map_or(Ok(queue.len()), |before| find(queue, &before))?;
            let input = queue.remove(from);
            queue.insert(before - usize::from(from < before), input);
            Ok(id)
        }
        QueueEdit::Delete { id } => find(queue, &id).map(|at| queue.remove(at).id),
    }
}
