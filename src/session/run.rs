//! One run: from a prompt, or from where the history stands, until the model is done and all is saved.

use std::{
    num::NonZeroU64,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use ts_rs::TS;

use super::{
    Claim, Session,
    output::Output,
    planning::PlanRef,
    trace_event::{Stopwatch, TraceEvent},
};
use crate::{
    agent::{self, Conversation, Step},
    context::situation_now,
    error::{Code, Error, Result},
    event::{Outcome, QueuedInput, RunEvent},
    executor::{Batch, Hook, Repeats},
    media,
    message::{AssistantMessage, Block, Message, StopReason, Usage, UserContent, UserMessage, text_of},
    planning::{Mode, PlanStatus, SubmittedPlan},
    store::{Entry, History, OpenCall, PromptOutcome, QueueEdit, Record},
    task::guarded,
    tool::Denial,
};

const DEFAULT_MAX_TURNS: u64 = 200;
/// A prompt is saved whole, with images that no provider would take, and is read again at each opening.
const MAX_PROMPT_BYTES: usize = 64 << 20;

pub enum Input {
    Prompt(UserContent),
    Queued(QueuedInput),
    /// Go on from the history.
    Resume,
}

/// The options of one prompt that are plain data.
#[derive(Default, Deserialize, TS)]
#[serde(deny_unknown_fields)]
#[ts(rename = "PromptSettings", optional_fields)]
pub struct RunOptions {
    /// Makes the prompt safe to send again: if the session has one with this id, it is continued or its answer
    /// is given back.
    pub id: Option<String>,
    /// The names of skills whose text goes to the model with this prompt.
    pub skills: Option<Vec<String>>,
    /// Sets the session's mode first, for this prompt and the later ones.
    pub mode: Option<Mode>,
    #[ts(skip)]
    pub output: Option<Value>,
    /// The plan that `executePlan` accepts.
    #[ts(skip)]
    pub plan: Option<PlanRef>,
}

/// What a run came to.
#[derive(Clone, Debug, Default, Serialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(rename = "RunSummary")]
pub struct RunResult {
    /// The text of the last reply.
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(skip)]
    pub output: Option<Value>,
    /// All that the run used, compaction and delegates included.
    pub usage: Usage,
    /// The number of replies.
    pub turns: u64,
    /// Why the last reply ended.
    pub stop_reason: StopReason,
    /// What permissions refused.
    pub denied: Vec<Denial>,
    /// The plan that waits for review, if the run ended by submitting one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub plan: Option<SubmittedPlan>,
}

#[derive(Serialize, TS)]
pub struct Finished {
    pub result: RunResult,
    pub error: Option<Error>,
}

struct Run<'a> {
    session: &'a Session,
    cancel: &'a CancellationToken,
    output: Option<Output>,
    result: Mutex<RunResult>,
    has_run_tools: AtomicBool,
    repeats: Repeats,
    is_in_turn: AtomicBool,
}

impl Input {
    /// Refuses what would fail this request and every later one.
    pub fn prompt(content: UserContent) -> Result<Self> {
        check_content(&content).map(|()| Self::Prompt(content))
    }
}

pub fn check_content(content: &UserContent) -> Result<()> {
    let blocks = if let UserContent::Blocks(blocks) = content { &blocks[..] } else { &[] };
    if !blocks.iter().all(Block::is_input) {
        return Err(Error::invalid("Invalid prompt: it may hold only text, image and file blocks."));
    }
    if content.size() > MAX_PROMPT_BYTES {
        return Err(Error::invalid("Invalid prompt: it is over the limit of 64 MiB."));
    }
    if content.text().trim().is_empty() && blocks.iter().all(|block| block.as_text().is_some()) {
        return Err(Error::invalid("Invalid prompt: it is empty."));
    }
    Ok(())
}

impl Claim {
    pub async fn run(self, input: Input, options: RunOptions) -> Finished {
        let (session, stopwatch) = (self.session.clone(), Stopwatch::start());
        {
            let mut status = session.status.lock();
            (status.outcome, status.error, status.usage) = (None, None, Usage::default());
        }
        session.trace.tell(TraceEvent::RunStart);
        let mut run = Run {
            session: &session,
            cancel: &self.cancel,
            output: None,
            result: Mutex::default(),
            has_run_tools: false.into(),
            repeats: Repeats::default(),
            is_in_turn: false.into(),
        };
        let ran = guarded("a run", run.go(input, options)).await;
        run.end_turn();
        let (turns, failure) = (run.result.lock().turns, ran.as_ref().err().map(Into::into));
        session.trace.note(TraceEvent::Run { span: stopwatch.stop(), turns, error: failure });
        session.rest_clients().await;
        let has_nothing = session.journal.is_draft() && ran.is_err();
        let save = async { if has_nothing { Ok(()) } else { session.journal.commit().await } };
        let (saved, ()) = tokio::join!(save, session.trace.flush());
        let error = saved.and(ran).err();
        let outcome = match &error {
            None => Outcome::Success,
            Some(error) if error.code == Code::Aborted => Outcome::Cancelled,
            Some(_) => Outcome::Error,
        };
        let mut result = run.result.into_inner();
        if session.parent.is_none() {
            result.denied = std::mem::take(&mut session.executor.context.denials.lock());
        }
        result.plan = session.journal.read(|history| history.planning.ready().cloned()).filter(|_| error.is_none());
        if outcome == Outcome::Cancelled {
            result.stop_reason = StopReason::Aborted;
        }
        // Until its listeners have seen all that it did, the session is running.
        session.events.caught_up().await;
        {
            let mut status = session.status.lock();
            (status.outcome, status.error) = (Some(outcome), error.as_ref().map(ToString::to_string));
            result.usage = status.usage;
        }
        self.settle(RunEvent::AgentSettled { outcome });
        Finished { result, error }
    }

    /// Lets go and says so in one step, so that no event of the next run comes first.
    fn settle(self, event: RunEvent<'_>) {
        let mut status = self.session.status.lock();
        status.claimed = None;
        // Queued input that never reached the history waits again.
        if status.starting.take().is_some() {
            self.session.announce_queue(&status);
        }
        self.session.emit(event);
    }
}

impl Run<'_> {
    async fn go(&mut self, input: Input, options: RunOptions) -> Result<()> {
        let session = self.session;
        self.output = options.output.map(Output::new).transpose()?;
        let earlier = options.id.as_ref().and_then(|id| session.journal.read(|history| history.find_prompt(id)));
        if let (Some((saved, _)), Input::Prompt(content)) = (&earlier, &input)
            && let Message::User(saved) = &**saved
            && !media::is_prepared_from(&saved.content.blocks(), &content.blocks(), self.cancel).await?
        {
            let advice = "Give new content a new id, or rewind() the earlier prompt first";
            return Err(Error::invalid(format!("Invalid id: a prompt with other content already has it. {advice}.")));
        }
        let (planning, mut input) = (session.journal.read(|history| history.planning.clone()), input);
        let mut change = match (&earlier, &options.plan, options.mode) {
            (None, Some(plan), _) => {
                input = Input::Prompt(session.prompt_for_plan(plan)?.into());
                Some((Mode::Execute, PlanStatus::Accepted))
            }
            (None, None, Some(mode)) => Some((mode, PlanStatus::Superseded)),
            _ => None,
        };
        // Plan mode ends only with a prompt that is taken, so that one which is refused doesn't use up the plan.
        let leaves_with_prompt =
            change.take_if(|(mode, _)| *mode == Mode::Execute && matches!(input, Input::Prompt(_)));
        if let Some((mode, plan)) = change {
            session.change_mode(mode, plan).await;
        }
        match (earlier.map(|(_, outcome)| outcome), input) {
            (Some(PromptOutcome::Answered(reply)), _) => return self.answer_from(&reply).await,
            (Some(PromptOutcome::Abandoned), _) => {
                return Err(Error::new(Code::Aborted, "The prompt with this id was given up for a later one."));
            }
            (None, Input::Resume) if options.skills.is_some() => {
                return Err(Error::invalid("Invalid skills: they go with a prompt, and resume() has none."));
            }
            (None, Input::Prompt(content)) => {
                let content = self.prepare_media(content).await?;
                let prompt = Message::User(UserMessage { prompt_id: options.id, ..UserMessage::new(content) });
                if leaves_with_prompt.is_some() {
                    // The prompt is weighed, and told its situation, as in the mode that it will run in.
                    session.permissions.set_planning(false);
                }
                let prepared = self.prepare_for(&prompt, &options.skills.unwrap_or_default()).await;
                if let Some((mode, plan)) = leaves_with_prompt {
                    session.permissions.set_planning(planning.mode == Mode::Plan);
                    if prepared.is_ok() {
                        session.change_mode(mode, plan).await;
                    }
                }
                prepared?;
                self.add(prompt).await?;
            }
            (None, Input::Queued(QueuedInput { id, content, .. })) => {
                let prompt = Arc::new(Message::user(self.prepare_media(Arc::unwrap_or_clone(content)).await?));
                if let Err(error) = self.prepare_for(&prompt, &[]).await {
                    // Input that is too large for the model would fail again each time, and block the queue.
                    if error.code == Code::ContextBudgetExceeded {
                        session.journal.stage(Record::Queue { edit: QueueEdit::Delete { id } });
                        session.status.lock().starting = None;
                    }
                    return Err(error);
                }
                session.journal.stage(Record::Queue { edit: QueueEdit::Take { id } });
                session.journal.stage(Entry::Message(prompt.clone()));
                session.status.lock().starting = None;
                self.save(&prompt).await?;
            }
            (Some(PromptOutcome::Unfinished), _) | (None, Input::Resume) => {
                session.checkpoint(false).await.and_then(|_| self.take_up())?
            }
        }
        session.announce_planning(&planning);
        // A call that is taken up again needs its tool before any request.
        session.refresh_tools(self.cancel).await?;
        agent::drive(self, session.options.max_turns.map_or(DEFAULT_MAX_TURNS, NonZeroU64::get)).await
    }

    async fn prepare_media(&self, mut content: UserContent) -> Result<UserContent> {
        if let UserContent::Blocks(blocks) = &mut content {
            media::prepare(blocks, self.cancel, |reason| self.session.emit(RunEvent::RequestAdjusted { reason })).await;
            self.check_not_aborted()?;
        }
        Ok(content)
    }

    /// Does all that comes before a new prompt in the journal.
    async fn prepare_for(&self, prompt: &Message, skills: &[String]) -> Result<()> {
        let session = self.session;
        let (new_skills, skills) = (session.refresh_skills().await?, session.skills_note(skills).await?);
        session.admit(prompt.weight() + skills.as_ref().map_or(0, String::len) as u64, self.cancel).await?;
        let checkpoint = session.checkpoint(true).await?;
        self.check_not_aborted()?;
        session.cancel_waiting_approvals();
        session.executor.abandon_open_calls().await?;
        checkpoint.into_iter().for_each(|record| session.journal.stage(record));
        // What a run that stopped had yet to tell the model, such as an objection, was about another task.
        self.tell_situation(session.journal.read(History::has_notes));
        session.tell_of_processes();
        for text in new_skills.into_iter().chain(skills).chain(self.output.as_ref().map(Output::instruction)) {
            session.journal.stage(Record::Note { text, replaces: false });
        }
        session.journal.stage(Record::PromptStarted);
        Ok(())
    }

    /// Moves the steering from the queue into the history. A prompt that has its answer keeps it, so steering that comes
    /// after that runs as a prompt of its own.
    async fn stage_steering(&self) -> Result<Vec<Arc<Message>>> {
        let session = self.session;
        let steers = |input: &QueuedInput| {
            input.steering
                && !session.journal.read(|history| history.is_answered() || history.planning.ready().is_some())
        };
        // Media are prepared without the lock. The queue may change meanwhile, so it is then read again.
        let mut prepared: Vec<(Arc<UserContent>, UserContent)> = Vec::new();
        let (status, inputs) = loop {
            let unprepared = {
                let status = session.status.lock();
                let inputs: Vec<_> = session.queue(&status).into_iter().filter(steers).collect();
                let is_unprepared = |content: &&Arc<UserContent>| {
                    matches!(&***content, UserContent::Blocks(blocks) if blocks.iter().any(Block::is_media))
                        && !prepared.iter().any(|(original, _)| original == *content)
                };
                match inputs.iter().map(|input| &input.content).find(is_unprepared) {
                    Some(content) => content.clone(),
                    None => break (status, inputs),
                }
            };
            let content = self.prepare_media((*unprepared).clone()).await?;
            prepared.push((unprepared, content));
        };
        let stage = |QueuedInput { id, content, .. }| {
            let ready = prepared.iter().find(|(original, _)| *original == content).map(|(_, ready)| ready.clone());
            let content = ready.unwrap_or_else(|| Arc::unwrap_or_clone(content));
            let message = Arc::new(Message::User(UserMessage { steering: Some(true), ..UserMessage::new(content) }));
            session.journal.stage(Record::Queue { edit: QueueEdit::Take { id } });
            session.journal.stage(Entry::Message(message.clone()));
            message
        };
        let messages: Vec<_> = inputs.into_iter().map(stage).collect();
        if !messages.is_empty() {
            session.announce_queue(&status);
        }
        Ok(messages)
    }

    async fn add(&self, message: Message) -> Result<()> {
        let message = Arc::new(message);
        self.session.journal.stage(Entry::Message(message.clone()));
        self.save(&message).await
    }

    /// Saves the staged `message`, and then tells the listeners.
    async fn save(&self, message: &Message) -> Result<()> {
        let session = self.session;
        session.executor.save(message).await?;
        if message.is_user() {
            session.announce_first_title();
        }
        session.events.flush().await;
        Ok(())
    }

    fn take_up(&self) -> Result<()> {
        let (last, unfinished) =
            self.session.journal.read(|history| (history.messages.last().cloned(), history.can_resume()));
        let last = last.ok_or_else(|| Error::invalid("There is nothing to resume. Call prompt() first."))?;
        match last.as_assistant() {
            Some(reply) if !unfinished => self.note_reply(reply),
            _ => {
                self.tell_situation(false);
                self.session.tell_of_processes();
            }
        }
        Ok(())
    }

    async fn answer_from(&self, reply: &Message) -> Result<()> {
        let Some(reply) = reply.as_assistant() else { return Ok(()) };
        self.note_reply(reply);
        if let Some(output) = &self.output {
            let value = output.read(&text_of(&reply.content), &self.session.executor.hooks, self.cancel).await?;
            self.result.lock().output = Some(value);
        }
        Ok(())
    }

    /// If it `replaces` the notes that wait, it is told even if it hasn't changed, since it may have been among them.
    fn tell_situation(&self, replaces: bool) {
        let (journal, situation) = (&self.session.journal, situation_now(self.session.permissions.preset()));
        let told = journal.read(|history| history.situation().cloned());
        if !self.session.system_prompt.tells_situation() || (told.as_ref() == Some(&situation) && !replaces) {
            return;
        }
        if told.is_some() || replaces {
            journal.stage(Record::Note { text: self.session.system_prompt.describe_change(&situation), replaces });
        }
        journal.stage(Record::Situation(situation));
    }

    fn note_reply(&self, reply: &AssistantMessage) {
        let mut result = self.result.lock();
        (result.text, result.stop_reason) = (text_of(&reply.content), reply.stop_reason);
    }

    /// A run that resumes with open calls starts in the middle of a turn.
    fn start_turn(&self) {
        if !self.is_in_turn.swap(true, Ordering::Relaxed) {
            self.session.emit(RunEvent::TurnStart);
        }
    }

    fn end_turn(&self) {
        if self.is_in_turn.swap(false, Ordering::Relaxed) {
            self.session.emit(RunEvent::TurnEnd);
        }
    }

    fn check_not_aborted(&self) -> Result<()> {
        if self.cancel.is_cancelled() { Err(Error::aborted()) } else { Ok(()) }
    }

    /// Why the model may not stop yet.
    async fn objection(&self) -> Result<Option<String>> {
        if self.session.journal.read(|history| history.planning.ready().is_some()) {
            return Ok(None);
        }
        let text = self.result.lock().text.clone();
        if let Some(output) = &self.output {
            match output.read(&text, &self.session.executor.hooks, self.cancel).await {
                Ok(value) => self.result.lock().output = Some(value),
                Err(error) => return output.repair(error).map(Some),
            }
        }
        let reason = self.session.executor.hooks.ask(Hook::BeforeFinish { text: &text }, self.cancel).await?;
        Ok(reason.filter(|reason: &String| !reason.trim().is_empty()))
    }
}

impl Conversation for Run<'_> {
    async fn next_step(&self) -> Result<Step> {
        let session = self.session;
        if session.journal.read(|history| history.open_calls().is_empty()) {
            self.end_turn();
        }
        // What listeners do about the last step, such as aborting or steering, takes effect before the next.
        self.cancel.run_until_cancelled(session.events.caught_up()).await;
        let calls = session.executor.open_calls();
        if !calls.is_empty() {
            return Ok(Step::Tools(calls));
        }
        self.check_not_aborted()?;
        let awaits_reply = || session.journal.read(History::awaits_reply);
        if session.status.lock().stops_after_tools {
            return if awaits_reply() { Err(Error::aborted()) } else { Ok(Step::Finish) };
        }
        for message in self.stage_steering().await? {
            self.repeats.reset();
            self.save(&message).await?;
        }
        self.repeats.check()?;
        Ok(if awaits_reply() { Step::Reply } else { Step::Finish })
    }

    async fn reply(&self) -> Result<()> {
        self.start_turn();
        self.session.refresh_tools(self.cancel).await?;
        let reply = self.session.reply(self.output.as_ref().map(|output| output.source.clone()), self.cancel).await?;
        self.note_reply(&reply.message);
        self.result.lock().turns += 1;
        self.add(Message::Assistant(reply.message)).await?;
        reply.error.map_or(Ok(()), Err)
    }

    async fn finish(&self) -> Result<bool> {
        let Some(text) = self.objection().await? else {
            if !self.session.journal.read(History::is_answered) {
                self.session.journal.stage(Record::PromptAnswered);
            }
            return Ok(true);
        };
        self.result.lock().output = None;
        self.session.journal.stage(Record::Note { text, replaces: false });
        self.session.journal.save().await.map(|()| false)
    }

    async fn answer(&self, calls: &[OpenCall]) -> Result<()> {
        self.start_turn();
        let Self { session, cancel, repeats, .. } = self;
        session.executor.context.secrets.add_keys(&session.runtime.keys());
        let (tools, system_prompt) = (&session.tools(), &session.system_prompt());
        let is_first = !self.has_run_tools.swap(true, Ordering::Relaxed);
        session
            .executor
            .answer(calls, Batch { tools, system_prompt, cancel, repeats, is_first, failure: <_>::default() })
            .await
    }
}
