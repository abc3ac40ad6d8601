//! Anthropic's Messages.

mod decode;
mod encode;

pub(super) use self::{decode::Decode, encode::Encode};
