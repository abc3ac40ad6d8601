//! The task that runs one chat's jobs in order, and owns its session.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::{Notify, SemaphorePermit};
use tokio_util::sync::CancellationToken;

use super::{
    Assistant,
    chat::Chat,
    command::{Command, HELP},
    config::ToolSource,
    consolidate::{self, Extent},
    cron::CronTool,
    job::Job,
    media,
    memory::LoadedMemory,
    scheduler::{Shutdown, Task},
    tools::{MessageTool, SpawnTool, sent_to},
    turn::Turn,
};
use crate::{
    error::{Code, Error, Result},
    event::Compaction,
    session::{Input, RunOptions, Session, SessionOptions, Setup, Storage, ToolChoice},
    store::{self, History, Record, TitleSource, title_of},
    task::{blocking, bug, cancellable, guarded},
    tool::CheckedTool,
};

/// How long an idle chat may stay open.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// How often a job tries to open a session whose lease a killed process still holds.
const LEASE_RETRY: Duration = Duration::from_secs(1);
/// How long a new message waits for that lease, which a live process may also hold. It is twice a lease's default length.
const LEASE_WAIT: Duration = Duration::from_secs(60);
/// A job may itself be what kills the process, so it is not started again without end.
const MAX_RESTARTS: u32 = 3;
const ARCHIVED: &str = "The earlier messages were moved to your long-term memory.";

struct Worker {
    chat: Arc<Chat>,
    /// The session, and the memory that its system prompt holds.
    open: Option<(Arc<Session>, LoadedMemory)>,
    /// Why a job was left for the next start, if one was. No later job may overtake it.
    held_up_by: Option<Error>,
}

pub async fn work(assistant: Arc<Assistant>, key: String, wake: Arc<Notify>, shutdown: Shutdown) {
    let mut worker =
        Worker { chat: Chat::new(assistant.clone(), key.clone(), shutdown.clone()), open: None, held_up_by: None };
    loop {
        let job = assistant.scheduler.lock().start_job(&key);
        if let Some(mut job) = job {
            // The future is boxed, so that an idle worker takes little memory.
            let outcome = guarded("a chat's task", Box::pin(worker.handle(&assistant, &mut job))).await;
            assistant.scheduler.lock().end_work(&key);
            job.answer(outcome, &assistant, &shutdown).await;
            assistant.scheduler.lock().end_job();
            assistant.progressed.notify_waiters();
            continue;
        }
        if let Some(_idle_slot) = worker.keep_open_or_close(&assistant).await {
            let woken =
                shutdown.requested.run_until_cancelled(tokio::time::timeout(IDLE_TIMEOUT, wake.notified())).await;
            if matches!(woken, Some(Ok(()))) {
                continue;
            }
            worker.close_unless_needed().await;
        }
        if worker.open.is_none() && assistant.scheduler.lock().retire(&key) {
            return assistant.progressed.notify_waiters();
        }
        wake.notified().await;
    }
}

impl Worker {
    async fn handle(&mut self, assistant: &Assistant, job: &mut Job) -> Result<String> {
        if job.command() == Some(Command::Help) {
            return Ok(HELP.into());
        }
        let start = Instant::now();
        loop {
            if let Some(error) = &self.held_up_by {
                return if job.leave_for_next_start() { Ok(String::new()) } else { Err(error.clone()) };
            }
            let error = match self.attempt(assistant, job).await {
                Err(error) if error.code == Code::SessionLocked && self.waits_for_lease(job, start) => error,
                outcome => return outcome,
            };
            if tokio::time::timeout(LEASE_RETRY, self.chat.shutdown.requested.cancelled()).await.is_ok() {
                self.held_up_by = Some(error);
            }
        }
    }

    /// A store's lease outlasts a killed process, so a new message that finds its chat locked there waits too.
    fn waits_for_lease(&self, job: &Job, since: Instant) -> bool {
        let is_in_store = matches!(self.chat.assistant.config.storage, Storage::Store(_));
        let new_one_waits = is_in_store && job.file.is_some() && self.open.is_none() && since.elapsed() < LEASE_WAIT;
        (job.is_recovered || new_one_waits) && !job.cancel.is_cancelled()
    }

    async fn attempt(&mut self, assistant: &Assistant, job: &mut Job) -> Result<String> {
        let _work_slot = match assistant.work_slots.try_acquire() {
            Ok(slot) => slot,
            Err(_) => {
                let _idle_slot = self.keep_open_or_close(assistant).await;
                cancellable(&job.cancel, async { assistant.work_slots.acquire().await.map_err(|_| bug("no slots")) })
                    .await?
            }
        };
        let turn = Turn { address: job.address.clone(), origin: job.origin.clone(), sent: Vec::new() };
        *self.chat.turn.lock() = Some(turn);
        let outcome = self.run_in_session(job).await;
        let stopped = || Error::new(Code::Aborted, "The message was cancelled by /stop.");
        outcome
            .map_err(|error| if error.code == Code::Aborted && job.cancel.is_cancelled() { stopped() } else { error })
    }

    async fn run_in_session(&mut self, job: &mut Job) -> Result<String> {
        if job.content.trim().is_empty() && job.media.is_empty() {
            return Err(Error::invalid("Invalid prompt: it is empty."));
        }
        let (session, archived) = self.session().await?;
        session.flush().await?;
        if job.is_recovered {
            self.count_restart(job).await?;
        }
        match job.command() {
            Some(Command::New) => self.start_new_conversation(&session, &job.cancel).await,
            _ => self.run_prompt(&session, archived, job).await,
        }
    }

    /// Goes on with the job's prompt if that was saved before a kill, and otherwise makes the prompt.
    async fn input(&self, session: &Session, job: &Job) -> Result<Input> {
        let sent = |history: &History| {
            let (prompt, _) = history.find_prompt(&job.id)?;
            let start = history.messages.iter().rposition(|message| Arc::ptr_eq(message, &prompt))?;
            Some(sent_to(&job.address, &history.messages[start..]))
        };
        if job.is_recovered
            && let Some(sent) = session.journal.read(sent)
        {
            if let Some(turn) = self.chat.turn.lock().as_mut() {
                turn.sent = sent;
            }
            return Ok(Input::Resume);
        }
        let (content, media) = (job.content.clone(), job.media.clone());
        let prompt = if media.is_empty() {
            content.into()
        } else {
            blocking(move || Ok(media::prompt(content, &media))).await?
        };
        Input::prompt(self.chat.assistant.config.with_footer(prompt, job.sender.as_deref()))
    }

    async fn run_prompt(&self, session: &Arc<Session>, archived: usize, job: &Job) -> Result<String> {
        let input = self.input(session, job).await?;
        // The title that the session would take from its first prompt would include the footer.
        if session.journal.read(|history| history.header().title.is_none())
            && let Some(title) = title_of(&job.content)
        {
            session.journal.stage(Record::Title { title, source: TitleSource::Model });
        }
        session.executor.approvals.set_handler(true);
        let options = RunOptions { id: job.file.is_some().then(|| job.id.clone()), ..RunOptions::default() };
        let finished = session.claim_until(&job.cancel)?.run(input, options).await;
        self.consolidate_if_due(session, archived);
        self.chat.turn()?.reply(finished)
    }

    async fn count_restart(&self, job: &mut Job) -> Result<()> {
        if job.restarts >= MAX_RESTARTS {
            let message =
                format!("A message was given up, because the process died in {MAX_RESTARTS} more tries at it.");
            return Err(Error::new(Code::Aborted, message));
        }
        job.restarts += 1;
        self.chat.assistant.save_pending(job).await;
        Ok(())
    }

    fn consolidate_if_due(&self, session: &Session, archived: usize) {
        let (chat, window) = (self.chat.clone(), self.chat.assistant.config.memory_window);
        if session.journal.read(|history| history.messages.len()).saturating_sub(archived) <= window {
            return;
        }
        let snapshot = consolidate::Snapshot::of(session);
        self.chat.in_background(Task::Consolidation, |_| async move {
            let done = consolidate::run(&chat, snapshot, Extent::AllBut(window), &chat.shutdown.grace_expired).await;
            done.map(drop).or_else(|error| if error.code == Code::Aborted { Ok(()) } else { Err(error) })
        });
    }

    /// Carries out `/new`. The old session is deleted only after it is archived and copied to a session with no key.
    async fn start_new_conversation(&mut self, session: &Session, cancel: &CancellationToken) -> Result<String> {
        let is_summarised =
            consolidate::run(&self.chat, consolidate::Snapshot::of(session), Extent::All, cancel).await?;
        self.chat.assistant.scheduler.lock().cancel_subagents(&self.chat.key);
        self.close().await;
        self.chat.assistant.memory_journals.lock().remove(&self.chat.key);
        if let Some(log) = session.journal.log().filter(|_| session.journal.read(|past| !past.messages.is_empty())) {
            store::fork(log.clone(), None).await?;
            store::delete(&**log).await?;
        }
        let note = if is_summarised { "" } else { " I could not summarise the old one, so I kept its text as it is." };
        Ok(format!("New conversation started.{note}"))
    }

    /// Returns a session whose system prompt has the current memory, and the number of its archived messages.
    async fn session(&mut self) -> Result<(Arc<Session>, usize)> {
        let memory = self.chat.memory.clone();
        let loaded = blocking(move || memory.load()).await?;
        match &self.open {
            // Another process has taken the session's lease.
            Some((session, _)) if session.journal.check_writer().is_err() => self.close().await,
            Some((_, known)) if *known != loaded => self.close_unless_needed().await,
            _ => {}
        }
        let session = match &self.open {
            Some((session, _)) => session.clone(),
            None => self.open(&loaded).await?,
        };
        let archived = session.journal.read(|history| loaded.archived_of(history));
        self.open.get_or_insert((session.clone(), loaded));
        Ok((session, archived))
    }

    async fn open(&self, loaded: &LoadedMemory) -> Result<Arc<Session>> {
        let (chat, Assistant { config, memory_journals, .. }) = (&self.chat, &*self.chat.assistant);
        let tools = config.tools.iter().map(|tool| match tool {
            ToolSource::Shared(tool) => tool.clone(),
            ToolSource::Message => CheckedTool::new(Arc::new(MessageTool(chat.clone()))),
            ToolSource::Spawn => CheckedTool::new(Arc::new(SpawnTool(chat.clone()))),
            ToolSource::Cron(cron) => CheckedTool::new(Arc::new(CronTool(cron.clone(), chat.clone()))),
        });
        let journal = memory_journals.lock().get(&chat.key).cloned();
        let base = config.session.system_prompt.as_deref().unwrap_or_default();
        let options = SessionOptions {
            session_key: journal.is_none().then(|| chat.key.clone()),
            system_prompt: Some(format!("{base}{}", chat.memory.section(loaded))),
            ..config.session.clone()
        };
        let quiet_chat = chat.clone();
        let setup = Setup {
            may_stay_quiet: Some(Arc::new(move || quiet_chat.turn().is_ok_and(|turn| turn.may_stay_quiet()))),
            settings: Some(config.settings.clone()),
            runtime: Some(config.runtime.clone()),
            storage: if journal.is_none() { config.storage.clone() } else { Storage::Files },
            journal,
            tools: Some(tools.map(ToolChoice::Checked).collect()),
            mcp: chat.assistant.mcp()?,
            node: Some(config.node.clone()),
            budget: config.budget.clone(),
            hooks: config.hooks.clone(),
            protected_files: config.cron.iter().flat_map(|cron| cron.file.paths()).collect(),
            options,
            events: Some(chat.clone()),
            ..Setup::default()
        };
        let session = setup.open().await?;
        if matches!(config.storage, Storage::Memory) {
            memory_journals.lock().insert(chat.key.clone(), session.journal.clone());
        }
        session.permissions.policy.grant_read(&chat.memory.dir);
        let (archived, first_kept) = session.journal.read(|history| {
            let compacted = history.view(None).summary.map(|(compaction, _)| compaction.first_kept_message_index);
            (loaded.archived_of(history), compacted.unwrap_or(0))
        });
        if archived > first_kept {
            let compaction =
                Compaction { summary: ARCHIVED.into(), first_kept_message_index: archived, carried_over: None };
            session.journal.stage(Record::Compaction(compaction));
        }
        *chat.session.lock() = Arc::downgrade(&session);
        Ok(session)
    }

    /// Keeps the session open during a wait if a slot for idle chats is free, and otherwise closes it.
    async fn keep_open_or_close<'a>(&mut self, assistant: &'a Assistant) -> Option<SemaphorePermit<'a>> {
        let slot = self.open.as_ref().and_then(|_| assistant.idle_slots.try_acquire().ok());
        if slot.is_none() {
            self.close_unless_needed().await;
        }
        slot
    }

    /// Closes the session, unless running sub-agents still use its permissions.
    async fn close_unless_needed(&mut self) {
        if !self.chat.assistant.scheduler.lock().has_subagents(&self.chat.key) {
            self.close().await;
        }
    }

    async fn close(&mut self) {
        let Some((session, _)) = self.open.take() else { return };
        if let Err(error) = session.close(false).await {
            self.chat.report(&error);
            session.close(true).await.ok();
        }
    }
}
