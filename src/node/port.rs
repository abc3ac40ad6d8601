//! The port: the one ordered channel between Rust and a JavaScript thread.
//!
//! A synchronous call starts an operation and returns its number, the ticket. The outcome arrives later as a frame,
//! after the operation's events. A [`JsHandle`] is Rust's reference to one JavaScript object.

use std::{
    collections::HashMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU32, Ordering},
    },
};

use async_trait::async_trait;
use futures_util::{FutureExt, future::OptionFuture};
use napi::{
    Env, Status,
    bindgen_prelude::Function,
    threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode},
};
use napi_derive::napi;
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    runtime::{Handle, Runtime},
    sync::mpsc,
    time::sleep_until,
};
use tokio_util::sync::CancellationToken;

use super::{
    call::{Control, HostCall, Settlement},
    queue::{Address, Due, Queue},
};
use crate::{
    error::{Code, Error, Result, describe},
    event::{Event, MessageEvent, Sink},
    json,
    session::FollowUp,
    task::guarded,
};

/// Calls a function of no arguments, without keeping Node alive.
type Waker = ThreadsafeFunction<(), (), (), Status, false, true>;

tokio::task_local! {
    /// The operation that the current task serves.
    static TICKET: u32;
}

/// The tokio runtime. The first operation starts it, so that importing the package starts no thread.
pub(super) fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime);
    }
    // Half the cores are left to JavaScript and to the commands that agents run.
    let workers = std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 4));
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let built = builder.worker_threads(workers).thread_name("loop").enable_all().build();
    let built = built.map_err(|error| Error::new(Code::IoError, format!("Could not start: {}", describe(&error))))?;
    Ok(RUNTIME.get_or_init(|| built))
}

/// The state of a port, which all its handles share.
#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    /// `None` before `attach`, and once the JavaScript thread is gone.
    waker: Mutex<Option<Waker>>,
    calls: Mutex<HashMap<u32, mpsc::UnboundedSender<Result<Part>>>>,
    last_id: AtomicU32,
    ended: CancellationToken,
}

impl Shared {
    fn next_id(&self) -> u32 {
        self.last_id.fetch_add(1, Ordering::Relaxed).wrapping_add(1)
    }

    /// Changes the queue, and then wakes JavaScript if it has something to take.
    fn with_queue<T>(self: &Arc<Self>, wake: fn(&Arc<Self>), change: impl FnOnce(&mut Queue) -> T) -> T {
        let mut queue = self.queue.lock();
        let outcome = change(&mut queue);
        if queue.needs_waking() {
            drop(queue);
            wake(self);
        }
        outcome
    }

    fn wake_now(self: &Arc<Self>) {
        self.waker.lock().iter().for_each(|waker| _ = waker.call((), ThreadsafeFunctionCallMode::NonBlocking));
    }

    /// Wakes JavaScript after the ready tasks have run, so that one wake-up delivers their frames too.
    fn wake_soon(self: &Arc<Self>) {
        let (Ok(runtime), shared) = (Handle::try_current(), self.clone()) else { return self.wake_now() };
        runtime.spawn(async move {
            tokio::task::yield_now().await;
            shared.wake_now();
        });
    }
}

#[napi]
pub struct Port(Arc<Shared>);

#[napi]
impl Port {
    #[napi(constructor)]
    pub fn new(env: Env) -> napi::Result<Self> {
        let shared = Arc::new(Shared::default());
        // When a worker ends, its operations are dropped, and with them their commands and locks.
        env.add_env_cleanup_hook(shared.clone(), |shared| {
            shared.waker.lock().take();
            shared.ended.cancel();
        })?;
        Ok(Self(shared))
    }

    /// Sets the function that is called when there is something to `take`.
    #[napi]
    pub fn attach(&self, wake: Function<(), ()>) -> napi::Result<()> {
        *self.0.waker.lock() = Some(wake.build_threadsafe_function().callee_handled::<false>().weak::<true>().build()?);
        Ok(())
    }

    /// Whether JavaScript must call `take` again. If so, Rust won't call `wake` in the meantime.
    #[napi]
    pub fn has_more(&self) -> bool {
        self.0.queue.lock().is_awake()
    }

    /// The next batch of frames.
    #[napi]
    pub fn take(&self) -> Option<String> {
        let batch = self.0.queue.lock().take();
        // This checks the bytes many times as fast as `String::from_utf8`.
        batch.map(|batch| encoding_rs::UTF_8.decode_without_bom_handling(&batch).0.into_owned())
    }

    /// Gives a part of the answer to a call that streams. False if it is no longer awaited.
    #[napi]
    pub fn send(&self, call: u32, part: String) -> bool {
        self.answer(call, Ok(Part::More(part)))
    }

    #[napi]
    pub fn resolve(&self, call: u32, value: String) {
        self.answer(call, Ok(Part::Last(value)));
    }

    #[napi]
    pub fn reject(&self, call: u32, error: String) {
        self.answer(call, json::parse::<Error>("error", &error).and_then(Err));
    }

    fn answer(&self, call: u32, answer: Result<Part>) -> bool {
        self.0.calls.lock().get(&call).is_some_and(|caller| caller.send(answer).is_ok())
    }
}

impl Port {
    /// A handle that points at no JavaScript object. Handles for other targets can be made from it.
    pub(super) fn root(&self) -> JsHandle {
        self.handle(0)
    }

    pub(super) fn handle(&self, target: u32) -> JsHandle {
        JsHandle { shared: self.0.clone(), target }
    }
}

/// Rust's reference to one JavaScript object, which it sends events and calls to.
#[derive(Clone)]
pub(super) struct JsHandle {
    shared: Arc<Shared>,
    target: u32,
}

impl JsHandle {
    /// A handle for another object on the same thread.
    pub fn for_target(&self, target: u32) -> Self {
        Self { shared: self.shared.clone(), target }
    }

    /// Starts an operation, and gives its ticket.
    pub fn start<T: Serialize + Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> napi::Result<u32> {
        self.start_with_follow_up(work.map(|outcome| (outcome, FollowUp::default())))
    }

    /// Starts an operation that has more work after its outcome is sent. Node stays alive until that work is done.
    pub fn start_with_follow_up<T: Serialize + Send + 'static>(
        &self,
        work: impl Future<Output = (Result<T>, FollowUp)> + Send + 'static,
    ) -> napi::Result<u32> {
        let (handle, ticket) = (self.clone(), self.shared.next_id());
        // The future is boxed first, or the task would reserve memory for it twice.
        let work = Box::pin(guarded("an operation", work.map(Ok)));
        let operation = async move {
            let (outcome, follow_up) = work.await.unwrap_or_else(|panic| (Err(panic), FollowUp::default()));
            if follow_up.is_empty() {
                return handle.settle(outcome);
            }
            handle.post(&Control::FollowUp);
            handle.settle(outcome);
            handle.settle(Box::pin(guarded("an operation", follow_up.run().map(Ok))).await);
        };
        runtime()?.spawn(TICKET.scope(ticket, self.shared.ended.clone().run_until_cancelled_owned(operation)));
        Ok(ticket)
    }

    fn settle(&self, outcome: Result<impl Serialize>) {
        match outcome {
            Ok(value) => self.post(&Settlement::Resolved { value }),
            Err(error) => self.post(&Settlement::<()>::Rejected { error }),
        }
    }

    /// Calls the host's code. Dropping the future aborts the signal that the host was given.
    pub async fn call<T: DeserializeOwned>(&self, call: HostCall<'_>) -> Result<T> {
        let answer_name = match call {
            HostCall::NeedsApproval { .. } => "result of needsApproval",
            HostCall::Store { .. } => "answer from the session store",
            _ => "answer",
        };
        json::parse(answer_name, &self.open(&call).last().await?)
    }

    /// Starts work that has no ticket, and so doesn't keep Node alive.
    pub fn detach(&self, work: impl Future<Output = ()> + Send + 'static) {
        if let Ok(runtime) = runtime() {
            runtime.spawn(self.shared.ended.clone().run_until_cancelled_owned(work));
        }
    }

    /// Calls the host's code, and wants no answer.
    pub fn tell(&self, call: &HostCall<'_>) {
        self.post(&Control::Call { id: self.shared.next_id(), call });
    }

    /// Calls host code that answers in parts.
    pub fn open(&self, call: &HostCall<'_>) -> Answers {
        let (id, (sender, parts)) = (self.shared.next_id(), mpsc::unbounded_channel());
        self.shared.calls.lock().insert(id, sender);
        self.post(&Control::Call { id, call });
        Answers { handle: self.clone(), id, parts, over: false }
    }

    fn address(&self) -> Address {
        Address { target: self.target, ticket: TICKET.try_get().unwrap_or_default() }
    }

    fn post(&self, frame: &impl Serialize) {
        self.shared.with_queue(Shared::wake_soon, |queue| queue.push(self.address(), frame));
    }
}

#[async_trait]
impl Sink for JsHandle {
    fn emit(&self, event: Event<'_>) {
        match event {
            // A reply's blocks begin and end among its deltas, and travel with them.
            Event::Message(MessageEvent::BlockStart { .. } | MessageEvent::BlockEnd { .. }) => {
                self.shared.queue.lock().push(self.address(), &event);
            }
            _ => self.post(&event),
        }
    }

    fn delta(&self, index: usize, text: &str) {
        self.shared.queue.lock().push_delta(self.address(), index, text);
    }

    async fn flush(&self) {
        let due = self.shared.queue.lock().deltas_due();
        match due {
            Due::Now => _ = OptionFuture::from(self.shared.with_queue(Shared::wake_now, Queue::room)).await,
            Due::At(due) => {
                let shared = self.shared.clone();
                self.detach(sleep_until(due).map(move |()| shared.with_queue(Shared::wake_now, Queue::end_timer)));
            }
            Due::WithTimer => {}
        }
    }

    async fn caught_up(&self) {
        if let Some(handled) = self.shared.with_queue(Shared::wake_soon, Queue::all_handled) {
            handled.await.ok();
        }
    }
}

/// A part of the host's answer to a call, as JSON.
pub(super) enum Part {
    More(String),
    Last(String),
}

/// The host's answer to one call, as JSON.
pub(super) struct Answers {
    handle: JsHandle,
    id: u32,
    parts: mpsc::UnboundedReceiver<Result<Part>>,
    over: bool,
}

impl Answers {
    pub async fn next(&mut self) -> Result<Part> {
        let received = self.handle.shared.ended.run_until_cancelled(self.parts.recv()).await;
        let part = received.flatten().ok_or_else(Error::aborted)?;
        self.over |= !matches!(part, Ok(Part::More(_)));
        part
    }

    pub async fn last(mut self) -> Result<String> {
        loop {
            if let Part::Last(value) = self.next().await? {
                return Ok(value);
            }
        }
    }

    /// Whether `next` would wait.
    pub fn is_drained(&self) -> bool {
        self.parts.is_empty()
    }
}

impl Drop for Answers {
    fn drop(&mut self) {
        self.handle.shared.calls.lock().remove(&self.id);
        if !self.over {
            self.handle.post(&Control::Cancel { id: self.id });
        }
    }
}
