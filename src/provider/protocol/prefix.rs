//! The encoded conversation, kept from one request to the next.
//!
//! A request nearly always extends the previous one, so only its new messages are encoded, and the body borrows the
//! rest. The prefix stays the same byte for byte, which providers' caches need. Only the last two user turns end in a
//! cache marker: the earlier one reads what the previous request cached, and the later one caches this request.
//!
//! Claude accepts a thinking block only after the very system prompt, tools and messages that first led to it. So each
//! of its replies is saved with a digest of those, as they were sent, and goes back without its thinking when what
//! comes before it has another digest.

use std::sync::Arc;

use bytes::Bytes;
use sha2::{Digest, Sha256};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::turn::{AssistantTurn, CallIds, UserTurn, has_signed_thinking, is_own, is_sendable};
use super::{JsonWriter, Renames, Target, found::FoundTools, media::MediaPlan};
use crate::message::{AssistantMessage, Message};

/// Encoding yields the thread to other sessions after this many bytes.
const BYTES_PER_YIELD: usize = 256 << 10;
/// A reply and the turn after it are a piece of their own from this size on. Shorter ones are copied together.
const LEAST_PIECE_BYTES: usize = 32 << 10;
/// A shorter conversation is encoded again in less time than it takes to send, so its bytes aren't worth their memory.
const LEAST_BYTES_KEPT: usize = 64 << 10;
/// The KiB of encoded conversations that the whole process keeps. Past that, a server would hold each history twice.
static ROOM: Semaphore = Semaphore::const_new(8 << 10);

/// The last bytes of a user turn, without and with the protocol's cache marker.
#[derive(Clone, Copy, Default)]
pub struct TurnEnding {
    pub plain: &'static str,
    pub cached: &'static str,
}

/// What the encoding of messages depends on, besides the target.
#[derive(Default)]
pub struct Preamble {
    /// A digest of the tools and the system prompt, if thinking is bound to them.
    pub digest: Option<Sha256>,
    pub renames: Arc<Renames>,
    pub found: FoundTools,
}

#[derive(Default)]
pub struct EncodedPrefix {
    preamble: Preamble,
    /// The digest of the preamble and of `answered`, and that with `unanswered` too, if thinking is bound.
    answered_digest: Option<Sha256>,
    whole_digest: Option<Sha256>,
    pub media: MediaPlan,
    /// The messages after `answered` that `media` has seen.
    planned: Vec<Arc<Message>>,
    /// The time of the latest reply that lost its thinking, and of the latest error result that lost its media.
    pub stale_thinking: Option<u64>,
    pub moved_from_error: Option<u64>,
    /// The turns before the last reply: the pieces that are complete, and the one that may still grow.
    complete: Vec<Bytes>,
    complete_bytes: usize,
    earlier: Segment,
    /// The last reply, which takes `reply_bytes`, and the user turn after it.
    latest: Segment,
    reply_bytes: usize,
    /// The messages up to and including the last reply.
    answered: Vec<Arc<Message>>,
    /// The messages after that reply. They form one turn, which is written again if another message joins them.
    unanswered: Option<Vec<Arc<Message>>>,
    ids: CallIds,
    room: Option<SemaphorePermit<'static>>,
}

#[derive(Clone, Default)]
struct Segment {
    /// Shared with a request while that is being sent, and otherwise free to grow in place.
    out: Arc<JsonWriter>,
    ending: TurnEnding,
}

impl AsRef<[u8]> for Segment {
    fn as_ref(&self) -> &[u8] {
        &self.out.0
    }
}

impl EncodedPrefix {
    /// The turns of `messages`, in pieces, for `Protocol::body`. Safe to drop midway.
    pub async fn encode(&mut self, messages: &[Arc<Message>], preamble: Preamble, target: &Target) -> Vec<Bytes> {
        let rest = messages.split_at_checked(self.answered.len()).filter(|(start, _)| same(start, &self.answered));
        let extends =
            rest.is_some_and(|(_, rest)| rest.get(..self.planned.len()).is_some_and(|s| same(s, &self.planned)));
        let mut media = if extends { std::mem::take(&mut self.media) } else { MediaPlan::default() };
        let has_changed = media.extend(messages, target);
        if !extends || has_changed || !preamble.same_as(&self.preamble) {
            *self = Self { answered_digest: preamble.digest.clone(), preamble, ..Self::default() };
        }
        self.media = media;
        let mut yielded_at = self.len();
        loop {
            let rest = &messages[self.answered.len()..];
            let reply = rest
                .iter()
                .enumerate()
                .find_map(|(at, message)| Some((at, message.as_assistant().filter(|reply| is_sendable(reply))?)));
            let inputs = &rest[..reply.map_or(rest.len(), |(at, _)| at)];
            if !self.unanswered.as_ref().is_some_and(|known| same(known, inputs)) {
                self.write_user_turn(inputs, target);
            }
            let Some((at, reply)) = reply else {
                self.planned = rest.to_vec();
                break;
            };
            self.write_reply(reply, target);
            self.answered.extend_from_slice(&rest[..=at]);
            if self.len() > yielded_at + BYTES_PER_YIELD {
                yielded_at = self.len();
                // If this is dropped here, the next request must begin with all that `media` has seen.
                self.planned = rest[at + 1..].to_vec();
                tokio::task::yield_now().await;
            }
        }
        let pieces = |segment: &Segment| [Bytes::from_owner(segment.clone()), segment.ending.cached.into()];
        let last = [&self.earlier, &self.latest].into_iter().flat_map(pieces);
        self.complete.iter().cloned().chain(last).filter(|piece| !piece.is_empty()).collect()
    }

    /// What the thinking of the next reply is bound to.
    pub fn digest(&self) -> Option<String> {
        self.whole_digest.clone().map(|digest| hex::encode(&digest.finalize()[..8]))
    }

    /// Keeps the encoding for the next request if that is worth its memory, and the process has room for it.
    pub fn keep_or_forget(&mut self) {
        self.room = None;
        let kib = u32::try_from(self.len() >> 10).ok().filter(|_| self.len() >= LEAST_BYTES_KEPT);
        match kib.and_then(|kib| ROOM.try_acquire_many(kib).ok()) {
            Some(room) => self.room = Some(room),
            None => *self = Self::default(),
        }
    }

    fn len(&self) -> usize {
        self.complete_bytes + self.earlier.out.0.len() + self.latest.out.0.len()
    }

    fn write_user_turn(&mut self, inputs: &[Arc<Message>], target: &Target) {
        let out = Arc::make_mut(&mut self.latest.out);
        out.0.truncate(self.reply_bytes);
        let turn = UserTurn::new(inputs, self.answered.len(), &self.ids, &self.media, &self.preamble.found, target);
        self.moved_from_error = turn.moved_from_error.or(self.moved_from_error);
        let is_empty = turn.results.is_empty() && turn.prompts.is_empty();
        let ending = if is_empty { TurnEnding::default() } else { target.protocol.user_turn(out, &turn, target) };
        let with_turn = |digest: Sha256| digest.chain_update(&out.0[self.reply_bytes..]).chain_update(ending.plain);
        // A turn may only name the tools that it loads, and the model sees their schemas there.
        let found = || turn.results.iter().flat_map(|result| &result.found).map(crate::json::to_string);
        self.whole_digest =
            self.answered_digest.clone().map(with_turn).map(|it| found().fold(it, Sha256::chain_update));
        (self.latest.ending, self.unanswered) = (ending, Some(inputs.to_vec()));
    }

    fn write_reply(&mut self, reply: &AssistantMessage, target: &Target) {
        let is_bound = self.whole_digest.is_some() && is_own(reply, target) && has_signed_thinking(&reply.content);
        let is_stale = is_bound && reply.prefix_digest != self.digest();
        if is_stale {
            self.stale_thinking = Some(reply.timestamp);
        }
        let mut latest = std::mem::take(&mut self.latest);
        if latest.out.0.len() < LEAST_PIECE_BYTES {
            Arc::make_mut(&mut self.earlier.out).raw(self.earlier.ending.plain).0.extend_from_slice(&latest.out.0);
            self.earlier.ending = latest.ending;
        } else {
            // Escaping reserves several times the room that it uses.
            Arc::get_mut(&mut latest.out).into_iter().for_each(|out| out.0.shrink_to_fit());
            let piece = std::mem::replace(&mut self.earlier, latest);
            let ending = piece.ending.plain;
            self.complete_bytes += piece.out.0.len();
            self.complete.extend([Bytes::from_owner(piece), ending.into()]);
        }
        let out = Arc::make_mut(&mut self.latest.out);
        let turn = AssistantTurn::new(reply, is_stale, &mut self.ids, &self.preamble.renames, target);
        target.protocol.assistant_turn(out, &turn, target);
        self.answered_digest = self.whole_digest.take().map(|digest| digest.chain_update(&out.0));
        (self.reply_bytes, self.unanswered) = (out.0.len(), None);
    }
}

impl Preamble {
    fn same_as(&self, other: &Self) -> bool {
        let digest = |preamble: &Self| preamble.digest.clone().map(Sha256::finalize);
        self.renames == other.renames && self.found == other.found && digest(self) == digest(other)
    }
}

fn same(a: &[Arc<Message>], b: &[Arc<Message>]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| Arc::ptr_eq(a, b))
}
