//! Notices a model that goes round in circles. It is warned, and its run ends only if the call that it repeats keeps failing.
//!
//! A call counts as repeated while nothing new has happened since it last gave the same result. So a test that fails
//! alike after each of several edits is not, and two calls that take turns are.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use parking_lot::Mutex;

use crate::{
    error::{Code, Error, Result},
    event::ToolOutput,
    json,
    message::ToolCall,
    tool::output::without_saved_files,
};

const WARN_AT: u32 = 3;
const STOP_AT: u32 = 8;

/// The calls of one run. A resumed run starts afresh.
#[derive(Default)]
pub struct Repeats(Mutex<State>);

#[derive(Default)]
struct State {
    reply: u64,
    /// The digest of each call with its result.
    seen: HashSet<u64>,
    /// Those since the last new one.
    streaks: HashMap<u64, Streak>,
}

#[derive(Default)]
struct Streak {
    tool: String,
    /// The same call twice in one reply counts once, since the model has not seen the first result.
    last_reply: Option<u64>,
    times: u32,
    /// The failures since the model last waited.
    failures: u32,
}

/// Whether the model lets time pass with this call. What it repeats around such a call is polling.
fn waits(call: &ToolCall) -> bool {
    let command = call.arguments.get("command").and_then(|command| command.as_str()).unwrap_or_default();
    let name = call.name.to_ascii_lowercase();
    call.arguments.contains_key("wait")
        || ["sleep", "wait", "poll"].iter().any(|word| name.contains(word))
        || command.split(|c: char| c.is_whitespace() || ";&|(".contains(c)).any(|word| word == "sleep")
}

fn digest(call: &ToolCall, result: &ToolOutput) -> u64 {
    let mut hasher = DefaultHasher::new();
    (&call.name, &call.arguments, result.is_error).hash(&mut hasher);
    for block in &result.content {
        match block.as_text() {
            Some(text) => without_saved_files(text).hash(&mut hasher),
            None => json::to_string(block).hash(&mut hasher),
        }
    }
    hasher.finish()
}

impl Repeats {
    pub(super) fn start_reply(&self) {
        self.0.lock().reply += 1;
    }

    /// Counts a call, and gives the warning for its result.
    pub(super) fn note(&self, call: &ToolCall, result: &ToolOutput) -> Option<String> {
        let digest = digest(call, result);
        let State { reply, seen, streaks } = &mut *self.0.lock();
        if seen.insert(digest) {
            streaks.clear();
        }
        let streak = streaks.entry(digest).or_insert_with(|| Streak { tool: call.name.clone(), ..Streak::default() });
        if streak.last_reply.replace(*reply) != Some(*reply) {
            streak.times += 1;
            streak.failures += u32::from(result.is_error);
        }
        let times = streak.times;
        if waits(call) {
            streaks.values_mut().for_each(|streak| streak.failures = 0);
        }
        let advice = match result.is_error {
            true => "Change the call or try another way, or tell the user what is in the way",
            false => "Unless you are waiting for a change, use this result and go on",
        };
        (times >= WARN_AT).then(|| format!("[Repeated: this call has given the same result {times} times. {advice}.]"))
    }

    /// Forgets the repeats so far, because the user has said something new.
    pub fn reset(&self) {
        self.0.lock().streaks.clear();
    }

    /// Fails if the run should end.
    pub fn check(&self) -> Result<()> {
        let state = self.0.lock();
        let Some(Streak { tool, failures, .. }) = state.streaks.values().find(|it| it.failures >= STOP_AT) else {
            return Ok(());
        };
        let cause = format!("the model made the same failing call of {tool:?} {failures} times, in spite of warnings");
        Err(Error::new(
            Code::NoProgress,
            format!("Stopped, because {cause}. Call resume() to go on, or prompt() with advice."),
        ))
    }
}
