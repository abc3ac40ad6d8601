//! What a provider's error means: whether to try again and when, or whether to compact.
//!
//! The status and the error's codes decide. Prose is read only for context overflow, which most providers give no
//! code, and for a delay.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp, fmt::rfc2822::DateTimeParser};
use reqwest::header::HeaderMap;
use serde_json::Value;

use super::{complete::RetryAdvice, refusal};
use crate::error::{Code, Error};

const QUOTA_CODES: [&str; 5] =
    ["insufficient_quota", "billing_error", "billing_hard_limit_reached", "billing_not_active", "insufficient_balance"];
const RATE_LIMIT_CODES: [&str; 4] =
    ["rate_limit_exceeded", "rate_limit_error", "resource_exhausted", "too_many_requests"];
const TEMPORARY_CODES: [&str; 9] = [
    "overloaded_error",
    "api_error",
    "timeout_error",
    "server_error",
    "internal_error",
    "internal_server_error",
    "server_is_overloaded",
    "service_unavailable",
    "unavailable",
];
const OVERFLOW_CODES: [&str; 4] =
    ["context_length_exceeded", "exceed_context_size_error", "request_too_large", "model_context_window_exceeded"];
const OVERLOAD_CODES: [&str; 2] = ["overloaded_error", "server_is_overloaded"];
const OVERFLOW_WORDS: [&str; 14] = [
    "context length",
    "context window",
    "context size",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "maximum prompt length",
    "input token count",
    "maximum allowed input length",
    "reduce the length of the messages",
    "exceeded model token limit",
    "range of input length",
    "tokens + `max_new_tokens`",
    // Anthropic takes only smaller images once there are over twenty, and compaction leaves fewer.
    "many-image",
];

/// A failed attempt. `Endpoint::to_error` turns it into an error, with secrets removed.
#[derive(Debug)]
pub struct Failure {
    pub code: Code,
    /// Completes "Provider x ...".
    pub summary: String,
    /// The provider's own message.
    pub detail: String,
    /// The whole body of the error response.
    pub body: String,
    pub status: Option<u16>,
    pub retryable: bool,
    pub advice: RetryAdvice,
    /// Whether the request is known not to have reached the provider.
    pub unsent: bool,
    /// Whether a stream gave, in place of a status, a reason for which a request is turned away before any work.
    pub turned_away: bool,
}

impl Failure {
    pub fn fatal(summary: impl Into<String>) -> Self {
        Self {
            code: Code::ProviderError,
            summary: summary.into(),
            detail: String::new(),
            body: String::new(),
            status: None,
            retryable: false,
            advice: RetryAdvice::BackOff,
            unsent: false,
            turned_away: false,
        }
    }

    pub fn temporary(summary: impl Into<String>) -> Self {
        Self { retryable: true, ..Self::fatal(summary) }
    }

    pub fn before_sending(summary: &str, error: Error) -> Self {
        Self {
            code: error.code,
            retryable: error.retryable,
            unsent: true,
            ..Self::fatal(format!("{summary}: {error}"))
        }
    }

    /// A reply that ended for a `reason` that is no success.
    pub fn stopped(reason: &str, retryable: bool) -> Self {
        Self { detail: reason.into(), retryable, ..Self::fatal(refusal::STOPPED) }
    }

    pub fn in_stream(data: &[u8]) -> Self {
        Self::reported(refusal::IN_STREAM.into(), None, data)
    }

    pub fn not_a_stream(body: &[u8]) -> Self {
        if serde_json::from_slice::<Value>(body)
            .is_ok_and(|json| !json["error"].is_null() || !json[0]["error"].is_null())
        {
            return Self::in_stream(body);
        }
        Self::reported("did not answer with an event stream. Check the base URL. It sent:".into(), None, body)
    }

    pub fn from_response(status: u16, headers: &HeaderMap, body: &[u8]) -> Self {
        let mut failure = Self::reported(format!("answered {status}:"), Some(status), body);
        // A provider's own errors are JSON. A firewall in front of it sends a page, whose words seldom say why.
        if status == 403 && failure.body.trim_start().starts_with('<') {
            failure.detail = format!("(A web page, as from a firewall.) {}", failure.detail);
        }
        let header = |name| Some(headers.get(name)?.to_str().ok()?.trim());
        let asked = header("retry-after-ms").and_then(|ms| seconds(ms.parse::<f64>().ok()? / 1000.0));
        if let Some(delay) = asked.or_else(|| retry_after(header("retry-after")?)) {
            failure.advice = RetryAdvice::After(delay);
        }
        failure.retryable &= header("x-should-retry") != Some("false");
        failure
    }

    fn reported(summary: String, status: Option<u16>, body: &[u8]) -> Self {
        let body = String::from_utf8_lossy(body).into_owned();
        let json: Value = serde_json::from_str(&body).unwrap_or_default();
        let outer = json.get(0).unwrap_or(&json);
        let nested = ["/error", "/response/error", "/choices/0/error"].map(|at| outer.pointer(at));
        let error = nested.into_iter().flatten().find(|error| !error.is_null()).unwrap_or(outer);
        let mut detail =
            words(error).or_else(|| words(outer)).unwrap_or_else(|| page_title(&body).unwrap_or(&body).into());

        let codes = ["code", "type", "status"].map(|name| error[name].as_str().unwrap_or_default().to_lowercase());
        let has_code = |known: &[&str]| codes.iter().any(|code| known.contains(&code.as_str()));
        let numeric_code = error["code"].as_u64().or_else(|| codes[0].parse().ok());
        let status = status.or(numeric_code.filter(|code| (400..600).contains(code)).map(|code| code as u16));
        // Gemini words a spent daily quota like a rate limit, and only the quota's id tells them apart.
        let quota = status == Some(402) || has_code(&QUOTA_CODES) || body.contains("PerDay");
        // OpenRouter holds credit for the requests under way, and frees it when they end.
        let is_held = status == Some(402) && ["in_flight", "in-flight"].iter().any(|word| body.contains(word));
        // Groq checks the model's calls itself. The next attempt may be valid.
        let is_bad_call = has_code(&["tool_use_failed", "output_parse_failed"]);
        // Where neither the status nor the words say that the key or the account is at fault, the code has to.
        if let Some(code) = codes.iter().find(|code| refusal::names_account(code))
            && matches!(status, None | Some(400 | 404))
            && !refusal::names_account(&detail)
        {
            detail = format!("{detail} ({code})");
        }
        let rate_limit = status == Some(429) || has_code(&RATE_LIMIT_CODES);
        let lowercase = detail.to_lowercase();
        let too_long =
            status == Some(413) || has_code(&OVERFLOW_CODES) || OVERFLOW_WORDS.iter().any(|w| lowercase.contains(w));
        // Groq's 413 has the code of a rate limit, but no wait would let so large a request through.
        let is_limited = quota || (rate_limit && !(status == Some(413) && lowercase.contains("requested")));
        let overflow = too_long && !is_limited && !is_bad_call && !matches!(status, Some(401 | 403));
        let temporary = match status {
            Some(500) => !refusal::names_image(&detail),
            Some(status) => matches!(status, 408 | 409 | 429 | 502..=504 | 506..),
            None => rate_limit || has_code(&TEMPORARY_CODES),
        };
        Self {
            code: if overflow { Code::ContextBudgetExceeded } else { Code::ProviderError },
            retryable: is_held || is_bad_call || (temporary && !quota && !overflow),
            turned_away: status.is_none() && (is_limited || overflow || has_code(&OVERLOAD_CODES)),
            advice: delay_in(error, &lowercase).map_or(RetryAdvice::BackOff, RetryAdvice::After),
            detail,
            body,
            status,
            ..Self::fatal(summary)
        }
    }
}

/// An error object's message. OpenRouter keeps that of the provider behind it apart.
fn words(error: &Value) -> Option<String> {
    let message = [error, &error["message"], &error["detail"]].into_iter().find_map(Value::as_str)?;
    Some(error["metadata"]["raw"].as_str().map_or_else(|| message.into(), |raw| format!("{message}: {raw}")))
}

fn page_title(page: &str) -> Option<&str> {
    Some(page.split_once("<title>")?.1.split_once("</title>")?.0)
}

fn seconds(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds).ok()
}

/// Seconds, or a date.
fn retry_after(value: &str) -> Option<Duration> {
    if let Ok(number) = value.parse() {
        return seconds(number);
    }
    let date = DateTimeParser::new().parse_timestamp(value).ok()?;
    Some(date.duration_since(Timestamp::now()).try_into().unwrap_or_default())
}

/// The delay in a field of `error`, or in its `message`, as in "try again in 1m2.5s" or "retry after 3 seconds".
fn delay_in(error: &Value, message: &str) -> Option<Duration> {
    let duration = |text: &str| text.trim_end_matches(['.', ',', ')']).parse::<SignedDuration>().ok()?.try_into().ok();
    let in_details = || error["details"].as_array()?.iter().find_map(|detail| duration(detail["retryDelay"].as_str()?));
    let in_prose = || {
        let leads = ["try again in ", "retry in ", "retry after "];
        let mut words = leads.iter().find_map(|lead| message.split_once(lead))?.1.split_whitespace();
        let first = words.next()?;
        duration(first).or_else(|| duration(&format!("{first} {}", words.next()?)))
    };
    error["retry_after"].as_f64().and_then(seconds).or_else(in_details).or_else(in_prose)
}
