//! The connections to one node's API.

use std::io::ErrorKind;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use ureq::config::Config;
use ureq::http::Uri;
use ureq::tls::TlsConfig;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, NextTimeout, RustlsConnector, TcpConnector, Transport,
};
use ureq::{Agent, Error};

use crate::tls::{self, MeshCertificate};

/// Before the address of a node's own port.
pub const MESH_SCHEME: &str = "mesh://";
/// How many chunks are sent or fetched at once.
pub const PARALLEL_TRANSFERS: usize = 6;
const CONNECT_TIME: Duration = Duration::from_secs(4);
/// Over the longest that a node takes to give up on its peers.
const CALL_TIME: Duration = Duration::from_secs(60);
/// Where there are other nodes to go to, one that is silent this long must show within the next that it is alive.
const SILENCE: Duration = Duration::from_secs(2);
const PROBE_TIME: Duration = Duration::from_secs(3);
/// A write cannot be taken up again after a look at the node, so it has a limit of its own.
const WRITE_TIME: Duration = Duration::from_secs(4);
const MAX_ADDRESSES: usize = 8;

pub struct Endpoint {
    pub agent: Agent,
    /// What its routes' URLs start with.
    pub base: String,
}

impl Endpoint {
    /// If it `is_watched`, a call fails within seconds of the node's freezing.
    pub fn new(url: &str, token: &str, is_watched: bool) -> Self {
        let address = url.strip_prefix(MESH_SCHEME);
        let (base, tls) = match address {
            Some(_) => (format!("https://{}", MeshCertificate::HOST), MeshCertificate::of(token).for_calls()),
            None => (url.into(), tls::for_calls()),
        };
        let agent =
            |limit, watch| agent(tls.clone(), limit, Addresses(address.map(Into::into)), Watch(watch));
        let probe = is_watched.then(|| (agent(PROBE_TIME, None), format!("{base}/healthz")));
        Self { agent: agent(CALL_TIME, probe), base }
    }
}

/// The node is alive, but has not taken the whole request, which is to be sent again.
pub fn is_busy(error: &Error) -> bool {
    matches!(error, Error::Io(error) if error.kind() == ErrorKind::ResourceBusy)
}

fn agent(tls: TlsConfig, limit: Duration, addresses: Addresses, watch: Watch) -> Agent {
    // A proxy from the environment would be handed the token.
    let config = Agent::config_builder()
        .proxy(None)
        .tls_config(tls)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_connect(Some(CONNECT_TIME))
        .timeout_global(Some(limit))
        .max_idle_connections_per_host(PARALLEL_TRANSFERS + 1);
    let connector = ().chain(TcpConnector::default()).chain(watch).chain(RustlsConnector::default());
    Agent::with_parts(config.build(), connector, addresses)
}

/// With the node's address, if the URL names only the certificate's host.
#[derive(Debug)]
struct Addresses(Option<String>);

impl Resolver for Addresses {
    fn resolve(&self, uri: &Uri, config: &Config, limit: NextTimeout) -> Result<ResolvedSocketAddrs, Error> {
        let mut addresses = self.empty();
        match (&self.0, uri.authority().map(|authority| authority.as_str().parse::<SocketAddr>())) {
            (Some(address), _) => {
                let found = address.to_socket_addrs().map_err(|_| Error::HostNotFound)?;
                found.take(MAX_ADDRESSES).for_each(|address| addresses.push(address))
            }
            // `ureq`'s own starts a thread for each call, even if there is no name to look up.
            (None, Some(Ok(address))) => addresses.push(address),
            (None, _) => return DefaultResolver::default().resolve(uri, config, limit),
        }
        Ok(addresses)
    }
}

/// With the agent and the URL that show whether the node is alive.
#[derive(Clone, Debug)]
struct Watch(Option<(Agent, String)>);

#[derive(Debug)]
struct Watched<T>(T, Watch);

impl<T: Transport> Connector<T> for Watch {
    type Out = Watched<T>;

    fn connect(&self, _: &ConnectionDetails<'_>, socket: Option<T>) -> Result<Option<Watched<T>>, Error> {
        Ok(socket.map(|socket| Watched(socket, self.clone())))
    }
}

impl<T: Transport> Transport for Watched<T> {
    fn buffers(&mut self) -> &mut dyn Buffers {
        self.0.buffers()
    }

    fn transmit_output(&mut self, amount: usize, mut limit: NextTimeout) -> Result<(), Error> {
        let Some((probe, url)) = &self.1.0 else { return self.0.transmit_output(amount, limit) };
        limit.after = (*limit.after).min(WRITE_TIME).into();
        match self.0.transmit_output(amount, limit) {
            Err(Error::Timeout(_)) => {
                probe.get(url).call().and(Err(Error::Io(ErrorKind::ResourceBusy.into())))
            }
            other => other,
        }
    }

    fn await_input(&mut self, mut limit: NextTimeout) -> Result<bool, Error> {
        while let Some((probe, url)) = self.1.0.as_ref().filter(|_| *limit.after > SILENCE) {
            let mut short = limit;
            short.after = SILENCE.into();
            match self.0.await_input(short) {
                Err(Error::Timeout(_)) => drop(probe.get(url).call()?),
                other => return other,
            }
            limit.after = (*limit.after - SILENCE).into();
        }
        self.0.await_input(limit)
    }

    fn is_open(&mut self) -> bool {
        self.0.is_open()
    }
}
