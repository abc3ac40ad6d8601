//! OAuth for a server over HTTP. The `rmcp` library speaks the protocol, and the host supplies storage and a browser.
//!
//! Nothing happens until the server refuses a request. Then Loop tries the cheapest remedy that it has not tried for
//! that request: a token that another process has stored, a refresh, and last a sign-in.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use reqwest::{Method, redirect::Policy};
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationMetadata, AuthorizationRequest, AuthorizationSession,
    CredentialStore, InMemoryCredentialStore, OAuthClientConfig, OAuthHttpClient, OAuthHttpClientFuture,
    OAuthHttpRequest, StoredCredentials, WWWAuthenticateParams,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_util::task::TaskTracker;
use ts_rs::TS;
use url::{Url, form_urlencoded};

use super::{failure::sentence, pause::Pause};
use crate::{
    env::Env,
    error::{Code, Error, Result},
    json,
    provider::{
        auth::{Function, RecentSecrets},
        http,
    },
    task::bug,
};

const SIGN_IN_TIMEOUT: Duration = Duration::from_secs(600);
/// To mask a shorter one would garble the text around it.
const MIN_SECRET_BYTES: usize = 10;
const STEP_TIMEOUT: Duration = Duration::from_secs(30);

/// OAuth for one server. With `authorize`, a user signs in. Without it, the client signs in as itself.
#[derive(Clone, Deserialize, TS)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "an object, as { redirectUrl, authorize }")]
#[ts(rename = "McpAuth", optional_fields)]
pub struct AuthConfig {
    /// Shows the user the sign-in page at `url`, and gives the whole URL that the browser is then redirected to.
    #[ts(type = "(url: string) => string | URL | Promise<string | URL>", optional)]
    authorize: Option<Function>,
    /// Where the browser is redirected to. It goes with `authorize`.
    redirect_url: Option<String>,
    /// Gives the text that `save` last got, if any. Default: the sign-in lasts as long as the connection's manager.
    #[ts(type = "() => string | null | undefined | Promise<string | null | undefined>", optional)]
    load: Option<Function>,
    /// Keeps the tokens and the client's registration. The text is a secret.
    #[ts(type = "(text: string) => void | Promise<void>", optional)]
    save: Option<Function>,
    /// The id of a client that is registered already. Default: Loop registers one.
    pub client_id: Option<String>,
    /// The secret of `clientId`.
    pub client_secret: Option<String>,
    /// The URL of the client's metadata document, which is its id wherever such ids are supported.
    client_metadata_url: Option<String>,
    /// The name under which Loop registers a client. Default: `Loop`.
    client_name: Option<String>,
    /// The only authorization server to use. Default: the one that the MCP server names.
    issuer: Option<String>,
    /// Default: those that the server asks for.
    scopes: Option<Vec<String>>,
    /// Gives more fields for the token request of a client that signs in as itself, such as a signed
    /// `client_assertion` or another `grant_type`.
    #[ts(
        type = "(server: { issuer: string; tokenEndpoint: string; resource: string }) => Record<string, string> | Promise<Record<string, string>>",
        optional
    )]
    token_params: Option<Function>,
}

pub struct OAuth {
    config: AuthConfig,
    url: Url,
    http: Arc<Http>,
    /// Held while the user signs in.
    pub pause: Pause,
    /// The tokens and secrets to mask.
    secrets: RecentSecrets,
    /// `None` until the host's storage has been read.
    saved: Mutex<Option<Saved>>,
    /// Whether the host failed to store `saved`, so that its storage has older tokens.
    is_unstored: AtomicBool,
    /// Why a user's sign-in failed. The browser is not opened again until the host retries the server.
    failure: Mutex<Option<Error>>,
    /// Whether the last sign-in failed. The authorization server may have forgotten the client, which only its page says.
    doubts_client: AtomicBool,
    renewing: Arc<tokio::sync::Mutex<()>>,
    refreshes: TaskTracker,
}

/// What the host stores.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Saved {
    /// The MCP server. Tokens that were stored for another are never sent.
    url: String,
    credentials: Option<StoredCredentials>,
    /// The secret of a client that Loop registered.
    client_secret: Option<String>,
    redirect_url: Option<String>,
}

/// A server's refusal of a request.
pub struct Refusal {
    /// The token that the request had.
    pub token: Option<String>,
    /// The `WWW-Authenticate` header.
    pub challenge: Option<String>,
    pub is_forbidden: bool,
    /// False for a request that nobody waits for, and so must not open a browser.
    pub may_sign_in: bool,
}

/// What has been done for one request.
#[derive(Default)]
pub struct Tried {
    reloads: usize,
    refresh: bool,
    sign_in: bool,
    more_scopes: bool,
}

impl AuthConfig {
    pub fn check(&self, url: &Url) -> Result<(), String> {
        let is_machine = self.client_id.is_some() && (self.client_secret.is_some() || self.token_params.is_some());
        let problem = match &self.redirect_url {
            _ if !is_private(url) => "it needs an https url, so that tokens are not sent in the clear",
            _ if self.load.is_some() != self.save.is_some() => "give both load and save, or neither",
            _ if self.client_secret.is_some() && self.client_id.is_none() => "clientSecret needs clientId",
            Some(redirect) if Url::parse(redirect).is_err() => "redirectUrl is not a URL",
            redirect if redirect.is_some() != self.authorize.is_some() => "give both authorize and redirectUrl",
            None if !is_machine => "give authorize and redirectUrl, or clientId and clientSecret",
            Some(_) if self.token_params.is_some() => "tokenParams doesn't go with authorize",
            _ => return Ok(()),
        };
        Err(format!("auth: {problem}."))
    }
}

impl Saved {
    fn token(&self, name: &str) -> Option<String> {
        json!(self.credentials.as_ref()?.token_response)[name].as_str().map(String::from)
    }
}

impl OAuth {
    pub fn new(config: AuthConfig, url: Url, env: Env) -> Self {
        let (http, secrets) = (Arc::new(Http { env, is_local: http::is_loopback(&url) }), RecentSecrets::default());
        let (saved, is_unstored, failure, doubts_client, renewing, refreshes, pause) = Default::default();
        Self { config, url, http, pause, secrets, saved, is_unstored, failure, doubts_client, renewing, refreshes }
    }

    /// Waits for a refresh that is under way, so that its token is stored before the process exits.
    pub async fn close(&self) {
        self.refreshes.close();
        self.refreshes.wait().await;
    }

    /// The access token, if there is one.
    pub async fn token(&self) -> Result<Option<String>> {
        let known = self.saved.lock().as_ref().map(|saved| saved.token("access_token"));
        match known {
            Some(token) => Ok(token),
            None => Ok(self.load().await?.token("access_token")),
        }
    }

    /// `text` without the tokens and secrets. Unlike a key, a token is a secret even when it is short.
    pub fn mask(&self, mut text: String) -> String {
        let mut found = self.secrets.list();
        found.retain(|secret| secret.len() >= MIN_SECRET_BYTES && text.contains(secret));
        found.sort_by_key(|secret| usize::MAX - secret.len());
        found.iter().for_each(|secret| text = text.replace(secret, "[hidden token]"));
        text
    }

    /// Lets the user be asked to sign in again.
    pub fn forget_failure(&self) {
        self.failure.lock().take();
    }

    /// Gets another token. Returns whether the request is worth sending again.
    pub async fn renew(self: &Arc<Self>, refusal: Refusal, tried: &mut Tried) -> Result<bool> {
        let challenge = refusal.challenge.as_deref().map(|header| WWWAuthenticateParams::parse(header, &self.url));
        if refusal.is_forbidden && !challenge.as_ref().is_some_and(WWWAuthenticateParams::is_insufficient_scope) {
            return Ok(false);
        }
        let alone = Arc::new(self.renewing.clone().lock_owned().await);
        let saved = self.load().await?;
        if saved.token("access_token").is_some_and(|token| Some(token) != refusal.token) && tried.reloads < 2 {
            tried.reloads += 1;
            return Ok(true);
        }
        let granted = saved.credentials.as_ref().map(|it| it.granted_scopes.clone()).unwrap_or_default();
        let needed = challenge.and_then(|challenge| challenge.scope).unwrap_or_default();
        let missing = needed.split_whitespace().map(String::from).filter(|scope| !granted.contains(scope));
        let missing: Vec<_> = missing.collect();
        if refusal.is_forbidden && (missing.is_empty() || std::mem::replace(&mut tried.more_scopes, true)) {
            return Ok(false);
        }
        if !refusal.is_forbidden && tried.sign_in {
            return Err(self.give_up(failed("It refused the token that its sign-in gave.")));
        }
        let (mut manager, metadata, store) = self.discover(refusal.challenge.as_deref()).await?;
        // What one authorization server gave is never shown to another.
        let issuer = metadata.issuer.as_ref().unwrap_or(&metadata.token_endpoint);
        let is_same_issuer = saved.credentials.as_ref().is_some_and(|it| it.issuer.as_ref() == Some(issuer));
        let mut saved = if is_same_issuer { saved } else { Saved::default() };
        if !refusal.is_forbidden && !std::mem::replace(&mut tried.refresh, true) {
            // A refresh may use up the old token, so the new one is kept even if the request is dropped meanwhile.
            let (this, store, old, alone) = (self.clone(), store.clone(), saved.clone(), alone.clone());
            let refresh = self.refreshes.spawn(async move {
                let outcome = match this.refresh(&mut manager, &store, &old).await {
                    Ok(()) => Ok(this.save(store.load().await.ok().flatten(), old.client_secret).await),
                    Err(error) => Err(error),
                };
                drop(alone);
                (manager, outcome)
            });
            let outcome;
            (manager, outcome) = refresh.await.map_err(|_| bug("the refresh of a token was cut short"))?;
            match outcome {
                Ok(stored) => return stored,
                Err(AuthError::AuthorizationRequired | AuthError::TokenRefreshRejected(_)) => {}
                Err(error) if error.to_string().contains("_client") => saved = Saved::default(),
                Err(error) => return Err(self.describe(&error)),
            }
        }
        let scopes = match (&self.config.scopes, refusal.is_forbidden) {
            (_, true) => [granted, missing].concat(),
            (Some(scopes), false) => scopes.clone(),
            (None, false) => manager.select_initial_scopes(&[]).await,
        };
        tried.sign_in = true;
        match &self.config.authorize {
            None => self.save(Some(self.sign_in_as_client(&metadata, scopes).await?), None).await,
            Some(_) if !refusal.may_sign_in => Ok(false),
            Some(authorize) => {
                let client_secret = self.sign_in(manager, authorize, scopes, saved).await?;
                self.save(store.load().await.ok().flatten(), client_secret).await
            }
        }
    }

    async fn discover(
        &self,
        challenge: Option<&str>,
    ) -> Result<(AuthorizationManager, AuthorizationMetadata, InMemoryCredentialStore)> {
        let discover = async {
            let mut manager =
                AuthorizationManager::new_with_oauth_http_client(self.url.clone(), self.http.clone()).await?;
            self.config.issuer.iter().try_for_each(|issuer| manager.set_expected_issuer(issuer))?;
            let metadata = match manager.resolve_metadata_from_challenge(challenge).await {
                Ok(resolved) => resolved.metadata,
                Err(error) => self.own_metadata(&error).await.ok_or(error)?,
            };
            let store = InMemoryCredentialStore::new();
            manager.set_metadata(metadata.clone());
            manager.set_credential_store(store.clone());
            Ok((manager, metadata, store))
        };
        discover.await.map_err(|error| self.describe(&error))
    }

    /// A server of the 2025-03-26 revision is its own authorization server, and may name any path of its own as the
    /// issuer. The library refuses that, though the metadata speaks only for the origin that serves it.
    async fn own_metadata(&self, error: &AuthError) -> Option<AuthorizationMetadata> {
        let AuthError::AuthorizationServerMismatch { expected_issuer, .. } = error else { return None };
        let is_own = |url: &String| Url::parse(url).is_ok_and(|url| url.origin() == self.url.origin());
        let place = self.url.join("/.well-known/oauth-authorization-server").ok();
        let place = place.filter(|_| is_own(expected_issuer) && self.config.issuer.is_none())?;
        let response = Http::send(self.http.request(Method::GET, place.as_str()).await.ok()?).await.ok()?;
        let metadata: AuthorizationMetadata = serde_json::from_slice(response.body()).ok()?;
        (metadata.issuer.as_ref().is_some_and(is_own) && is_own(&metadata.token_endpoint)).then_some(metadata)
    }

    async fn refresh(
        &self,
        manager: &mut AuthorizationManager,
        store: &InMemoryCredentialStore,
        saved: &Saved,
    ) -> Result<(), AuthError> {
        let credentials = saved.credentials.clone().ok_or(AuthError::AuthorizationRequired)?;
        let id = self.config.client_id.as_ref().unwrap_or(&credentials.client_id);
        let mut client = OAuthClientConfig::new(id, self.url.as_str());
        client.client_secret = self.config.client_secret.clone().or_else(|| saved.client_secret.clone());
        manager.configure_client(client)?;
        store.save(credentials).await?;
        manager.refresh_token().await.map(drop)
    }

    /// Has the user sign in, which leaves the tokens in the manager's store. Gives the secret of a registered client.
    async fn sign_in(
        &self,
        mut manager: AuthorizationManager,
        authorize: &Function,
        scopes: Vec<String>,
        saved: Saved,
    ) -> Result<Option<String>> {
        self.failure.lock().clone().map_or(Ok(()), Err)?;
        let AuthConfig { client_id, client_secret, client_metadata_url, client_name, redirect_url, .. } = &self.config;
        let (redirect, name) = (redirect_url.as_deref().unwrap_or_default(), client_name.as_deref().unwrap_or("Loop"));
        let mut request = AuthorizationRequest::new(redirect).with_initial_scope_selection().with_client_name(name);
        request.client_metadata_url = client_metadata_url.clone();
        let is_doubted = self.doubts_client.swap(false, Ordering::Relaxed);
        let earlier = saved.credentials.filter(|_| saved.redirect_url == *redirect_url && !is_doubted);
        (request.client_id, request.client_secret) = match (client_id, earlier) {
            (Some(id), _) => (Some(id.clone()), client_secret.clone()),
            (None, Some(earlier)) => (Some(earlier.client_id), saved.client_secret),
            (None, None) if client_metadata_url.is_some() => (None, None),
            // The library would register the client too, but keep its secret, which a later refresh needs.
            (None, None) => {
                let scopes: Vec<_> = scopes.iter().map(String::as_str).collect();
                let client = manager.register_client(name, redirect, &scopes).await.map_err(|it| self.describe(&it))?;
                (Some(client.client_id), client.client_secret)
            }
        };
        let registered_secret = request.client_secret.clone().filter(|_| client_id.is_none());
        self.secrets.add(request.client_secret.as_deref());
        let session = AuthorizationSession::new(manager, request.with_scopes(scopes)).await;
        let session = session.map_err(|(_, error)| self.describe(&error))?;
        if !Url::parse(&session.auth_url).is_ok_and(|page| self.http.may_reach(&page)) {
            return Err(failed("Its sign-in page is not at an https URL."));
        }
        let signed_in = async {
            let hold = self.pause.hold();
            let redirected = authorize.call_with("auth.authorize", json!(session.auth_url), SIGN_IN_TIMEOUT).await?;
            drop(hold);
            let redirected = redirected.as_str().and_then(|url| Url::parse(redirect).ok()?.join(url).ok());
            let redirected = redirected.ok_or_else(|| failed("auth.authorize must give the URL of the redirect."))?;
            if let Some((_, reason)) = redirected.query_pairs().find(|(name, _)| name == "error") {
                return Err(failed(&sentence("The sign-in was refused", &reason)));
            }
            session.handle_callback_url(redirected.as_str()).await.map_err(|error| self.describe(&error))
        };
        signed_in.await.map(|_| registered_secret).map_err(|error| self.give_up(error))
    }

    /// The client credentials grant. The library's own takes no signed assertion without a second TLS library.
    async fn sign_in_as_client(
        &self,
        server: &AuthorizationMetadata,
        scopes: Vec<String>,
    ) -> Result<StoredCredentials> {
        let AuthConfig { client_id, client_secret, token_params, .. } = &self.config;
        let (id, endpoint) = (client_id.clone().unwrap_or_default(), &server.token_endpoint);
        let issuer = server.issuer.as_ref().unwrap_or(endpoint);
        let mut form = json!({ "grant_type": "client_credentials", "resource": self.url.as_str(), "client_id": id });
        if !scopes.is_empty() {
            form["scope"] = scopes.join(" ").into();
        }
        if let Some(function) = token_params {
            let about = json!({ "issuer": issuer, "tokenEndpoint": endpoint, "resource": self.url.as_str() });
            let more = function.call_with("auth.tokenParams", about, STEP_TIMEOUT).await?;
            let more = more.as_object().filter(|more| more.values().all(|value| value.is_string() || value.is_null()));
            let more = more.ok_or_else(|| failed("auth.tokenParams must give an object whose values are strings."))?;
            more.iter().for_each(|(name, value)| form[name] = value.clone());
        }
        let mut request = self.http.request(Method::POST, endpoint).await?;
        let methods = server.additional_fields.get("token_endpoint_auth_methods_supported").and_then(Value::as_array);
        let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        match client_secret {
            Some(secret) if methods.is_none_or(|all| all.iter().any(|method| method == "client_secret_basic")) => {
                request = request.basic_auth(encode(&id), Some(encode(secret)));
            }
            Some(secret) => form["client_secret"] = secret.as_str().into(),
            None => {}
        }
        let fields = form.as_object().into_iter().flatten().filter_map(|(name, value)| Some((name, value.as_str()?)));
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let request = request.header("content-type", "application/x-www-form-urlencoded").body(body);
        let response = Http::send(request.header("accept", "application/json")).await?;
        let tokens = serde_json::from_slice(response.body()).map_err(|_| {
            let said: Value = serde_json::from_slice(response.body()).unwrap_or_default();
            let reason = said["error"].as_str().map_or_else(|| format!("HTTP {}", response.status()), String::from);
            self.describe(&AuthError::ClientCredentialsError(reason))
        })?;
        Ok(StoredCredentials::new(id, Some(tokens), scopes, None).with_issuer(Some(issuer.clone())))
    }

    /// What the host has stored, unless what is in memory is newer or all there is.
    async fn load(&self) -> Result<Saved> {
        let stored = match self.config.load.as_ref().filter(|_| !self.is_unstored.load(Ordering::Relaxed)) {
            Some(load) => load.call_with("auth.load", Value::Null, STEP_TIMEOUT).await?,
            None => Value::Null,
        };
        if !stored.is_null() && !stored.is_string() {
            return Err(failed("auth.load must give the text that auth.save got, or nothing."));
        }
        let stored = stored.as_str().and_then(|text| serde_json::from_str::<Saved>(text).ok());
        let known = self.saved.lock().clone();
        Ok(self.keep(stored.filter(|stored| stored.url == self.url.as_str()).or(known).unwrap_or_default()))
    }

    async fn save(&self, credentials: Option<StoredCredentials>, client_secret: Option<String>) -> Result<bool> {
        let redirect_url = self.config.redirect_url.clone();
        let saved = self.keep(Saved { url: self.url.to_string(), credentials, client_secret, redirect_url });
        if let Some(save) = &self.config.save {
            self.is_unstored.store(true, Ordering::Relaxed);
            save.call_with("auth.save", json::to_string(&saved).into(), STEP_TIMEOUT).await?;
            self.is_unstored.store(false, Ordering::Relaxed);
        }
        Ok(true)
    }

    fn keep(&self, saved: Saved) -> Saved {
        let secrets = [saved.token("access_token"), saved.token("refresh_token"), saved.client_secret.clone()];
        self.secrets.add(secrets.iter().flatten().chain(&self.config.client_secret).map(String::as_str));
        self.saved.lock().insert(saved).clone()
    }

    fn give_up(&self, error: Error) -> Error {
        self.doubts_client.store(true, Ordering::Relaxed);
        *self.failure.lock() = Some(error.clone());
        error
    }

    fn describe(&self, error: &AuthError) -> Error {
        let cause = std::error::Error::source(error).map(|cause| format!(": {cause}")).unwrap_or_default();
        let text = self.mask(format!("{error}{cause}"));
        failed(&sentence("The sign-in failed", &text))
    }
}

fn failed(message: &str) -> Error {
    Error::new(Code::MissingCredentials, message)
}

/// Whether nobody on the network can read what is sent to `url`.
fn is_private(url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && http::is_loopback(url))
}

/// Sends OAuth's requests with the host's proxies and certificates. It follows no redirect.
struct Http {
    env: Env,
    /// Whether the MCP server is on this machine. Only then may it name addresses here.
    is_local: bool,
}

impl Http {
    fn may_reach(&self, url: &Url) -> bool {
        is_private(url) && (self.is_local || !http::is_loopback(url))
    }

    async fn request(&self, method: Method, url: &str) -> Result<reqwest::RequestBuilder> {
        let url = Url::parse(url).ok().filter(|url| self.may_reach(url));
        let url = url.ok_or_else(|| failed("Its authorization server is not at an https URL."))?;
        let client = http::builder(&self.env, &url).await?.redirect(Policy::none()).build();
        Ok(client.map_err(|error| failed(&http::root_cause(&error)))?.request(method, url).timeout(STEP_TIMEOUT))
    }

    async fn send(request: reqwest::RequestBuilder) -> Result<::http::Response<Vec<u8>>> {
        let unreachable = |cause: String| failed(&sentence("Its authorization server can't be reached", &cause));
        let response = request.send().await.map_err(|error| unreachable(http::root_cause(&error)))?;
        let mut copy = ::http::Response::new(());
        (*copy.status_mut(), *copy.headers_mut()) = (response.status(), response.headers().clone());
        let body = super::http::body(response).await.map_err(|error| unreachable(http::root_cause(&error)))?;
        Ok(copy.map(|()| body.into_bytes()))
    }
}

impl OAuthHttpClient for Http {
    fn execute(&self, request: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async move {
            let (head, body) = request.request.into_parts();
            let request = self.request(head.method, &head.uri.to_string()).await?;
            Ok(Self::send(request.headers(head.headers).body(body)).await?)
        })
    }
}
