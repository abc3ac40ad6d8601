//! A server behind a URL: streamable HTTP, or the older transport of one event stream and a URL to post to.

use std::{collections::HashMap, io};

use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use reqwest::{
    Client, RequestBuilder, Response, StatusCode,
    header::{ACCEPT, HeaderMap, HeaderName, HeaderValue},
    redirect::Policy,
};
use rmcp::{
    RoleClient,
    model::{ClientJsonRpcMessage, ServerJsonRpcMessage},
    transport::{
        StreamableHttpClientTransport, Transport,
        async_rw::DEFAULT_MAX_LINE_LENGTH,
        streamable_http_client::{HttpStatusError, StreamableHttpClientTransportConfig, StreamableHttpError},
    },
};
use sse_stream::{Sse, SseStream};
use url::Url;

use super::failure;
use crate::{
    env::Env,
    error::{Error, Result},
    json,
    provider::http,
    task::bug,
};

const MAX_REDIRECTS: usize = 5;
/// Sessions share the connection, and a server that answers with plain JSON holds a request for the whole call.
const MAX_CONCURRENT_REQUESTS: usize = 256;

pub type HttpError = StreamableHttpError<reqwest::Error>;

pub struct Remote {
    pub url: Url,
    pub headers: HashMap<HeaderName, HeaderValue>,
    pub env: Env,
}

pub struct EventStream {
    client: Client,
    endpoint: Url,
    events: BoxStream<'static, Sse>,
}

impl Remote {
    /// Follows only redirects that repeat the request, and only within the origin that the headers are meant for.
    async fn client(&self) -> Result<Client> {
        let origin = self.url.origin();
        let redirects = Policy::custom(move |hop| {
            let repeats = matches!(hop.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
            if repeats && hop.url().origin() == origin && hop.previous().len() <= MAX_REDIRECTS {
                return hop.follow();
            }
            let refusal = format!("it redirects to {}. If you trust that, use it as the url", http::display(hop.url()));
            hop.error(refusal)
        });
        let builder = http::builder(&self.env, &self.url).await?.redirect(redirects).referer(false);
        let builder = builder.default_headers(HeaderMap::from_iter(self.headers.clone()));
        builder.build().map_err(|error| bug(&http::root_cause(&error)))
    }

    pub async fn streamable(&self) -> Result<StreamableHttpClientTransport<Client>> {
        let config = StreamableHttpClientTransportConfig::with_uri(self.url.as_str());
        let config = config.max_concurrent_requests(MAX_CONCURRENT_REQUESTS).reinit_on_expired_session(true);
        Ok(StreamableHttpClientTransport::with_client(self.client().await?, config))
    }

    pub async fn event_stream(&self) -> Result<EventStream> {
        let client = self.client().await?;
        let response = send(client.get(self.url.clone()).header(ACCEPT, "text/event-stream")).await;
        let mut events = events(response.map_err(|error| Error::tool(failure::of_http(&error)))?);
        let endpoint = loop {
            let event = events.next().await.ok_or_else(|| Error::tool("It named no endpoint. Try type \"http\"."))?;
            if event.event.as_deref() == Some("endpoint") {
                break self.url.join(event.data.unwrap_or_default().trim()).ok();
            }
        };
        let endpoint = endpoint.filter(|endpoint| endpoint.origin() == self.url.origin());
        let endpoint = endpoint.ok_or_else(|| Error::tool("It named an endpoint at another origin."))?;
        Ok(EventStream { client, endpoint, events })
    }
}

async fn send(request: RequestBuilder) -> Result<Response, HttpError> {
    let response = request.send().await.map_err(HttpError::Client)?;
    let status = response.status();
    if status.is_success() { Ok(response) } else { Err(HttpStatusError::new(status.as_u16(), None).into()) }
}

/// The events of `response`, up to the first that is broken or too large.
fn events(response: Response) -> BoxStream<'static, Sse> {
    let (mut size, mut last) = (0, b'\n');
    let bytes = response.bytes_stream().map_err(io::Error::other).and_then(move |chunk| {
        for &byte in chunk.iter().filter(|&&byte| byte != b'\r') {
            size = if [last, byte] == *b"\n\n" { 0 } else { size + 1 };
            last = byte;
        }
        std::future::ready(if size > DEFAULT_MAX_LINE_LENGTH {
            Err(io::ErrorKind::FileTooLarge.into())
        } else {
            Ok(chunk)
        })
    });
    SseStream::from_bytes_stream(bytes).scan((), |(), event| std::future::ready(event.ok())).boxed()
}

impl Transport<RoleClient> for EventStream {
    type Error = HttpError;

    fn send(&mut self, message: ClientJsonRpcMessage) -> impl Future<Output = Result<(), HttpError>> + Send + 'static {
        let request = self.client.post(self.endpoint.clone()).json(&message);
        async { send(request).await.map(drop) }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let data = self.events.next().await?.data.unwrap_or_default();
            if let Ok(message) = serde_json::from_str(&json::mend_surrogates(&data)) {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> Result<(), HttpError> {
        Ok(())
    }
}
