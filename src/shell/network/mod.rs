//! The network of a session's confined commands.
//!
//! Unless they have the host's network, they have a loopback and nothing else. With a list of hosts, two kinds of
//! gateway on that loopback lead out: an HTTP proxy, and each listed port of the host's own loopback. Both ask the
//! command's [`Gate`] about every connection.

mod dial;
mod gate;
mod proxy;
mod publish;
mod variables;

use std::{
    collections::BTreeSet,
    ffi::OsString,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes},
    sync::mpsc::Receiver,
    task::JoinSet,
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use self::dial::Dialer;
pub use self::{
    gate::{ConnectionFailures, Gate, Permit},
    publish::Published,
};
use crate::{
    event::Operation,
    permission::{NetworkAccess, Permissions, Verdict},
    preset::Preset,
    sandbox::{Connection, Loopback, Rules},
};

/// Commands can't bind a port below 1024, so the proxy takes none that a server of theirs could want.
const PROXY_PORT: u16 = 1023;

/// Each running command is given another address for the proxy, counting up from this one. That tells the proxy whose
/// a connection is, and so in which call to ask for approval and to report a refusal.
const FIRST_PROXY_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 3, 1);

const UNATTENDED_PROXY_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 2, 1);

/// How many connections through the gateways a session has at once. Further ones wait.
const MAX_CONNECTIONS: usize = 512;

/// How long a connection outlives its command, so that what the command sent last still arrives.
const LINGER: Duration = Duration::from_secs(2);

pub struct Network {
    permissions: Arc<Permissions>,
    /// The launchers own it, so a session that runs nothing holds nothing.
    loopback: Mutex<Weak<Loopback>>,
    gates: Arc<Gates>,
}

/// The gates of the running commands, in the order of their addresses for the proxy.
#[derive(Default)]
struct Gates(Mutex<Vec<Weak<Gate>>>);

impl Network {
    pub fn new(permissions: Arc<Permissions>) -> Self {
        Self { permissions, loopback: Mutex::default(), gates: Arc::default() }
    }

    fn access(&self) -> &NetworkAccess {
        &self.permissions.policy.sandbox.network
    }

    fn has_proxy(&self) -> bool {
        self.access().is_enabled() && !self.permissions.policy.shares_host_network()
    }

    /// Whether commands have only the listed ports of the host's loopback, because they can have none of their own.
    pub fn has_listed_ports_only(&self) -> bool {
        cfg!(target_os = "macos") && !self.permissions.policy.shares_host_network()
    }

    /// Completes the `rules` of a new launcher. It gets the loopback of the others, if any is alive.
    pub(super) fn complete(&self, rules: &mut Rules) {
        rules.network = self.permissions.policy.shares_host_network();
        let mut slot = self.loopback.lock();
        rules.loopback = (!rules.network).then(|| slot.upgrade().unwrap_or_else(|| self.new_loopback()));
        *slot = rules.loopback.as_ref().map(Arc::downgrade).unwrap_or_default();
        if self.has_listed_ports_only() {
            rules.host_ports = self.direct_ports();
            rules.may_serve = self.permissions.policy.sandbox.publish;
        }
    }

    /// The listed ports that need no gate. Where nothing can forward a port, only these are open.
    fn direct_ports(&self) -> Vec<u16> {
        let is_allowed = |address: &SocketAddr| {
            let host = if address.is_ipv6() { format!("[{}]", address.ip()) } else { address.ip().to_string() };
            let operation = Operation::Network { host, port: address.port(), url: None };
            self.permissions.decide("bash", &operation, true) == Verdict::Allow
        };
        self.access().loopback_ports().filter(is_allowed).map(|address| address.port()).collect()
    }

    /// Points a program at the proxy's gateway on `address`. If that can't be opened, the program has no network.
    fn offer_proxy(&self, address: Ipv4Addr, env: &mut Vec<(OsString, OsString)>) {
        let loopback = self.loopback.lock().upgrade();
        match loopback.and_then(|loopback| loopback.way_to((address, PROXY_PORT).into()).ok()) {
            Some(proxy) => variables::add_for_proxy(env, proxy),
            None => variables::add_for_no_network(env),
        }
    }

    fn new_loopback(&self) -> Arc<Loopback> {
        if !self.has_proxy() {
            return Arc::new(Loopback::new(Vec::new()).0);
        }
        let mut gateways: BTreeSet<_> = self.access().loopback_ports().filter(|it| it.port() != PROXY_PORT).collect();
        gateways.insert((Ipv4Addr::UNSPECIFIED, PROXY_PORT).into());
        let (loopback, connections) = Loopback::new(gateways.into_iter().collect());
        let loopback = Arc::new(loopback);
        // Only confined programs come here. One may be a sub-agent's or a tool's, with a lower preset than the shell's.
        let permissions = Arc::new(self.permissions.lowered_to(Preset::ReadOnly));
        let dialer = Dialer { permissions, loopback: Arc::downgrade(&loopback) };
        tokio::spawn(serve(connections, Arc::clone(&self.gates), dialer));
        loopback
    }

    /// Adds to the variables of a confined command that is about to start. It can use the gateways for as long as the
    /// gate that this gives is kept.
    pub(super) fn admit(&self, permit: Permit, env: &mut Vec<(OsString, OsString)>) -> Option<Arc<Gate>> {
        if !self.has_proxy() {
            if !self.permissions.policy.shares_host_network() {
                variables::add_for_no_network(env);
            }
            return None;
        }
        let gate = Arc::new(Gate::new(permit));
        self.offer_proxy(self.gates.add(&gate), env);
        Some(gate)
    }

    /// Adds to the variables of a confined program that belongs to no call, such as an MCP server. No approval can be
    /// asked for it, so it reaches only the hosts that need none.
    pub(super) fn admit_unattended(&self, env: &mut Vec<(OsString, OsString)>) {
        if self.has_proxy() {
            self.offer_proxy(UNATTENDED_PROXY_ADDRESS, env);
        }
    }

    /// Gives the host a way to the server that a command runs on `port`, if `sandbox.publish` is set.
    pub fn publish(&self, port: u16, is_confined: bool) -> Option<Published> {
        let loopback = self.loopback.lock().upgrade().filter(|_| is_confined);
        self.permissions.policy.sandbox.publish.then(|| Published::new(port, loopback).ok())?
    }
}

impl Gates {
    /// Gives the first address that is free, since some build caches miss when a variable changes.
    fn add(&self, gate: &Arc<Gate>) -> Ipv4Addr {
        let mut gates = self.0.lock();
        let index = gates.iter().position(|gate| gate.strong_count() == 0).unwrap_or_else(|| {
            gates.push(Weak::new());
            gates.len() - 1
        });
        gates[index] = Arc::downgrade(gate);
        Ipv4Addr::from_bits(FIRST_PROXY_ADDRESS.to_bits() + index as u32)
    }

    /// The gate of the command that connected to `address`. Where the address doesn't tell, it is the newest one's.
    fn of(&self, address: SocketAddr) -> Option<Arc<Gate>> {
        let gates = self.0.lock();
        let own = match address.ip() {
            IpAddr::V4(UNATTENDED_PROXY_ADDRESS) => return None,
            IpAddr::V4(ip) => gates.get(ip.to_bits().wrapping_sub(FIRST_PROXY_ADDRESS.to_bits()) as usize),
            IpAddr::V6(_) => None,
        };
        own.and_then(Weak::upgrade).or_else(|| gates.iter().filter_map(Weak::upgrade).max_by_key(|gate| gate.opened))
    }
}

/// Serves the gateways of one loopback.
async fn serve(mut connections: Receiver<Connection>, gates: Arc<Gates>, dialer: Dialer) {
    let (mut open, gone) = (JoinSet::new(), CancellationToken::new());
    loop {
        let connection = tokio::select! {
            Some(_) = open.join_next() => continue,
            connection = connections.recv(), if open.len() < MAX_CONNECTIONS => connection,
        };
        let Some(Connection { stream, address }) = connection else { break };
        _ = stream.set_nodelay(true);
        let (dialer, gate) = (dialer.clone(), gates.of(address));
        let (closed, gate) = (gate.as_deref().map(Gate::closed), gate.as_ref().map(Arc::downgrade).unwrap_or_default());
        // A forwarded port doesn't tell whose a connection is, so that can last as long as the loopback.
        let closed = closed.filter(|_| address.port() == PROXY_PORT).unwrap_or_else(|| gone.clone());
        open.spawn(async move {
            let work = async {
                match address.port() {
                    PROXY_PORT => proxy::serve(stream, dialer, gate).await,
                    _ => _ = dialer.forward(stream, address, &gate).await,
                }
            };
            tokio::select! {
                () = work => {}
                () = closed.cancelled().then(|()| sleep(LINGER)) => {}
            }
        });
    }
    gone.cancel();
    open.detach_all();
}

/// Passes bytes both ways until both ends have closed. Gives `None` if either broke off.
async fn relay(
    client: &mut (impl AsyncRead + AsyncWrite + Unpin),
    server: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> Option<()> {
    // Most bytes are downloads, so the way back has the larger buffer.
    copy_bidirectional_with_sizes(client, server, 16 << 10, 64 << 10).await.ok().map(drop)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::{env::Env, permission::Policy};

    #[test]
    fn a_listed_port_is_direct_unless_a_rule_or_plan_mode_would_stop_it() {
        let allow = ["example.com:1", "127.0.0.1:2", "[::1]:3", "127.0.0.1:4", "[::1]:5", "10.0.0.1:6"];
        let options = from_value(json!({ "network": { "allow": allow } })).unwrap();
        let mut policy = Policy::new("/w".into(), Env::default(), options);
        let rules = from_value(json!({ "ask": ["network(127.0.0.1:4)"], "deny": ["network([::1]:5)"] })).unwrap();
        policy.rules = Arc::new(crate::permission::Rules::parse(&rules, &policy).unwrap());
        let network = Network::new(Arc::new(Permissions::new(policy, Preset::WorkspaceWrite)));
        assert_eq!(network.direct_ports(), [2, 3]);
        network.permissions.set_planning(true);
        assert!(network.direct_ports().is_empty());
    }
}
