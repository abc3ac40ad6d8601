//! Runs a decoder on a thread of its own, a few at a time, and stops waiting for one that takes too long.

use std::time::{Duration, Instant};

use tokio::{
    sync::{Semaphore, oneshot},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use super::Decoded;

const TIME_LIMIT: Duration = Duration::from_secs(20);
/// How long a job waits for a free thread.
const QUEUE_LIMIT: Duration = Duration::from_secs(120);
/// How many jobs a pool runs at once.
pub const THREADS: usize = 2;
const ABORTED: &str = "the run was aborted";

/// Images and files have separate threads, so that slow PDFs don't hold up screenshots.
pub static IMAGES: Pool = Pool { slots: Semaphore::const_new(THREADS), stack_bytes: 4 << 20 };
/// The PDF parser recurses. Only the part of a stack that is used takes memory.
pub static PDFS: Pool = Pool { slots: Semaphore::const_new(THREADS), stack_bytes: 256 << 20 };

pub struct Pool {
    slots: Semaphore,
    stack_bytes: usize,
}

/// Tells a decoder when nobody waits for it any longer.
#[derive(Clone)]
pub struct Deadline {
    end: Instant,
    cancel: CancellationToken,
}

impl Deadline {
    pub fn check(&self) -> Decoded<()> {
        if self.cancel.is_cancelled() {
            return Err(ABORTED.into());
        }
        if Instant::now() < self.end { Ok(()) } else { Err(too_slow()) }
    }
}

impl Pool {
    pub async fn run<T: Send + 'static>(
        &'static self,
        cancel: &CancellationToken,
        work: impl FnOnce(&Deadline) -> Decoded<T> + Send + 'static,
    ) -> Decoded<T> {
        let run = async {
            let slot =
                timeout(QUEUE_LIMIT, self.slots.acquire()).await.map_err(|_| "too many others are being decoded")?;
            let deadline = Deadline { end: Instant::now() + TIME_LIMIT, cancel: cancel.clone() };
            let (sender, receiver) = oneshot::channel();
            // The thread keeps its slot to the end, so that abandoned decoders can't pile up.
            let job = move || {
                _ = sender.send(work(&deadline));
                drop(slot);
            };
            let thread = std::thread::Builder::new().name("loop-media".into()).stack_size(self.stack_bytes);
            thread.spawn(job).map_err(|error| format!("no thread could be started to decode it ({error})"))?;
            // A panic drops the sender.
            let ended = timeout(TIME_LIMIT, receiver).await.map_err(|_| too_slow())?;
            ended.map_err(|_| "it is damaged, and the decoder failed on it")?
        };
        cancel.run_until_cancelled(run).await.unwrap_or_else(|| Err(ABORTED.into()))
    }
}

fn too_slow() -> String {
    format!("decoding it takes more than the limit of {} seconds", TIME_LIMIT.as_secs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_is_a_refusal_and_frees_its_thread() {
        static POOL: Pool = Pool { slots: Semaphore::const_new(1), stack_bytes: 1 << 20 };
        let cancel = CancellationToken::new();
        let failed: Decoded<()> = POOL.run(&cancel, |_| panic!("a bug in a parser")).await;
        assert!(failed.is_err_and(|why| why.contains("decoder failed")));
        assert_eq!(POOL.run(&cancel, |_| Ok(1)).await, Ok(1));
    }
}
