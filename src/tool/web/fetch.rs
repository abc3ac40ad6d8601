//! `web_fetch`: one page, as text.
//!
//! Each hop is resolved here, judged, and then pinned to the addresses that were judged, so neither a redirect nor a
//! second DNS answer leads anywhere else.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use encoding_rs::{Encoding, UTF_8};
use reqwest::{Response, header};
use serde::Deserialize;
use serde_json::json;
use url::{Host, Url};

use super::{Web, html, is_http, read_body, unreachable, untrusted};
use crate::{
    error::{Error, Result},
    event::{Operation, ToolOutput},
    message::ToolSpec,
    permission::address::{Exception, is_local_name, is_public},
    provider::http,
    task::{blocking, cancellable},
    tool::{Arguments, Effects, Plan, Tool, ToolContext, limit, spec, typed},
};

const MAX_REDIRECTS: usize = 10;
const MAX_URL_BYTES: usize = 8 << 10;
/// How far into a page its encoding must be declared.
const PRESCAN_BYTES: usize = 1024;

pub struct Fetch {
    pub web: Web,
    pub allowed: Vec<Exception>,
}

#[derive(Deserialize)]
struct Input {
    url: String,
    #[serde(default)]
    offset: usize,
}

impl Tool for Fetch {
    fn spec(&self) -> ToolSpec {
        let properties = json!({
            "url": { "type": "string" },
            "offset": { "type": "integer", "minimum": 0, "description": "Where to go on in a long page" },
        });
        spec("web_fetch", "Read a public web page as Markdown.", properties, &["url"])
    }

    fn effects(&self) -> Effects {
        Effects::READ_ONLY
    }

    async fn plan<'a>(&'a self, arguments: Arguments, context: &'a ToolContext) -> Result<Plan<'a>> {
        let Input { url, offset } = typed(arguments)?;
        let url = Url::parse(&url).map_err(|error| Error::tool(format!("Invalid url: {error}.")))?;
        let operation = operation(&url);
        Ok(Plan::new(operation, async move {
            let mut left = self.web.timeout;
            let response = self.follow(url, &mut left, context).await?;
            self.web.within_limits(context, &mut left, present(response, offset, context)).await
        }))
    }
}

fn operation(url: &Url) -> Option<Operation> {
    let (host, port) = (url.host_str().unwrap_or_default().into(), url.port_or_known_default().unwrap_or(0));
    is_http(url).then(|| Operation::Network { host, port, url: Some(url.to_string()) })
}

impl Fetch {
    async fn follow(&self, mut url: Url, left: &mut Duration, context: &ToolContext) -> Result<Response> {
        for _ in 0..=MAX_REDIRECTS {
            let response = self.web.within_limits(context, left, self.get(&url, context)).await?;
            let location = response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection());
            let Some(location) = location else { return Ok(response) };
            let next = url.join(&String::from_utf8_lossy(location.as_bytes()));
            let next = next.map_err(|error| Error::tool(format!("The page redirects to an invalid URL: {error}.")))?;
            if let Some(operation) = operation(&next).filter(|_| next.origin() != url.origin()) {
                cancellable(&context.cancel, context.permit(operation, true)).await?;
            }
            url = next;
        }
        Err(Error::tool(format!("The page redirects more than {MAX_REDIRECTS} times.")))
    }

    async fn get(&self, url: &Url, context: &ToolContext) -> Result<Response> {
        if !is_http(url) || url.as_str().len() > MAX_URL_BYTES {
            return Err(Error::tool("Only http and https URLs of up to 8 KiB can be fetched."));
        }
        let mut builder = http::builder(&self.web.env, url).await?;
        if !self.allowed.iter().any(|exception| exception.covers(url)) {
            let addresses = self.public_addresses(url, context).await?;
            builder = builder.resolve_to_addrs(url.host_str().unwrap_or_default(), &addresses);
        }
        let request = builder.build().map_err(|error| unreachable(url, &error))?.get(url.clone());
        let request = request.header(header::ACCEPT, "text/html, text/*;q=0.9, */*;q=0.5");
        request.header(header::ACCEPT_ENCODING, "identity").send().await.map_err(|error| unreachable(url, &error))
    }

    /// Resolves the URL's host, and refuses a private address. The list is empty if only the proxy can resolve it.
    async fn public_addresses(&self, url: &Url, context: &ToolContext) -> Result<Vec<SocketAddr>> {
        let refusal = || {
            let host = url.host_str().unwrap_or_default();
            context
                .deny(format!("{host} is a private, loopback or link-local address."), "Only public pages can be read.")
        };
        let proxied = http::proxy_variable(&self.web.env, url).is_some();
        let literal = |address: IpAddr| vec![SocketAddr::new(address, 0)];
        let addresses = match url.host() {
            Some(Host::Ipv4(address)) => literal(address.into()),
            Some(Host::Ipv6(address)) => literal(address.into()),
            Some(Host::Domain(name)) if !(proxied && is_local_name(name)) => {
                match tokio::net::lookup_host((name, 0)).await {
                    Ok(found) => found.collect(),
                    Err(_) if proxied => Vec::new(),
                    Err(error) => return Err(Error::tool(format!("Could not resolve {name}: {error}"))),
                }
            }
            _ => return Err(refusal()),
        };
        if addresses.iter().all(|address| is_public(address.ip())) { Ok(addresses) } else { Err(refusal()) }
    }
}

async fn present(response: Response, offset: usize, context: &ToolContext) -> Result<ToolOutput> {
    let named = |name| response.headers().get(name).and_then(|value| value.to_str().ok()).map(str::to_ascii_lowercase);
    if named(header::CONTENT_ENCODING).is_some_and(|coding| !matches!(&*coding, "" | "identity")) {
        return Err(Error::tool("The server compressed the page although it was asked not to."));
    }
    let (kind, status, url) =
        (named(header::CONTENT_TYPE).unwrap_or_default(), response.status(), response.url().clone());
    let source = format!("{} (HTTP {})", limit::head(&http::display(&url), 1, 300), status.as_u16());
    let (body, cut_body) = read_body(response).await?;
    let (text, cut_text) = blocking(move || readable(&body, &kind, &url)).await?;
    let text = context.secrets.masker().mask(&text);

    if offset > text.len() {
        return Err(Error::tool(format!("The page's text has only {} bytes.", text.len())));
    }
    let start = text.floor_char_boundary(offset);
    let shown = limit::head(&text[start..], limit::BODY_LINES - 3, limit::BODY_BYTES);
    let (end, mut result) = (start + shown.len(), untrusted(&source, shown));
    if end < text.len() {
        result += &format!("\n[Bytes {start} to {end} of {}. Use offset {end} for more.]", text.len());
    } else if cut_body || cut_text {
        result += "\n[The page goes on past the limit of 5 MiB. The rest can't be read.]";
    }
    Ok(ToolOutput { is_error: !status.is_success(), ..ToolOutput::text(result) })
}

/// The text of `body`, whose content type is `kind`, and whether it had to be cut.
fn readable(body: &[u8], kind: &str, url: &Url) -> Result<(String, bool)> {
    let start = String::from_utf8_lossy(&body[..body.len().min(PRESCAN_BYTES)]).to_ascii_lowercase();
    let is_html = kind.contains("html") || (kind.is_empty() && start.trim_start().starts_with('<'));
    let in_page = || charset(&start).filter(|_| is_html).map(Encoding::output_encoding);
    let text = charset(kind).or_else(in_page).unwrap_or(UTF_8).decode(body).0;
    let is_media = ["image/", "audio/", "video/", "application/pdf"].iter().any(|media| kind.starts_with(media));
    if (is_media && !kind.contains("xml")) || (!is_html && text.contains('\0')) {
        return Err(Error::tool("The page is not text, so it can't be read with this tool."));
    }
    Ok(if is_html { html::to_markdown(&text, url) } else { (text.into_owned(), false) })
}

fn charset(declaration: &str) -> Option<&'static Encoding> {
    let label = declaration.split_once("charset=")?.1.trim_start_matches(['"', '\'', ' ']);
    Encoding::for_label(label.split(['"', '\'', ' ', ';', '/', '>']).next()?.as_bytes())
}
