//! TLS, for the HTTP ports and for calls to others.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use anyhow::Context;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert, WantsServerCert};
use rustls::sign::CertifiedKey;
use rustls::{ConfigBuilder, ServerConfig};
use tokio_rustls::TlsAcceptor;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

/// In PKCS #8, as RFC 8410 gives it. The 32 bytes of the key follow.
const ED25519_KEY_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

#[expect(deprecated, reason = "the other provider is a large C library, and adds only post-quantum ciphers")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// It trusts the system's authorities, or those in `SSL_CERT_FILE`.
pub fn for_calls() -> TlsConfig {
    trusting(RootCerts::PlatformVerifier)
}

fn trusting(roots: RootCerts) -> TlsConfig {
    TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(provider()).build()
}

/// The certificate that every node shows on the mesh's own port. It follows from the token, so whoever has that can
/// tell the mesh from any other server, and nobody has to make or hand out a certificate.
pub struct MeshCertificate {
    certificate: rcgen::Certificate,
    key: rcgen::KeyPair,
}

impl MeshCertificate {
    /// The one host that it names.
    pub const HOST: &str = "meshd";

    pub fn of(token: &str) -> Self {
        Self::derive(token).expect("any 32 bytes are a key, and all else is constant")
    }

    fn derive(token: &str) -> Result<Self, rcgen::Error> {
        let key =
            [&ED25519_KEY_PREFIX[..], &blake3::derive_key("meshd 1 api key", token.as_bytes())].concat();
        let key = rcgen::KeyPair::from_pkcs8_der_and_sign_algo(&key.into(), &rcgen::PKCS_ED25519)?;
        let mut fields = rcgen::CertificateParams::new([Self::HOST.into()])?;
        fields.distinguished_name.push(rcgen::DnType::CommonName, Self::HOST);
        Ok(Self { certificate: fields.self_signed(&key)?, key })
    }

    pub fn pem(&self) -> String {
        self.certificate.pem()
    }

    /// It trusts no other.
    pub fn for_calls(&self) -> TlsConfig {
        trusting([Certificate::from_der(self.certificate.der()).to_owned()].into())
    }

    pub fn acceptor(&self) -> anyhow::Result<TlsAcceptor> {
        let key = PrivateKeyDer::Pkcs8(self.key.serialize_der().into());
        Ok(Arc::new(server()?.with_single_cert(vec![self.certificate.der().clone()], key)?).into())
    }
}

fn server() -> anyhow::Result<ConfigBuilder<ServerConfig, WantsServerCert>> {
    Ok(ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth())
}

pub fn acceptor(certificate: PathBuf, key: PathBuf) -> anyhow::Result<TlsAcceptor> {
    let files = Files { certificate, key };
    let loaded = Mutex::new((files.changed_at(), files.load()?));
    Ok(Arc::new(server()?.with_cert_resolver(Arc::new(Renewing { files, loaded }))).into())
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
