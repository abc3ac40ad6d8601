//! What the sandbox enforces on this machine.

use napi_derive::napi;

use super::{encode, parse};

#[napi(catch_unwind)]
pub fn sandbox_status(env: String) -> napi::Result<String> {
    Ok(encode(&crate::sandbox::status(&parse("environment", &env)?)))
}
