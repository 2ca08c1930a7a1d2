//! Gets a file of known content from the user's cache, or else from the web.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

use crate::params::MAX_MODEL_BYTES;

/// For each of the name's look-up, the connection and the server's answer.
const STEP_TIME: Duration = Duration::from_secs(4);
const WHOLE_TIME: Duration = Duration::from_secs(20);

pub struct Download<'a> {
    pub url: &'a str,
    /// In hexadecimal.
    pub sha256: &'a str,
}

impl Download<'_> {
    /// The copy at `path`, if it has the right content.
    pub fn kept_at(&self, path: &Path) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        File::open(path).ok()?.take(MAX_MODEL_BYTES).read_to_end(&mut bytes).ok()?;
        self.matches(&bytes).then_some(bytes)
    }

    /// The error is the cause alone.
    pub fn fetch(&self) -> Result<Vec<u8>, String> {
        let answer = agent().get(self.url).call();
        let body = answer
            .and_then(|answer| answer.into_body().into_with_config().limit(MAX_MODEL_BYTES).read_to_vec());
        match body {
            Ok(bytes) if self.matches(&bytes) => Ok(bytes),
            Ok(_) => Err("the answer is some other file, such as a network's sign-in page".into()),
            Err(error) => Err(error.to_string()),
        }
    }

    fn matches(&self, bytes: &[u8]) -> bool {
        data_encoding::HEXLOWER.encode(&Sha256::digest(bytes)) == self.sha256
    }
}

/// Another job that starts meanwhile sees all of the file or none.
pub fn keep(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    Ok(file.persist(path).map(drop)?)
}

/// It obeys the usual proxy variables, and trusts the system's authorities.
#[expect(deprecated, reason = "the other provider is a large C library")]
fn agent() -> Agent {
    let ring = Arc::new(rustls::crypto::ring::default_provider());
    let tls =
        TlsConfig::builder().unversioned_rustls_crypto_provider(ring).root_certs(RootCerts::PlatformVerifier);
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .timeout_resolve(Some(STEP_TIME))
        .timeout_connect(Some(STEP_TIME))
        .timeout_recv_response(Some(STEP_TIME))
        .timeout_global(Some(WHOLE_TIME));
    config.build().into()
}
