//! What can be done about a request that failed for good: send less, lower its cap, or ask another model.
//!
//! This reads the finished error, so that it holds for the host's own providers too.

use crate::error::{Code, Error};

/// The summaries of failures that come within a stream, and so have no status.
pub(super) const STOPPED: &str = "stopped its reply:";
pub(super) const IN_STREAM: &str = "reported an error:";

/// Some providers answer 400 when the money has run out, or the key or the model is wrong.
const QUOTA_WORDS: [&str; 11] = [
    "credit balance",
    "more credits",
    "insufficient balance",
    "insufficient quota",
    "current quota",
    "usage limit",
    "spend limit",
    "spending limit",
    "billing hard limit",
    "billing error",
    "billing not active",
];
const ACCESS_WORDS: [&str; 10] = [
    "api key",
    "authentication",
    "unauthenticated",
    "permission error",
    "organization has been",
    "organization must be",
    "account is",
    "account has been",
    "location is not supported",
    "model not found",
];
/// A 403 is about the key, unless it comes from a moderator or a firewall.
const FILTER_WORDS: [&str; 9] = [
    "moderation",
    "flagged",
    "filter",
    "guardrail",
    "safety",
    "content policy",
    "usage guidelines",
    "firewall",
    "cloudflare",
];
/// llama.cpp and Ollama answer 500 to an image that they can't take.
const IMAGE_WORDS: [&str; 3] = ["image input", "image url", "image: unknown format"];
/// Where a validation error starts to quote the request, whose words say nothing about the cause.
const QUOTE_STARTS: [&str; 3] = ["\"input\":", "'input':", "input_value="];
/// A reply with less room than this is of little use, so it is the input that has to shrink.
const LEAST_CAP: u64 = 256;
/// Kept free of a limit that input and output share, since a provider's count varies a little.
const SPARE_TOKENS: u64 = 64;

fn mentions(text: &str, phrases: &[&str]) -> bool {
    let text = text.to_lowercase().replace(['_', '-'], " ");
    phrases.iter().any(|phrase| text.contains(phrase))
}

pub(super) fn names_account(text: &str) -> bool {
    let own_words = &text[..QUOTE_STARTS.iter().filter_map(|start| text.find(start)).min().unwrap_or(text.len())];
    mentions(own_words, &QUOTA_WORDS) || mentions(own_words, &ACCESS_WORDS)
}

pub(super) fn names_image(text: &str) -> bool {
    mentions(text, &IMAGE_WORDS)
}

/// Whether the provider may accept the request with some of its content left out.
pub fn may_be_due_to_content(error: &Error) -> bool {
    let words = error.cause.as_ref().filter(|_| error.thrown.is_none()).unwrap_or(&error.message);
    match error.status {
        Some(413) => true,
        _ if error.code != Code::ProviderError || error.retryable || names_account(words) => false,
        Some(403) => mentions(words, &FILTER_WORDS),
        Some(500) => names_image(words),
        Some(401 | 402 | 405 | 407..=409 | 429) => false,
        Some(status) => (400..500).contains(&status),
        None => error.message.contains(STOPPED) || error.message.contains(IN_STREAM),
    }
}

/// Whether the model is down, overloaded or out of quota, so that another may serve the same request.
pub fn is_unavailable(error: &Error) -> bool {
    error.code == Code::ProviderError
        && (error.retryable
            || matches!(error.status, Some(402 | 429 | 500..))
            || mentions(&error.message, &QUOTA_WORDS))
}

/// The cap on output that the provider says it would take, where it refused one of `sent` tokens.
pub(super) fn lower_cap(error: &Error, sent: u64) -> Option<u64> {
    let text = error.message.to_lowercase();
    let after = |lead: &str| {
        let rest = text.split_once(lead)?.1.trim_start_matches([' ', '`']);
        rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u64>().ok()
    };
    let less_excess = |limit: u64, asked: u64| sent.checked_sub(asked.checked_sub(limit)?.saturating_add(SPARE_TOKENS));
    let cap = if let Some(affordable) = after("can only afford") {
        affordable - affordable / 10
    } else if text.contains("request too large") {
        less_excess(after(": limit")?, after(", requested")?)?
    } else if [" in the completion", " in the output"].iter().any(|end| text.contains(&format!("{sent}{end}"))) {
        less_excess(after("context length is")?, after("requested about").or_else(|| after("you requested"))?)?
    } else if let Some(input) = after("exceed context limit:") {
        less_excess(after(" >")?, input.saturating_add(sent))?
    } else if let Some(window) = ["context length is", "context length of", "`max_new_tokens` must be <="]
        .into_iter()
        .find_map(after)
        .filter(|_| text.split(|c: char| !c.is_ascii_digit()).any(|number| number.parse() == Ok(sent)))
    {
        // vLLM gives only a lower bound for the input, so the cap is halved. Below a quarter of the window, it is
        // better to compact.
        Some(sent.min(window) / 2).filter(|cap| *cap >= window / 4)?
    } else if let Some(limit) = after("maximum tokens you requested exceeds the model limit of") {
        limit
    } else if text.contains("maxoutputtokens value") {
        after("(inclusive) to")?.checked_sub(1)?
    } else if mentions(&text, &["max tokens", "max completion tokens", "max output tokens"]) {
        [&format!("{sent} >"), "at most", "less than or equal to", "[1,"].into_iter().find_map(after)?
    } else {
        return None;
    };
    (LEAST_CAP..sent).contains(&cap).then_some(cap)
}
