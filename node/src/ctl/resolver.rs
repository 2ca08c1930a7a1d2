//! Finds the node's address for a call.

use std::net::SocketAddr;

use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::NextTimeout;

/// `ureq`'s own starts a thread for each call that has a time limit, even if there is no name to look up.
#[derive(Debug)]
pub struct InlineResolver;

impl Resolver for InlineResolver {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        limit: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let Some(Ok(address)) = uri.authority().map(|authority| authority.as_str().parse::<SocketAddr>())
        else {
            return DefaultResolver::default().resolve(uri, config, limit);
        };
        let mut addresses = self.empty();
        addresses.push(address);
        Ok(addresses)
    }
}
