//! Amazon Bedrock: its endpoint, AWS credentials, and Signature Version 4.

use futures_util::FutureExt;
use reqsign_aws_v4::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential, DefaultCredentialProvider, ECSCredentialProvider,
    IMDSv2CredentialProvider, PercentEncodingMode, ProcessCredentialProvider, Profile, RequestSigner, SharedConfig,
};
use reqsign_core::{Context, ProvideCredential, SignRequest};
use sha2::{Digest, Sha256};
use url::Url;

use super::{Cloud, Found, Secret, context, context::Ring, label, missing, url, variable};
use crate::{
    env::Env,
    error::Result,
    provider::{config::Setting, transport::HttpRequest},
    task::bug,
};

pub const REMEDY: &str =
    "Set AWS_BEARER_TOKEN_BEDROCK, or AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.";
/// The region to sign for where a base URL of the user's names none, and none is configured.
const DEFAULT_SIGNING_REGION: &str = "us-east-1";
/// The library doesn't say whether a profile exists, so one without credentials is known by these settings.
const SIGNS_OF_PROFILE: [&str; 4] = ["region", "output", "endpoint_url", "web_identity_token_file"];

#[derive(PartialEq)]
pub struct Keys {
    id: String,
    pub secret: String,
    pub token: Option<String>,
}

pub fn base_url(given: Option<&Url>, env: &Env) -> Result<Url> {
    if let Some(given) = given {
        return Ok(given.clone());
    }
    let profile = profile(env)?;
    let configured = variable(env, &["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"])
        .or_else(|| Setting::new(profile.endpoint_url(), "AWS_ENDPOINT_URL or the profile's endpoint_url"));
    if let Some(configured) = configured.filter(|_| !is_true(env, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS")) {
        return configured.url();
    }
    let region = region(&profile)?.ok_or_else(|| missing("Amazon Bedrock needs a region. Set AWS_REGION."))?;
    let fips = if is_true(env, "AWS_USE_FIPS_ENDPOINT") { "-fips" } else { "" };
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    url(format!("https://bedrock-runtime{fips}.{region}.{domain}"))
}

/// The region in the URL's host name, or else the configured one.
pub fn signing_region(base_url: &Url, env: &Env) -> Result<String> {
    let host = base_url.host_str().filter(|host| host.contains(".amazonaws.com")).unwrap_or_default();
    match host.split('.').skip_while(|part| !part.starts_with("bedrock-runtime")).nth(1) {
        Some(region) => Ok(region.into()),
        None => Ok(region(&profile(env)?)?.unwrap_or_else(|| DEFAULT_SIGNING_REGION.into())),
    }
}

/// Sends a request for AWS's own STS host to the configured endpoint. The library does so itself, except for a role
/// that a profile names. The `Host` header stays as it was signed.
pub fn redirect_sts(url: &mut Url, env: &Env) -> Result<()> {
    let is_sts = url.host_str().is_some_and(|host| host.starts_with("sts.") && host.contains(".amazonaws.com"));
    let configured = variable(env, &["AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"]);
    if let Some(configured) = configured.filter(|_| is_sts && !is_true(env, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS")) {
        let mut endpoint = configured.url()?;
        endpoint.set_query(url.query());
        *url = endpoint;
    }
    Ok(())
}

fn is_true(env: &Env, name: &str) -> bool {
    variable(env, &[name]).is_some_and(|flag| flag.value.eq_ignore_ascii_case("true"))
}

fn profile(env: &Env) -> Result<Profile> {
    let loaded = SharedConfig::new().load(&context(env)).now_or_never();
    loaded.ok_or_else(|| bug("reading an AWS profile had to wait"))?.map_err(|error| Cloud::Aws.failure(&error))
}

fn region(profile: &Profile) -> Result<Option<String>> {
    Setting::new(profile.region(), "AWS_REGION or the profile's region").as_ref().map(label).transpose()
}

pub async fn find(context: &Context) -> reqsign_core::Result<Option<Found>> {
    let found = credential(context).await?;
    Ok(found.map(|Credential { access_key_id: id, secret_access_key: secret, session_token: token, expires_in }| {
        (Secret::Aws(Keys { id, secret, token }), expires_in)
    }))
}

async fn credential(context: &Context) -> reqsign_core::Result<Option<Credential>> {
    let profile = SharedConfig::new().load(context).await?;
    let has = |names: &[&str]| names.iter().any(|name| profile.get(name).is_some());
    let is_set = |name| context.env_var(name).is_some();
    let has_keys = is_set("AWS_ACCESS_KEY_ID") && is_set("AWS_SECRET_ACCESS_KEY") || has(&["aws_access_key_id"]);
    let chain = DefaultCredentialProvider::builder();
    if has(&["source_profile", "credential_source"]) {
        chain.build().provide_credential(context).await
    } else if has_keys || has(&["sso_session", "sso_start_url"]) {
        chain.no_web_identity().no_process().no_ecs().no_imds().build().provide_credential(context).await
    } else if has(&["credential_process"]) {
        ProcessCredentialProvider::new().provide_credential(context).await
    } else if is_set("AWS_PROFILE") && profile.name() != "default" && !has(&SIGNS_OF_PROFILE) {
        Err(reqsign_core::Error::config_invalid(format!("the profile {:?} is missing or empty", profile.name())))
    } else if is_set("AWS_WEB_IDENTITY_TOKEN_FILE") || has(&["web_identity_token_file"]) {
        AssumeRoleWithWebIdentityCredentialProvider::new().provide_credential(context).await
    } else if is_set("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") || is_set("AWS_CONTAINER_CREDENTIALS_FULL_URI") {
        ECSCredentialProvider::new().provide_credential(context).await
    } else {
        // Outside EC2 this fails, which only means that there are no credentials.
        Ok(IMDSv2CredentialProvider::new().provide_credential(context).await.ok().flatten())
    }
}

pub async fn sign(request: &mut HttpRequest, keys: &Keys, region: &str) -> reqsign_core::Result<()> {
    let hash = request.body.iter().fold(Sha256::new(), |hash, piece| hash.chain_update(piece)).finalize();
    let (mut parts, ()) =
        http::Request::builder().method(&request.method).uri(request.url.as_str()).body(())?.into_parts();
    parts.headers = std::mem::take(&mut request.headers);
    parts.headers.insert("x-amz-content-sha256", hex::encode(hash).try_into()?);
    let credential = Credential {
        access_key_id: keys.id.clone(),
        secret_access_key: keys.secret.clone(),
        session_token: keys.token.clone(),
        expires_in: None,
    };
    // Every service but S3 encodes the path once more, which matters for the colon in a model's id.
    let signer = RequestSigner::new("bedrock", region).with_percent_encoding_mode(PercentEncodingMode::Double);
    let signer = signer.with_standard_session_token();
    signer.sign_request(&Context::new().with_crypto(Ring), &mut parts, Some(&credential), None).await?;
    request.headers = parts.headers;
    Ok(())
}
