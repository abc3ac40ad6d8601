//! Makes the connections that commands ask for.
//!
//! A name is looked up only once it is allowed, since a lookup can carry data out. The connection then goes to the
//! addresses that were judged, so a second answer from DNS leads nowhere else.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::select_ok;
use http::{HeaderValue, Request, header};
use hyper::client::conn::http1;
use hyper_util::{client::proxy::matcher::Intercept, rt::TokioIo};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, lookup_host},
    time::{sleep, timeout},
};
use tokio_rustls::TlsConnector;
use url::{Host, Url};

use super::Gate;
use crate::{
    error::{Code, Error, Result},
    event::Operation,
    permission::{
        NetworkAccess, Permissions, Verdict,
        address::{is_local_name, is_public},
    },
    provider::http::{CONNECT_TIMEOUT, proxy_for, root_cause, tls_for},
    sandbox::Loopback,
};

/// How long one address of a host is tried alone, before the next is tried beside it.
const NEXT_ADDRESS_DELAY: Duration = Duration::from_millis(250);

/// How long a lookup may take where the host's proxy resolves names. Such networks often drop DNS queries.
const PROXIED_LOOKUP_TIME: Duration = Duration::from_millis(500);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A connection on which to send plain HTTP requests for one origin.
pub struct Link {
    pub stream: Box<dyn Stream>,
    /// The host's proxy, if the connection is to that.
    pub proxy: Option<Intercept>,
}

/// The server that a command wants.
#[derive(Clone, PartialEq)]
pub struct Target {
    host: Host,
    port: u16,
    /// The URL that decides which of the host's proxies applies.
    origin: Url,
}

#[derive(Clone)]
pub struct Dialer {
    pub permissions: Arc<Permissions>,
    pub loopback: Weak<Loopback>,
}

impl Target {
    /// Each spelling of a host gives the same target. `None` unless it is a valid host and port for HTTP or HTTPS.
    pub fn new(scheme: &str, authority: &str) -> Option<Self> {
        let mut origin = Url::parse(&format!("{scheme}://{authority}")).ok()?;
        let address = match origin.host().filter(|_| matches!(scheme, "http" | "https"))? {
            Host::Domain(name) if name.trim_end_matches('.') == "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
            Host::Domain(name) if name.len() > 254 || !name.bytes().all(is_in_names) => return None,
            Host::Domain(_) => None,
            Host::Ipv4(ip) => Some(IpAddr::from(ip)),
            Host::Ipv6(ip) => Some(ip.to_canonical()),
        };
        if let Some(ip) = address {
            origin.set_ip_host(if ip.is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { ip }).ok()?;
        }
        Some(Self { host: origin.host()?.to_owned(), port: origin.port_or_known_default()?, origin })
    }

    fn address(&self) -> Option<SocketAddr> {
        match self.host {
            Host::Ipv4(ip) => Some((ip, self.port).into()),
            Host::Ipv6(ip) => Some((ip, self.port).into()),
            Host::Domain(_) => None,
        }
    }

    /// The host as a resolver takes it, which is without brackets.
    fn name(&self) -> String {
        self.address().map_or_else(|| self.host.to_string(), |address| address.ip().to_string())
    }

    /// The outcome of one step of connecting. A peer that stays silent must not hold a connection's slot for ever.
    async fn in_time<T, E: std::error::Error + 'static>(&self, step: impl Future<Output = Result<T, E>>) -> Result<T> {
        let outcome = timeout(CONNECT_TIMEOUT, step).await.map_err(|late| self.failed(&io::Error::from(late)))?;
        outcome.map_err(|error| self.failed(&error))
    }

    pub fn failed(&self, cause: &(dyn std::error::Error + 'static)) -> Error {
        Error::tool(format!("Could not connect to {self}: {}.", root_cause(cause).trim_end_matches('.')))
    }
}

fn is_in_names(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)
}

impl std::fmt::Display for Target {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

impl Dialer {
    /// Carries `stream` to `address`, a listed port of the host's loopback.
    pub async fn forward(&self, mut stream: TcpStream, address: SocketAddr, gate: &Weak<Gate>) -> Option<()> {
        let mut server = self.tunnel(&Target::new("http", &address.to_string())?, gate).await.ok()?;
        super::relay(&mut stream, &mut server).await
    }

    /// A connection that carries any bytes to `target`.
    pub async fn tunnel(&self, target: &Target, gate: &Weak<Gate>) -> Result<Box<dyn Stream>> {
        noted(gate, async { through(self.connect(target, gate).await?, target).await }).await
    }

    /// A connection for requests to `target` that the command sent in the clear.
    pub async fn link(&self, target: &Target, gate: &Weak<Gate>) -> Result<Link> {
        if target.origin.scheme() == "http" {
            return noted(gate, self.connect(target, gate)).await;
        }
        // Some clients, such as axios, leave TLS to the proxy.
        let stream = noted(gate, self.secure(self.tunnel(target, gate).await?, target)).await?;
        Ok(Link { stream, proxy: None })
    }

    /// Connects to `target` if that is allowed, or to the host's proxy for it.
    async fn connect(&self, target: &Target, gate: &Weak<Gate>) -> Result<Link> {
        let policy = &self.permissions.policy;
        let (host, port) = (target.host.to_string(), target.port);
        let is_listed = policy.sandbox.network.lists(&host, port);
        // A client that ignores NO_PROXY asks the proxy for the session's own servers too.
        if let Some((address, loopback)) = target.address().zip(self.loopback.upgrade())
            && address.ip().is_loopback()
            && let Ok(stream) = loopback.connect(address).await
        {
            return Ok(Link { stream: Box::new(stream), proxy: None });
        }
        // What needs no approval passes even if its command has just ended.
        let operation = Operation::Network { host: host.clone(), port, url: None };
        if self.permissions.decide("bash", &operation, is_listed) != Verdict::Allow {
            Gate::pass(gate, &host, port, is_listed).await?;
        }
        let proxy = proxy_for(&policy.env, &target.origin)?;
        let addresses = self.resolve(target, proxy.is_some()).await?;
        let stream = match &proxy {
            None => Box::new(target.in_time(connect_to_any(addresses)).await?),
            Some(proxy) => self.connect_to_proxy(proxy).await.map_err(|error| {
                Error::tool(format!("The host's proxy, which {target} needs, does not answer. {error}"))
            })?,
        };
        Ok(Link { stream, proxy })
    }

    /// The addresses of `target`, of which none is private unless it is listed. If it `is_proxied`, there may be none.
    async fn resolve(&self, target: &Target, is_proxied: bool) -> Result<Vec<SocketAddr>> {
        let Host::Domain(name) = &target.host else { return Ok(target.address().into_iter().collect()) };
        let lookup = lookup_host((name.as_str(), target.port));
        let found: Vec<_> = match is_proxied {
            true => timeout(PROXIED_LOOKUP_TIME, lookup).await.into_iter().flatten().flatten().collect(),
            false => lookup.await.map_err(|error| target.failed(&error))?.collect(),
        };
        let access = &self.permissions.policy.sandbox.network;
        let is_open =
            |address: &SocketAddr| is_public(address.ip()) || access.lists(&address.ip().to_string(), target.port);
        let (open, closed): (Vec<_>, Vec<_>) = found.into_iter().partition(is_open);
        let what = match closed.first() {
            // The host's proxy could pick any of the addresses.
            Some(address) if is_proxied || open.is_empty() => format!("the private address {address}"),
            None if open.is_empty() && is_local_name(name) && !matches!(access, NetworkAccess::All) => {
                "a private network".into()
            }
            _ => return Ok(open),
        };
        Err(Error::new(
            Code::PermissionDenied,
            format!(
                "The sandbox refused {target}, because that name leads to {what}. Only the user can allow it, by \
                 listing the address itself in sandbox.network.allow."
            ),
        ))
    }

    async fn connect_to_proxy(&self, proxy: &Intercept) -> Result<Box<dyn Stream>> {
        let parts = proxy.uri().scheme_str().zip(proxy.uri().authority());
        let target = parts.and_then(|(scheme, authority)| Target::new(scheme, authority.as_str()));
        let target = target.ok_or_else(|| Error::tool("Its address is invalid."))?;
        let connecting = async { connect_to_any(lookup_host((target.name(), target.port)).await?.collect()).await };
        let stream = Box::new(target.in_time(connecting).await?);
        if target.origin.scheme() == "https" { self.secure(stream, &target).await } else { Ok(stream) }
    }

    async fn secure(&self, stream: Box<dyn Stream>, target: &Target) -> Result<Box<dyn Stream>> {
        let connector = TlsConnector::from(Arc::new(tls_for(&self.permissions.policy.env, &target.origin).await?));
        let name = target.name().try_into().map_err(|error| target.failed(&error))?;
        Ok(Box::new(target.in_time(connector.connect(name, stream)).await?))
    }
}

/// The outcome of `work`. A failure is also noted for the model.
async fn noted<T>(gate: &Weak<Gate>, work: impl Future<Output = Result<T>>) -> Result<T> {
    work.await.inspect_err(|error| _ = gate.upgrade().map(|gate| gate.failures.add(&error.message)))
}

async fn connect_to_any(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    if addresses.is_empty() {
        return Err(io::ErrorKind::AddrNotAvailable.into());
    }
    let attempts = (0..).zip(addresses).map(|(earlier, address)| {
        Box::pin(async move {
            if earlier > 0 {
                sleep(NEXT_ADDRESS_DELAY * earlier).await;
            }
            TcpStream::connect(address).await
        })
    });
    let (stream, _) = select_ok(attempts).await?;
    stream.set_nodelay(true).map(|()| stream)
}

/// Turns `link` into a tunnel to `target`, which it is already unless it leads to the host's proxy.
async fn through(Link { stream, proxy }: Link, target: &Target) -> Result<Box<dyn Stream>> {
    let Some(proxy) = proxy else { return Ok(stream) };
    let request = Request::connect(target.to_string()).header(header::HOST, target.to_string()).body(String::new());
    let mut request = request.map_err(|error| target.failed(&error))?;
    request.headers_mut().extend(authorization(&proxy));
    let (mut sender, connection) =
        http1::handshake(TokioIo::new(stream)).await.map_err(|error| target.failed(&error))?;
    tokio::spawn(connection.with_upgrades());
    let response = target.in_time(sender.send_request(request)).await?;
    if !response.status().is_success() {
        let status = response.status().as_u16();
        return Err(Error::tool(format!("The host's own proxy refused {target}, with HTTP status {status}.")));
    }
    Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await.map_err(|error| target.failed(&error))?)))
}

pub fn authorization(proxy: &Intercept) -> Option<(header::HeaderName, HeaderValue)> {
    proxy.basic_auth().map(|value| (header::PROXY_AUTHORIZATION, value.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_host_gives_one_target() {
        let target = |authority| Target::new("https", authority).map(|target| target.to_string());
        for authority in ["127.0.0.1", "LOCALHOST.", "0x7f.1", "2130706433", "0.0.0.0", "[::ffff:7f00:1]:443", "[::]"] {
            assert_eq!(target(authority).as_deref(), Some("127.0.0.1:443"), "{authority}");
        }
        assert_eq!(target("listed.test@Other.test:8").as_deref(), Some("other.test:8"));
        assert_eq!(["", "a.test:70000", "a(b).test", "*.test"].map(target), [None, None, None, None]);
        assert!(Target::new("ftp", "a.test").is_none());
    }
}
