//! Requests to addresses that a client chose: webhooks and `zipurl`.

use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use ureq::Agent;
use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};
use url::{Host, Url};

const MAX_URL_BYTES: usize = 4096;
const MAX_NETWORKS: usize = 64;
const ANSWER_TIME: Duration = Duration::from_secs(20);
const LOOPBACK: [&str; 2] = ["127.0.0.0/8", "::1/128"];
const REFUSED: &str = "is at an address that --nodeodm-allow does not let this mesh reach";

/// Loopback, link-local networks, the other addresses at which clouds hand out credentials, and those that name no one machine.
static GUARDED: LazyLock<[IpNet; 10]> = LazyLock::new(|| {
    [
        LOOPBACK[0],
        LOOPBACK[1],
        "169.254.0.0/16",
        "fe80::/10",
        "100.100.100.200/32",
        "fd00:ec2::/32",
        "0.0.0.0/8",
        "::/128",
        "224.0.0.0/3",
        "ff00::/8",
    ]
    .map(|network| network.parse().expect("the networks are fixed"))
});

/// The networks that may be reached. With none, all may be that are not guarded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reach(Vec<IpNet>);

impl Reach {
    pub fn parse(texts: &[String]) -> Result<Self, String> {
        let network = |text: &str| {
            let network = text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
            network.ok_or_else(|| format!("takes a network such as 10.0.0.0/8, not {text:?}"))
        };
        let networks = texts
            .iter()
            .flat_map(|text| text.split(','))
            .map(str::trim)
            .map(network)
            .collect::<Result<Vec<_>, _>>()?;
        (networks.len() <= MAX_NETWORKS)
            .then_some(Self(networks))
            .ok_or(format!("takes at most {MAX_NETWORKS} networks"))
    }

    /// For an address that the node's operator has chosen, which by default may be on loopback.
    pub fn of_operator(&self) -> Self {
        let everywhere = LOOPBACK.iter().chain(&["0.0.0.0/0", "::/0"]).flat_map(|network| network.parse());
        if self.0.is_empty() { Self(everywhere.collect()) } else { self.clone() }
    }

    /// A guarded address has to be allowed on purpose, by a network that is all guarded.
    fn allows(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        let mut allowing = self.0.iter().filter(|network| network.contains(&address));
        match GUARDED.iter().find(|guarded| guarded.contains(&address)) {
            Some(guarded) => allowing.any(|network| guarded.contains(network)),
            None => self.0.is_empty() || allowing.next().is_some(),
        }
    }

    /// Refuses early what can be. Returns the URL in its plain form; the error completes a sentence about it.
    pub fn check(&self, text: &str) -> Result<String, String> {
        let url = Url::parse(text)
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()) && text.len() <= MAX_URL_BYTES);
        let url = url.ok_or(format!("must be an http or https URL of at most {MAX_URL_BYTES} bytes"))?;
        match url.host() {
            Some(Host::Ipv4(address)) if !self.allows(address.into()) => Err(REFUSED.into()),
            Some(Host::Ipv6(address)) if !self.allows(address.into()) => Err(REFUSED.into()),
            _ => Ok(url.into()),
        }
    }

    /// Addresses are checked as each connection is made, so neither a name nor a redirect leads elsewhere.
    pub fn agent(&self, time_limit: Duration) -> Agent {
        let config = Agent::config_builder()
            .proxy(None)
            .tls_config(crate::tls::for_calls())
            .timeout_connect(Some(ANSWER_TIME))
            .timeout_recv_response(Some(ANSWER_TIME))
            .timeout_recv_body(Some(time_limit))
            .timeout_global(Some(time_limit));
        Agent::with_parts(config.build(), DefaultConnector::new(), self.clone())
    }
}

impl Resolver for Reach {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let (found, mut allowed) = (DefaultResolver::default().resolve(uri, config, timeout)?, self.empty());
        found.iter().filter(|address| self.allows(address.ip())).for_each(|&address| allowed.push(address));
        let refusal =
            || std::io::Error::other(format!("{} {REFUSED}", uri.host().unwrap_or_default())).into();
        Some(allowed).filter(|allowed| !allowed.is_empty()).ok_or_else(refusal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It only reads the text, and connects to nothing.
    fn passes(networks: &str, host: &str) -> bool {
        let networks = Vec::from_iter(networks.split_whitespace().map(String::from));
        Reach::parse(&networks).unwrap().check(&format!("http://{host}/")).is_ok()
    }

    #[test]
    fn link_local_addresses_are_refused_in_any_spelling_unless_allowed_on_purpose() {
        for host in ["169.254.7.7", "0xa9fe0707", "2851997447", "[::ffff:169.254.7.7]", "[fe80::7]"] {
            assert!(!passes("", host) && !passes("0.0.0.0/0 ::/0", host), "{host}");
            assert!(passes("169.254.7.7,fe80::/64", host), "{host}");
        }
    }

    #[test]
    fn so_is_loopback_unless_the_operator_chose_it() {
        for host in ["127.0.0.1", "127.8.8.8", "0x7f000001", "[::1]", "[::ffff:127.0.0.1]"] {
            assert!(!passes("", host) && !passes("0.0.0.0/0 ::/0", host), "{host}");
            assert!(passes("127.0.0.0/8,::1", host), "{host}");
            assert!(Reach::default().of_operator().check(&format!("http://{host}/")).is_ok(), "{host}");
        }
    }

    #[test]
    fn a_list_of_networks_shuts_out_all_others() {
        assert!(
            passes("", "192.0.2.1")
                && passes("192.0.2.0/24", "192.0.2.1")
                && !passes("10.0.0.0/8", "192.0.2.1")
        );
        assert!(Reach::default().check("file:///etc/passwd").is_err());
    }
}
