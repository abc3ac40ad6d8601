//! A model's description: its protocol, limits and price.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::message::{Effort, ModelRef};

/// The limits of a model that nothing is known of.
const CAUTIOUS_CONTEXT_WINDOW: u64 = 128_000;
const CAUTIOUS_MAX_TOKENS: u64 = 8_192;

/// The protocol that a model is reached by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "kebab-case")]
pub enum Api {
    OpenaiCompletions,
    OpenaiResponses,
    AnthropicMessages,
    Host,
}

/// A kind of input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "lowercase")]
pub enum Modality {
    Text,
    Image,
}

/// Dollars per million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[ts(rename = "ModelPrice")]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cache_read: f64,
    pub cache_write: f64,
}

/// A model that a runtime can reach. Limits are in tokens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Model {
    pub provider: String,
    pub id: String,
    pub name: String,
    pub api: Api,
    pub context_window: u64,
    pub max_tokens: u64,
    pub input: Vec<Modality>,
    pub reasoning: bool,
    /// `null` where the price is unknown.
    pub cost: Option<Price>,
}

/// A model of a provider that you describe yourself. What you leave out gets a cautious value.
#[derive(Clone, Debug, Default, Deserialize, TS)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[ts(optional_fields)]
pub struct ModelConfig {
    pub id: String,
    pub name: Option<String>,
    pub context_window: Option<NonZeroU64>,
    pub max_tokens: Option<NonZeroU64>,
    pub input: Option<Vec<Modality>>,
    pub reasoning: Option<bool>,
    pub cost: Option<Price>,
}

impl Api {
    pub fn name(self) -> &'static str {
        match self {
            Self::OpenaiCompletions => "openai-completions",
            Self::OpenaiResponses => "openai-responses",
            Self::AnthropicMessages => "anthropic-messages",
            Self::Host => "host",
        }
    }
}

impl ModelConfig {
    pub fn resolve(self, provider: &str, api: Api) -> Model {
        let context_window = self.context_window.map_or(CAUTIOUS_CONTEXT_WINDOW, NonZeroU64::get);
        Model {
            provider: provider.into(),
            name: self.name.unwrap_or_else(|| self.id.clone()),
            id: self.id,
            api,
            context_window,
            max_tokens: self.max_tokens.map_or(CAUTIOUS_MAX_TOKENS.min(context_window.div_ceil(4)), NonZeroU64::get),
            input: self.input.unwrap_or_else(|| vec![Modality::Text, Modality::Image]),
            reasoning: self.reasoning.unwrap_or(false),
            cost: self.cost,
        }
    }
}

impl Model {
    pub fn reference(&self) -> ModelRef {
        ModelRef { provider: self.provider.clone(), id: self.id.clone() }
    }

    /// The efforts that it takes; none if it doesn't reason.
    pub fn efforts(&self) -> Vec<Effort> {
        if self.reasoning { vec![Effort::Default, Effort::Low, Effort::Medium, Effort::High] } else { Vec::new() }
    }
}
