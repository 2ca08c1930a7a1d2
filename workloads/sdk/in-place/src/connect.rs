//! Makes S3 clients from the usual `AWS_` variables, and keeps credentials out of their errors.

use std::error::Error;
use std::sync::LazyLock;
use std::time::Duration;

use mesh_protocols::pack::Store;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Setting};
use object_store::client::{HttpError, HttpErrorKind};
use object_store::{BackoffConfig, ClientConfigKey, RetryConfig};
use reqwest::Url;
use tokio::runtime::{Builder, Runtime};

/// Set to ask the cloud's metadata address for credentials, which is otherwise never done.
const INSTANCE_ROLE: &str = "MESH_S3_INSTANCE_ROLE";
const SECRETS: [Setting; 3] = [Setting::AccessKeyId, Setting::SecretAccessKey, Setting::Token];
/// Each chooses where credentials come from. Given half of one, the library would ask the metadata address.
const SOURCES: [[Setting; 2]; 4] = [
    [Setting::AccessKeyId, Setting::SecretAccessKey],
    [Setting::WebIdentityTokenFile, Setting::RoleArn],
    [Setting::ContainerCredentialsRelativeUri; 2],
    [Setting::ContainerCredentialsFullUri, Setting::ContainerAuthorizationTokenFile],
];
/// A [`Store`] gives these.
const OF_STORE: [Setting; 5] = [
    Setting::Endpoint,
    Setting::S3Endpoint,
    Setting::Region,
    Setting::DefaultRegion,
    Setting::VirtualHostedStyleRequest,
];
const RETRIES: RetryConfig = RetryConfig {
    backoff: BackoffConfig {
        init_backoff: Duration::from_millis(100),
        max_backoff: Duration::from_secs(4),
        base: 3.0,
    },
    max_retries: 6,
    retry_timeout: Duration::from_secs(180),
};
/// Enough for a part of an upload on a slow line.
const REQUEST_TIME: &str = "120s";
const MAX_CAUSE_BYTES: usize = 200;

/// Its thread lets objects arrive while the caller computes.
pub(crate) fn runtime() -> Result<&'static Runtime, String> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> =
        LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build());
    RUNTIME.as_ref().map_err(|error| format!("cannot start a thread: {error}"))
}

/// The `AWS_` variables that have values.
fn settings() -> impl Iterator<Item = (Setting, String)> {
    std::env::vars_os().filter_map(|(name, value)| {
        let name = name.to_str().filter(|name| name.starts_with("AWS_"))?.to_ascii_lowercase();
        Some((name.parse().ok()?, value.into_string().ok().filter(|value| !value.is_empty())?))
    })
}

fn setting(wanted: Setting) -> Option<String> {
    settings().find(|(setting, _)| *setting == wanted).map(|(_, value)| value)
}

pub(crate) fn has_credentials() -> bool {
    SOURCES.iter().any(|source| source.iter().all(|&part| setting(part).is_some()))
        || std::env::var_os(INSTANCE_ROLE).is_some_and(|value| !value.is_empty() && value != "0")
}

/// The one that this program's variables name.
pub(crate) fn own_store() -> Result<Store, String> {
    let is_signed = has_credentials();
    if !is_signed && let Some([given, other]) = SOURCES.iter().find(|source| setting(source[0]).is_some()) {
        let [given, other] = [given, other].map(|part| part.as_ref().to_uppercase());
        return Err(format!("{given} is set, but {other} is not: set both or neither"));
    }
    let style = setting(Setting::VirtualHostedStyleRequest).unwrap_or_default().to_lowercase();
    let endpoint = setting(Setting::S3Endpoint).or(setting(Setting::Endpoint));
    endpoint.as_deref().map(check_endpoint).transpose()?;
    Ok(Store {
        endpoint,
        region: setting(Setting::Region).or(setting(Setting::DefaultRegion)),
        is_virtual_hosted: ["1", "true", "on", "yes", "y"].contains(&&style[..]),
        is_signed,
    })
}

/// How this node reaches the store at which another machine has listed an object.
pub(crate) fn as_seen_here(listed: &Store) -> Result<Store, String> {
    let own = own_store()?;
    let host = listed.endpoint.as_deref().map(check_endpoint).transpose()?;
    let host = host.as_ref().and_then(Url::host_str).unwrap_or_default();
    // That machine's name for itself means another machine here.
    let is_loopback = ["localhost", "[::1]"].contains(&host) || host.starts_with("127.");
    let endpoint = own.endpoint.clone().filter(|_| is_loopback).or(listed.endpoint.clone());
    // Keys for one store are not shown to another that needs none.
    let is_signed = own.is_signed && (listed.is_signed || endpoint == own.endpoint);
    Ok(Store { endpoint, is_signed, ..listed.clone() })
}

/// The library puts these in headers and addresses unchecked.
fn is_word(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_graphic())
}

/// It travels with links, so it may hold no password.
fn check_endpoint(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.filter(|url| is_word(text) && url.username().is_empty() && url.password().is_none())
        .ok_or("AWS_ENDPOINT_URL must be like https://host:port".into())
}

#[expect(deprecated, reason = "the other provider of TLS is a large C library")]
pub(crate) fn client(store: &Store, bucket: &str) -> Result<AmazonS3, String> {
    drop(rustls::crypto::ring::default_provider().install_default());
    if !SECRETS.into_iter().filter_map(setting).chain(store.region.clone()).all(|text| is_word(&text)) {
        return Err("an AWS_ key, token or region holds a space or a line end: set it again".into());
    }
    let timed = AmazonS3Builder::new().with_config(Setting::Client(ClientConfigKey::Timeout), REQUEST_TIME);
    let mut builder = settings()
        .filter(|(setting, _)| !OF_STORE.contains(setting))
        .chain(store.region.clone().map(|region| (Setting::Region, region)))
        .fold(timed, |builder, (setting, value)| builder.with_config(setting, value))
        .with_virtual_hosted_style_request(store.is_virtual_hosted)
        .with_bucket_name(bucket)
        .with_retry(RETRIES);
    if let Some(endpoint) = &store.endpoint {
        builder =
            builder.with_allow_http(check_endpoint(endpoint)?.scheme() == "http").with_endpoint(endpoint);
    }
    if !store.is_signed {
        // With keys of its own the library looks for none, whatever it is asked to do.
        builder = builder.with_skip_signature(true).with_access_key_id("none").with_secret_access_key("none");
    }
    builder.build().map_err(|error| cause(&error))
}

/// Whether the store, or the way to it, is down.
pub(crate) fn is_outage(error: &object_store::Error) -> bool {
    std::iter::successors(Some(error as &(dyn Error + 'static)), |error| (*error).source()).any(|error| {
        // The library's type for a status is private.
        let has_status = |start| error.to_string().contains(&format!("non-2xx status code: {start}"));
        let kind = error.downcast_ref::<HttpError>().map(HttpError::kind);
        kind.is_some_and(|kind| kind != HttpErrorKind::InvalidRequest)
            || ["5", "429"].into_iter().any(has_status)
    })
}

/// A server's reply may quote the key and the token, so only its code is passed on.
pub(crate) fn cause(error: &object_store::Error) -> String {
    let innermost = std::iter::successors(Some(error as &dyn Error), |error| (*error).source()).last();
    let mut text = innermost.map(ToString::to_string).unwrap_or_default();
    if let Some((code, _)) = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')) {
        text = code.into();
    }
    for secret in SECRETS.into_iter().filter_map(setting).filter(|text| text.len() > 3) {
        text = text.replace(&secret, "...");
    }
    let line = text.split(['<', '\n']).next().unwrap_or_default();
    line[..line.floor_char_boundary(MAX_CAUSE_BYTES)].trim_end_matches([' ', ':']).into()
}
