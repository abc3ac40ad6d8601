//! Which providers there are, and with what endpoint and key each is reached.

use std::sync::Arc;

use serde::Deserialize;
use ts_rs::TS;

use super::{Api, Client, Model, ModelConfig};
use crate::{
    env::Env,
    error::{Code, Error, Result},
    message::ModelRef,
};

pub const DEFAULT_PROVIDER: &str = "openai";
pub const DEFAULT_MODEL: &str = "gpt-5.5";

/// Opens clients for a provider that the host wrote.
pub type Connector = Arc<dyn Fn(&Model) -> Box<dyn Client> + Send + Sync>;

/// Each option overrides its `LOOP_*` variable.
#[derive(Clone, Default, Deserialize, TS)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[ts(optional_fields)]
pub struct RuntimeOptions {
    pub provider: Option<String>,
    pub model_id: Option<String>,
    pub base_url: Option<String>,
    pub api_key: Option<String>,
    /// Stands in for `process.env`.
    #[ts(as = "Option<_>", optional)]
    pub env: Env,
}

pub struct ModelRuntime {
    models: Vec<Model>,
    connector: Option<Connector>,
}

impl ModelRuntime {
    /// The catalog's providers. `settings` is the model that settings.json names. May read a provider file.
    pub fn new(_options: RuntimeOptions, _settings: Option<&ModelRef>) -> Result<Self> {
        Ok(Self { models: Vec::new(), connector: None })
    }

    pub fn host(id: &str, models: Vec<ModelConfig>, connector: Connector) -> Result<Self> {
        let models = models.into_iter().map(|model| model.resolve(id, Api::Host)).collect();
        Ok(Self { models, connector: Some(connector) })
    }

    pub fn models(&self) -> Vec<Model> {
        self.models.clone()
    }

    /// Fails with `ModelUnavailable`.
    pub fn model(&self, name: &ModelRef) -> Result<Model> {
        let found = self.models.iter().find(|model| model.reference() == *name).cloned();
        found.ok_or_else(|| Error::new(Code::ModelUnavailable, format!("No model {}/{}.", name.provider, name.id)))
    }

    /// The model of a session that names none.
    pub fn default_model(&self, _settings: Option<&ModelRef>) -> Result<ModelRef> {
        self.models.first().map(Model::reference).ok_or_else(|| Error::new(Code::ModelUnavailable, "No model."))
    }

    /// The variables that hold the keys that this runtime would use for `provider`.
    pub fn key_variables(&self, _provider: &str) -> Vec<String> {
        vec!["LOOP_AI_API_KEY".into()]
    }

    /// Cheap, and uses no network. Fails with `MissingCredentials` or `ModelUnavailable`.
    pub fn connect(&self, model: &Model) -> Result<Box<dyn Client>> {
        self.connector.as_ref().map(|open| open(model)).ok_or_else(|| Error::new(Code::ModelUnavailable, "No model."))
    }
}
