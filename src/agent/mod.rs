//! The loop: request, stream, tools, repeat.
//!
//! It keeps no state of its own but a count of turns. What to do next is always read off the conversation, so a
//! new prompt, a resumed run and a run recovered after a crash all take the same path.

use crate::{
    error::{Code, Error, Result},
    store::OpenCall,
};

pub enum Step {
    /// Answer these calls.
    Tools(Vec<OpenCall>),
    /// Ask the model.
    Reply,
    /// The model has had its say.
    Finish,
}

/// What the loop drives.
pub trait Conversation: Sync {
    async fn next_step(&self) -> Result<Step>;

    /// Gets the model's next reply, and adds it.
    async fn reply(&self) -> Result<()>;

    /// Whether the run is over. If it isn't, the conversation now has more for the model to answer.
    async fn finish(&self) -> Result<bool>;

    /// Runs these calls, and adds their results.
    async fn answer(&self, calls: &[OpenCall]) -> Result<()>;
}

pub async fn drive(conversation: &impl Conversation, max_turns: u64) -> Result<()> {
    let mut turns = 0;
    loop {
        match conversation.next_step().await? {
            Step::Tools(calls) => conversation.answer(&calls).await?,
            Step::Reply if turns == max_turns => {
                let message = format!("Stopped after {turns} turns (maxTurns). Call resume() to go on.");
                return Err(Error::new(Code::MaxTurns, message));
            }
            Step::Reply => {
                turns += 1;
                conversation.reply().await?;
            }
            Step::Finish if conversation.finish().await? => return Ok(()),
            Step::Finish => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use parking_lot::Mutex;

    use super::*;

    /// Gives its steps in order, and objects to the first attempt to finish.
    struct Scripted(Mutex<VecDeque<Step>>, Mutex<Vec<&'static str>>);

    impl Conversation for Scripted {
        async fn next_step(&self) -> Result<Step> {
            self.0.lock().pop_front().ok_or_else(Error::aborted)
        }

        async fn reply(&self) -> Result<()> {
            self.1.lock().push("reply");
            Ok(())
        }

        async fn finish(&self) -> Result<bool> {
            let was_tried = self.1.lock().contains(&"finish");
            self.1.lock().push("finish");
            Ok(was_tried)
        }

        async fn answer(&self, _: &[OpenCall]) -> Result<()> {
            self.1.lock().push("tools");
            Ok(())
        }
    }

    async fn driven(max_turns: u64) -> (Option<Code>, String) {
        let steps = [Step::Reply, Step::Tools(Vec::new()), Step::Reply, Step::Finish, Step::Reply, Step::Finish];
        let conversation = Scripted(Mutex::new(steps.into()), Mutex::default());
        let outcome = drive(&conversation, max_turns).await;
        (outcome.err().map(|error| error.code), conversation.1.into_inner().join(" "))
    }

    #[tokio::test]
    async fn goes_on_after_an_objection() {
        assert_eq!(driven(3).await, (None, "reply tools reply finish reply finish".into()));
    }

    #[tokio::test]
    async fn answers_the_last_turns_calls_before_it_stops_at_max_turns() {
        assert_eq!(driven(1).await, (Some(Code::MaxTurns), "reply tools".into()));
    }
}
