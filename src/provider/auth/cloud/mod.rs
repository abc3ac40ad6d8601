//! AWS, Azure and Google Cloud: where their models are, and the credentials that their own SDKs would find.
//!
//! The reqsign library talks to each source of credentials. Its own chains pass over a source that fails, and could
//! then act as another identity, so the order is kept here: a source that is configured and fails is an error.

mod aws;
mod azure;
mod context;
mod google;

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use async_trait::async_trait;
use parking_lot::Mutex;
use reqsign_core::time::Timestamp;
use reqwest::{StatusCode, header::AUTHORIZATION};
use serde::Deserialize;
use url::Url;

use self::context::context;
use super::{BEARER, Credentials, Key, KeyHeader, RecentSecrets, add_key};
use crate::{
    env::Env,
    error::{Code, Error, Result},
    provider::{config::Setting, transport::HttpRequest},
};

/// Credentials are renewed this long before they expire, or halfway through a shorter life.
const RENEW_BEFORE: Duration = Duration::from_secs(300);
/// How long credentials without an expiry are kept. Another program may rewrite the file that they came from.
const KEEP_UNDATED: Duration = Duration::from_secs(300);
const MAX_IDLE_CACHES: usize = 16;
/// With the value `off`, only keys are used.
const SWITCH: &str = "LOOP_CLOUD_CREDENTIALS";

/// Sessions that each have a runtime of their own still share credentials, if their environments are equal.
static CACHES: Mutex<Vec<Arc<Cache>>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cloud {
    Aws,
    Azure,
    Google,
}

#[derive(PartialEq)]
enum Secret {
    Aws(aws::Keys),
    Token { token: String, quota_project: Option<String> },
}

/// Credentials, and when they expire.
type Found = (Secret, Option<Timestamp>);

struct Grant {
    secret: Secret,
    renew_at: SystemTime,
    expires_at: SystemTime,
}

struct Cache {
    cloud: Cloud,
    env: Env,
    /// Locked while credentials are fetched, so that requests share one fetch.
    grant: tokio::sync::Mutex<Option<Arc<Grant>>>,
    /// The last fetch that failed, and when it ended.
    failure: Mutex<Option<(Error, Instant)>>,
    recent: RecentSecrets,
}

/// One client's use of a cloud's credentials.
struct CloudCredentials {
    cache: Arc<Cache>,
    /// The AWS region that requests are signed for.
    region: String,
    sent: Mutex<Option<Arc<Grant>>>,
}

impl Cloud {
    /// The variables that hold secrets, apart from the catalog's key variables.
    fn secret_variables(self) -> &'static [&'static str] {
        match self {
            Self::Aws => &["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_CONTAINER_AUTHORIZATION_TOKEN"],
            Self::Azure => &["AZURE_CLIENT_SECRET", "IDENTITY_HEADER", "MSI_SECRET"],
            Self::Google => &[],
        }
    }

    /// The secrets that `env` holds or points to.
    pub fn secrets_in(self, env: &Env) -> Vec<String> {
        if self == Self::Google {
            return google::secrets_in_file(env);
        }
        self.secret_variables()
            .iter()
            .filter_map(|name| Setting::variable(env, name))
            .map(|secret| secret.value)
            .collect()
    }

    /// The variables that commands don't get. AWS's tools fail if they find a key's id without its secret.
    pub fn hidden_variables(self) -> impl Iterator<Item = &'static str> {
        self.secret_variables().iter().copied().chain((self == Self::Aws).then_some("AWS_ACCESS_KEY_ID"))
    }

    /// The base URL, completed from the environment. `given` is the user's, and `key` the one that will be sent.
    pub fn base_url(self, given: Option<&Url>, key: Option<&Key>, env: &Env) -> Result<Url> {
        match self {
            Self::Aws => aws::base_url(given, env),
            Self::Azure => azure::base_url(given, env),
            Self::Google => google::base_url(given, key.is_some_and(google::is_api_key), env),
        }
    }

    /// Azure and Google take an API key in one header, and an access token in another.
    pub fn key_header(self, key: &Key) -> KeyHeader {
        match self {
            Self::Azure if azure::is_api_key(key) => ("api-key", ""),
            Self::Google if google::is_api_key(key) => ("x-goog-api-key", ""),
            _ => BEARER,
        }
    }

    /// `None` if the environment turns cloud credentials off. It reads and fetches nothing but AWS's region.
    pub fn credentials(self, base_url: &Url, env: &Env) -> Result<Option<Box<dyn Credentials>>> {
        if variable(env, &[SWITCH]).is_some_and(|switch| switch.value.eq_ignore_ascii_case("off")) {
            return Ok(None);
        }
        let region = if self == Self::Aws { aws::signing_region(base_url, env)? } else { String::new() };
        Ok(Some(Box::new(CloudCredentials { cache: Cache::shared(self, env), region, sent: Mutex::default() })))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Aws => "AWS",
            Self::Azure => "Azure",
            Self::Google => "Google Cloud",
        }
    }

    async fn find(self, env: &Env) -> Result<Found> {
        let context = context(env);
        let (found, remedy) = match self {
            Self::Aws => (aws::find(&context).await, aws::REMEDY),
            Self::Azure => (azure::find(&context).await, azure::REMEDY),
            Self::Google => (google::find(&context, env).await, google::REMEDY),
        };
        let none =
            || Error::new(Code::MissingCredentials, format!("No {} credentials were found. {remedy}", self.name()));
        found.map_err(|error| self.failure(&error))?.ok_or_else(none)
    }

    fn failure(self, error: &reqsign_core::Error) -> Error {
        let details = error.context().iter().map(|detail| format!(" ({detail})")).collect::<String>();
        // The library wraps the errors of `context`. Other causes are left out, since a parser's may quote a secret.
        let causes = std::iter::successors(Some(error), |error| std::error::Error::source(*error)?.downcast_ref());
        let causes: Vec<_> = causes.map(ToString::to_string).collect();
        let message = format!("Could not get {} credentials: {}{details}.", self.name(), causes.join(": "));
        let message = message.replace(char::is_control, " ");
        Error { retryable: error.is_retryable(), ..Error::new(Code::MissingCredentials, message) }
    }
}

/// The secrets that were lately fetched with `env`.
pub fn recent_secrets(env: &Env) -> Vec<String> {
    CACHES.lock().iter().filter(|cache| cache.env.iter().eq(env.iter())).flat_map(|cache| cache.recent.list()).collect()
}

impl Cache {
    fn shared(cloud: Cloud, env: &Env) -> Arc<Self> {
        let mut all = CACHES.lock();
        if let Some(cache) = all.iter().find(|cache| cache.cloud == cloud && cache.env.iter().eq(env.iter())) {
            return cache.clone();
        }
        let idle: Vec<_> = (0..all.len()).filter(|&index| Arc::strong_count(&all[index]) == 1).collect();
        for &index in idle.iter().rev().skip(MAX_IDLE_CACHES) {
            all.remove(index);
        }
        let (grant, failure, recent) = Default::default();
        let cache = Arc::new(Self { cloud, env: env.clone(), grant, failure, recent });
        all.push(cache.clone());
        cache
    }

    /// The current credentials, or new ones if those are due or are the `refused` ones.
    async fn get(&self, refused: Option<&Arc<Grant>>) -> Result<Arc<Grant>> {
        let asked_at = Instant::now();
        let mut cached = self.grant.lock().await;
        cached.take_if(|grant| refused.is_some_and(|refused| Arc::ptr_eq(grant, refused)));
        if let Some(grant) = cached.as_ref().filter(|grant| SystemTime::now() < grant.renew_at) {
            return Ok(grant.clone());
        }
        match self.fetch(asked_at).await {
            Ok(found) => {
                let grant = Grant::new(found);
                self.recent.add(grant.secrets());
                Ok(cached.insert(Arc::new(grant)).clone())
            }
            // A failed renewal doesn't end credentials that are still valid.
            Err(error) => cached.clone().filter(|grant| SystemTime::now() < grant.expires_at).ok_or(error),
        }
    }

    /// Those who waited for a fetch share its failure. If each tried in turn, the last would sit out all the timeouts.
    async fn fetch(&self, asked_at: Instant) -> Result<Found> {
        if let Some((error, _)) = self.failure.lock().clone().filter(|(_, ended_at)| *ended_at > asked_at) {
            return Err(error);
        }
        let found = Box::pin(self.cloud.find(&self.env)).await;
        found.inspect_err(|error| *self.failure.lock() = Some((error.clone(), Instant::now())))
    }
}

impl Grant {
    fn new((secret, expiry): Found) -> Self {
        let now = SystemTime::now();
        let Some(expires_at) = expiry.map(Timestamp::as_system_time) else {
            return Self { secret, renew_at: now + KEEP_UNDATED, expires_at: now };
        };
        let life = expires_at.duration_since(now).unwrap_or_default();
        Self { secret, renew_at: expires_at - RENEW_BEFORE.min(life / 2), expires_at }
    }

    fn secrets(&self) -> Vec<&str> {
        match &self.secret {
            Secret::Aws(keys) => keys.token.as_deref().into_iter().chain([&*keys.secret]).collect(),
            Secret::Token { token, .. } => vec![token],
        }
    }
}

#[async_trait]
impl Credentials for CloudCredentials {
    /// Does nothing if the user's own headers authorize the request.
    async fn authorize(&self, request: &mut HttpRequest) -> Result<()> {
        if [AUTHORIZATION.as_str(), "api-key", "x-goog-api-key"].iter().any(|name| request.headers.contains_key(*name))
        {
            return Ok(());
        }
        let grant = self.cache.get(None).await?;
        *self.sent.lock() = Some(grant.clone());
        match &grant.secret {
            Secret::Aws(keys) => {
                aws::sign(request, keys, &self.region).await.map_err(|error| Cloud::Aws.failure(&error))
            }
            Secret::Token { token, quota_project } => {
                if let Some(project) = quota_project {
                    add_key(&mut request.headers, ("x-goog-user-project", ""), project)?;
                }
                add_key(&mut request.headers, BEARER, token)
            }
        }
    }

    /// AWS answers 403 to credentials that have expired, and so that status counts there too.
    async fn refresh(&self, status: StatusCode) -> bool {
        let sent = self.sent.lock().clone();
        let Some(sent) = sent.filter(|_| status == StatusCode::UNAUTHORIZED || self.cache.cloud == Cloud::Aws) else {
            return false;
        };
        self.cache.get(Some(&sent)).await.is_ok_and(|fresh| fresh.secret != sent.secret)
    }

    fn secrets(&self) -> Vec<String> {
        [self.cache.cloud.secrets_in(&self.cache.env), self.cache.recent.list()].concat()
    }

    fn describe(&self) -> String {
        format!("your {} credentials", self.cache.cloud.name())
    }
}

/// The first of these variables that is set.
fn variable(env: &Env, names: &[&str]) -> Option<Setting> {
    names.iter().find_map(|name| Setting::variable(env, name))
}

/// A region's or a resource's name, which goes into a host name.
fn label(setting: &Setting) -> Result<String> {
    if setting.value.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-') {
        return Ok(setting.value.to_ascii_lowercase());
    }
    Err(Error::new(Code::InvalidSettings, format!("{} may hold only letters, digits and hyphens.", setting.source)))
}

fn url(text: String) -> Result<Url> {
    Setting { value: text, source: "The cloud's base URL".into() }.url()
}

fn missing(message: &str) -> Error {
    Error::new(Code::MissingCredentials, message)
}
