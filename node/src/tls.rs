//! TLS, for the HTTP ports and for calls to others.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use anyhow::Context;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;
use ureq::tls::{RootCerts, TlsConfig};

#[expect(deprecated, reason = "the other provider is a large C library, and adds only post-quantum ciphers")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// It trusts the system's authorities, or those in `SSL_CERT_FILE`.
pub fn for_calls() -> TlsConfig {
    TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(provider())
        .build()
}

pub fn acceptor(certificate: PathBuf, key: PathBuf) -> anyhow::Result<TlsAcceptor> {
    let files = Files { certificate, key };
    let loaded = Mutex::new((files.changed_at(), files.load()?));
    let config =
        rustls::ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(config.with_no_client_auth().with_cert_resolver(Arc::new(Renewing { files, loaded }))).into())
}

#[derive(Debug)]
struct Files {
    certificate: PathBuf,
    key: PathBuf,
}

type Stamps = [Option<SystemTime>; 2];

impl Files {
    fn changed_at(&self) -> Stamps {
        [&self.certificate, &self.key]
            .map(|path| path.metadata().and_then(|metadata| metadata.modified()).ok())
    }

    fn load(&self) -> anyhow::Result<Arc<CertifiedKey>> {
        let (certificate, key) = (self.certificate.display(), self.key.display());
        let chain = CertificateDer::pem_file_iter(&self.certificate).and_then(Iterator::collect);
        let chain =
            chain.with_context(|| format!("cannot read --tls-cert {certificate} as PEM certificates"))?;
        let private = PrivateKeyDer::from_pem_file(&self.key)
            .with_context(|| format!("cannot read --tls-key {key} as a PEM key with no passphrase"))?;
        let pair = CertifiedKey::from_der(chain, private, &provider());
        Ok(Arc::new(
            pair.with_context(|| format!("{key} must be the key of the first certificate in {certificate}"))?,
        ))
    }
}

/// Certificates are renewed every few weeks, and that needs no restart.
#[derive(Debug)]
struct Renewing {
    files: Files,
    loaded: Mutex<(Stamps, Arc<CertifiedKey>)>,
}

impl ResolvesServerCert for Renewing {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let (mut loaded, stamps) =
            (self.loaded.lock().unwrap_or_else(PoisonError::into_inner), self.files.changed_at());
        if std::mem::replace(&mut loaded.0, stamps) != stamps {
            match self.files.load() {
                Ok(pair) => loaded.1 = pair,
                Err(error) => {
                    tracing::warn!(event = "tls_fault", "the earlier certificate stays in use: {error:#}")
                }
            }
        }
        Some(loaded.1.clone())
    }
}
