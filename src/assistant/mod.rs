//! The always-on assistant: many chats, each an ordinary session that is open only while it is in use.
//!
//! Every message for a chat, from the bus, a direct call, a schedule or a sub-agent, becomes a job in that chat's
//! queue (`scheduler`). Each queue has one task (`worker`), so a chat's jobs run in order and chats don't wait for
//! each other. A tool or a memory is made for one chat, so it has no way to reach another.

mod bus;
mod chat;
mod command;
mod config;
mod consolidate;
mod cron;
mod footer;
mod job;
mod media;
mod memory;
mod options;
mod pending;
mod scheduler;
mod tools;
mod turn;
mod worker;

use std::{collections::HashMap, path::PathBuf, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use self::{
    bus::Address,
    command::Command,
    config::Config,
    job::{Job, Origin},
    scheduler::{Scheduler, Shutdown},
};
#[cfg(test)]
pub use self::{bus::BusOptions, options::ChannelRules};
pub use self::{
    bus::{Bus, Inbound, Outbound},
    chat::ChatApproval,
    config::Resources,
    cron::{Cron, Job as CronJob, Listed},
    options::{DirectOptions, Options},
};
use crate::{
    error::{Code, Error, Result},
    event::Answer,
    mcp,
    provider::auth::Given,
    session::Storage,
    store::Journal,
};

/// How many idle chats stay open, so that their next message finds them ready.
const MAX_IDLE_CHATS: usize = 64;
/// How long `stop` lets consolidations and sub-agents go on.
const GRACE: Duration = Duration::from_secs(10);

/// The program that the assistant runs in.
#[async_trait]
pub trait Host: Send + Sync {
    /// Runs `work` in the background, until it finishes or the host exits.
    fn detach(&self, work: BoxFuture<'static, ()>);

    fn has_approver(&self) -> bool;

    async fn approve(&self, request: &ChatApproval) -> Result<Answer>;

    /// Reports progress of the `processDirect` call that has the id `call`.
    fn progress(&self, call: u32, text: &str);

    /// Reports a failure that no caller is waiting for.
    fn report(&self, error: &Error, session_key: Option<&str>);
}

pub struct Assistant {
    config: Config,
    bus: Arc<Bus>,
    host: Arc<dyn Host>,
    scheduler: Mutex<Scheduler>,
    /// Notified when a job, a background task, a worker or `run` ends.
    progressed: Notify,
    work_slots: Semaphore,
    idle_slots: Semaphore,
    consolidations: Semaphore,
    mcp: Mutex<Mcp>,
    /// The conversations by session key, when `storage` is `false`.
    memory_journals: Mutex<HashMap<String, Arc<Journal>>>,
}

enum Mcp {
    NotStarted,
    Started(Arc<mcp::Manager>),
    Closed,
}

impl Assistant {
    pub fn new(options: Options, resources: Resources, bus: Arc<Bus>, host: Arc<dyn Host>) -> Result<Arc<Self>> {
        let config = Config::new(options, resources)?;
        let assistant = Arc::new(Self {
            scheduler: Mutex::default(),
            progressed: Notify::new(),
            work_slots: Semaphore::new(config.concurrency),
            idle_slots: Semaphore::new(MAX_IDLE_CHATS),
            consolidations: Semaphore::new(config.concurrency),
            mcp: Mcp::NotStarted.into(),
            memory_journals: Mutex::default(),
            config,
            bus,
            host,
        });
        if let Some(cron) = &assistant.config.cron {
            let assistant = Arc::downgrade(&assistant);
            cron.set_runner(Arc::new(move |listed| {
                let done = assistant.upgrade().ok_or_else(stopping).and_then(|it| it.run_scheduled(&listed.job));
                async { done?.await.map(drop) }.boxed()
            }));
        }
        Ok(assistant)
    }

    pub fn memory_dir(&self, session_key: &str) -> PathBuf {
        self.config.memories.of(session_key).dir
    }

    /// Serves the bus and the schedule until it has been stopped. Needs a tokio runtime.
    pub fn run(self: &Arc<Self>) -> Result<impl Future<Output = Result<()>> + use<>> {
        self.config.runtime.connect(&self.config.model)?;
        self.mcp()?;
        let mut scheduler = self.scheduler.lock();
        if scheduler.is_running || scheduler.shutdown.requested.is_cancelled() {
            return Err(Error::new(Code::SessionBusy, "The AgentLoop is running already. Await stop() first."));
        }
        let (assistant, shutdown, host) = (self.clone(), scheduler.shutdown.clone(), self.host.clone());
        let report = move |error: Error| host.report(&error, None);
        let schedule =
            self.config.cron.as_ref().map(|cron| cron.run(shutdown.requested.clone(), report)).transpose()?;
        scheduler.is_running = true;
        drop(scheduler);
        self.recover();
        Ok(async move {
            tokio::join!(assistant.consume_inbound(&shutdown), futures_util::future::OptionFuture::from(schedule));
            assistant.scheduler.lock().is_running = false;
            assistant.progressed.notify_waiters();
            shutdown.finished.cancelled().await;
            Ok(())
        })
    }

    /// Queues the jobs that a killed assistant left unanswered, ahead of all new ones.
    fn recover(self: &Arc<Self>) {
        if matches!(self.config.storage, Storage::Memory) {
            return;
        }
        for job in self.config.pending.open(|error| self.host.report(&error, None)) {
            if job.sender.as_ref().is_none_or(|sender| self.config.channels.admits(&job.address.channel, sender)) {
                self.accept(job);
            } else {
                job.file.map(std::fs::remove_file);
            }
        }
    }

    async fn consume_inbound(self: &Arc<Self>, shutdown: &Shutdown) {
        while !shutdown.requested.is_cancelled() {
            let (arrived, progressed) = (self.bus.inbound.changed(), self.progressed.notified());
            let has_room = self.scheduler.lock().has_room();
            match self.bus.inbound.take(|message| has_room || message.is_urgent()) {
                Some(message) => self.receive(message, shutdown).await,
                None => tokio::select! {
                    () = arrived => {}
                    () = progressed, if !has_room => {}
                    () = shutdown.requested.cancelled() => {}
                },
            }
            tokio::task::consume_budget().await;
        }
    }

    async fn receive(self: &Arc<Self>, message: Inbound, shutdown: &Shutdown) {
        let admitted = self.config.channels.admits(&message.channel, &message.sender_id);
        let Some(address) = message.address().ok().filter(|_| admitted) else { return };
        let mut job = Job::new(address, Origin::Bus(message.metadata), message.content);
        (job.sender, job.media) = (Some(message.sender_id), message.media.unwrap_or_default());
        if !matches!(job.command(), Some(Command::Stop | Command::Help)) {
            self.save_pending(&mut job).await;
        }
        if let Some((job, outcome)) = self.accept(job) {
            job.answer(outcome, self, shutdown).await;
        }
    }

    /// Saves `job` for the next start. A job that can't be saved still runs.
    async fn save_pending(&self, job: &mut Job) {
        let saved = self.config.pending.save(job).await;
        self.report_if_failed(saved, &job.address.session_key);
    }

    fn report_if_failed(&self, outcome: Result<()>, session_key: &str) {
        if let Err(error) = outcome {
            self.host.report(&error, Some(session_key));
        }
    }

    /// Waits for room on the bus. Outside `run` it may have no reader, so there a full bus is an error.
    async fn publish(&self, message: Outbound, shutdown: &Shutdown) -> Result<()> {
        let outbound = &self.bus.outbound;
        if self.scheduler.lock().is_running || shutdown.requested.is_cancelled() {
            outbound.push(message, shutdown.requested.cancelled()).await;
        } else if outbound.offer(message, outbound.capacity).is_some() {
            return Err(Error::tool("The message was not sent: the bus is full, and nobody is reading it."));
        }
        Ok(())
    }

    /// Queues the message before it returns, so that calls run in the order in which they were made. `progress` is
    /// the id to report progress under, if the caller wants progress.
    pub fn process_direct(
        self: &Arc<Self>,
        content: String,
        options: &DirectOptions,
        progress: Option<u32>,
    ) -> Result<impl Future<Output = Result<String>> + use<>> {
        let address = Address::new(&options.channel, &options.chat_id, options.session_key.as_deref())?;
        self.submit(Job::new(address, Origin::Direct(progress), content))
    }

    fn run_scheduled(self: &Arc<Self>, job: &CronJob) -> Result<impl Future<Output = Result<String>> + use<>> {
        let content = format!(
            "[Scheduled job {} is due. Your reply goes to the chat. If there is nothing to tell, leave it empty.]\n{}",
            job.id, job.message
        );
        self.submit(Job::new(job.address()?, Origin::Schedule, content))
    }

    fn submit(self: &Arc<Self>, mut job: Job) -> Result<impl Future<Output = Result<String>> + use<>> {
        if job.command() != Some(Command::Stop) && self.scheduler.lock().shutdown.requested.is_cancelled() {
            return Err(stopping());
        }
        let outcome = job.outcome();
        if let Some((job, outcome)) = self.accept(job) {
            job.settle(outcome);
        }
        Ok(outcome)
    }

    /// Queues `job`. Returns it with its answer if it is answered at once: for `/stop`, or when the queue is full.
    fn accept(self: &Arc<Self>, job: Job) -> Option<(Job, Result<String>)> {
        let mut scheduler = self.scheduler.lock();
        if job.command() == Some(Command::Stop) {
            let reply = scheduler.interrupt(&job.address.session_key);
            return Some((job, Ok(reply)));
        }
        if let Err(full) = scheduler.check_room_for(&job) {
            return Some((job, Err(full)));
        }
        let key = job.address.session_key.clone();
        if let Some(queue) = scheduler.push(job) {
            self.host.detach(worker::work(self.clone(), key, queue, scheduler.shutdown.clone()).boxed());
        }
        None
    }

    /// Stops taking messages. The future ends when the queued ones are done and every session is closed.
    pub fn stop(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        let (assistant, scheduler) = (self.clone(), self.scheduler.lock());
        let shutdown = scheduler.shutdown.clone();
        if !shutdown.requested.is_cancelled() {
            shutdown.requested.cancel();
            self.host.detach(async move { assistant.shut_down().await }.boxed());
        }
        shutdown.finished.cancelled_owned()
    }

    async fn shut_down(&self) {
        if tokio::time::timeout(GRACE, self.until(Scheduler::is_empty)).await.is_err() {
            self.scheduler.lock().shutdown.grace_expired.cancel();
            self.until(Scheduler::is_empty).await;
        }
        self.config.pending.close();
        std::mem::take(&mut self.scheduler.lock().shutdown).finished.cancel();
    }

    /// Waits until there is no job and no background task.
    pub async fn settled(&self) {
        self.until(Scheduler::is_settled).await;
    }

    async fn until(&self, holds: fn(&Scheduler) -> bool) {
        loop {
            let progressed = self.progressed.notified();
            if holds(&self.scheduler.lock()) {
                return;
            }
            progressed.await;
        }
    }

    /// The MCP servers, which start when they are first needed.
    fn mcp(&self) -> Result<Option<Arc<mcp::Manager>>> {
        let mut mcp = self.mcp.lock();
        if let (Mcp::NotStarted, Some(servers)) = (&*mcp, &self.config.mcp_servers) {
            let session = self.config.session.clone();
            let (env, cwd, sandbox) = (self.config.env.clone(), session.cwd, session.sandbox);
            let options = mcp::ManagerOptions {
                env,
                cwd,
                sandbox,
                permission_preset: session.permission_preset.map(Given::Value),
                ..<_>::default()
            };
            *mcp = Mcp::Started(mcp::Manager::standalone(servers.clone(), options)?);
        }
        Ok(if let Mcp::Started(manager) = &*mcp { Some(manager.clone()) } else { None })
    }

    /// Closes the MCP servers permanently. Chats continue without their tools.
    pub async fn close_mcp(&self) {
        let was = std::mem::replace(&mut *self.mcp.lock(), Mcp::Closed);
        if let Mcp::Started(manager) = was {
            manager.close().await;
        }
    }
}

fn stopping() -> Error {
    Error::new(Code::SessionClosed, "The AgentLoop is stopping. Await stop() before you use it again.")
}
