//! A key or headers that the host application gives as a function, which is called for each request.
//!
//! Options reach Rust as JSON, so a function stands in them as `{ "$function": id }`. The id is random, which keeps a
//! configuration file from naming a function.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned},
};
use serde_json::Value;
use uuid::Uuid;

use super::{RecentSecrets, header_map, header_secret};
use crate::error::{Code, Error, Result};

const TIMEOUT: Duration = Duration::from_secs(20);

static REGISTERED: Mutex<BTreeMap<String, Function>> = Mutex::new(BTreeMap::new());

/// An option's value, or a function that returns it.
#[derive(Clone)]
pub enum Given<T> {
    Value(T),
    Function(Function),
}

#[derive(Clone)]
pub struct Function {
    call: Arc<dyn Fn(Value) -> BoxFuture<'static, Result<Value>> + Send + Sync>,
    /// What it has returned lately.
    pub recent: RecentSecrets,
}

/// Options can name a function by this id until it is dropped.
pub struct Registration(pub String);

impl Registration {
    pub fn new(call: impl Fn(Value) -> BoxFuture<'static, Result<Value>> + Send + Sync + 'static) -> Self {
        let id = Uuid::new_v4().to_string();
        REGISTERED.lock().insert(id.clone(), Function { call: Arc::new(call), recent: RecentSecrets::default() });
        Self(id)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        REGISTERED.lock().remove(&self.0);
    }
}

impl<T> Given<T> {
    /// An optional `Given` as its two cases.
    pub fn split(given: Option<Self>) -> (Option<T>, Option<Function>) {
        match given {
            Some(Self::Value(value)) => (Some(value), None),
            Some(Self::Function(function)) => (None, Some(function)),
            None => (None, None),
        }
    }

    pub fn value_mut(&mut self) -> Option<&mut T> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Given<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        match value["$function"].as_str().and_then(|id| REGISTERED.lock().get(id).cloned()) {
            Some(function) => Ok(Self::Function(function)),
            None => T::deserialize(value).map(Self::Value).map_err(de::Error::custom),
        }
    }
}

impl<'de> Deserialize<'de> for Function {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (_, function) = Given::<Value>::split(Some(Given::deserialize(deserializer)?));
        function.ok_or_else(|| de::Error::custom("expected a function"))
    }
}

impl Function {
    /// Calls an `apiKey` function.
    pub async fn key(&self) -> Result<String> {
        let value = self.call("apiKey").await?;
        let key = value.as_str().map(str::trim).filter(|key| !key.is_empty());
        let key = key.ok_or_else(|| failed("apiKey", "must return a string that is not empty."))?;
        if key.contains(|c: char| c.is_control() || !c.is_ascii()) {
            return Err(failed("apiKey", "returned a key with a line break or a character that is not ASCII."));
        }
        self.recent.add([key]);
        Ok(key.into())
    }

    /// Calls a `headers` function.
    pub async fn headers(&self) -> Result<HeaderMap> {
        // The parser's own message would quote the value.
        let headers = serde_json::from_value(self.call("headers").await?)
            .map_err(|_| failed("headers", "must return an object whose values are strings."))?;
        let headers = header_map(&headers).map_err(|error| failed("headers", &format!("returned invalid {error}")))?;
        self.recent.add(headers.values().filter_map(header_secret));
        Ok(headers)
    }

    pub async fn call(&self, option: &str) -> Result<Value> {
        self.call_with(option, Value::Null, TIMEOUT).await
    }

    /// Calls the function that was given as `option`. An `argument` of null is none.
    pub async fn call_with(&self, option: &str, argument: Value, limit: Duration) -> Result<Value> {
        match tokio::time::timeout(limit, (self.call)(argument)).await {
            Ok(outcome) => outcome.map_err(|error| failed(option, &format!("failed: {error}"))),
            Err(_) => Err(failed(option, &format!("did not return within {} s.", limit.as_secs()))),
        }
    }
}

fn failed(option: &str, problem: &str) -> Error {
    Error::new(Code::MissingCredentials, format!("The {option} function {problem}"))
}
