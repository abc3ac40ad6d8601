//! OpenAI's Responses, with nothing stored on the server.

mod decode;
mod encode;

pub(super) use self::{decode::Decode, encode::Encode};
