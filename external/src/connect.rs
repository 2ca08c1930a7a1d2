//! Makes S3 clients from the usual `AWS_` variables, and keeps credentials out of their errors.

use std::error::Error;
use std::sync::LazyLock;
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Setting};
use object_store::{BackoffConfig, ClientConfigKey, RetryConfig};
use tokio::runtime::{Builder, Runtime};

/// Set to ask the cloud's metadata address for credentials, which is otherwise never done.
const INSTANCE_ROLE: &str = "MESH_S3_INSTANCE_ROLE";
const SECRETS: [Setting; 3] = [Setting::AccessKeyId, Setting::SecretAccessKey, Setting::Token];
/// One of these means that the user has chosen where credentials come from.
const SOURCES: [Setting; 5] = [
    Setting::AccessKeyId,
    Setting::SecretAccessKey,
    Setting::WebIdentityTokenFile,
    Setting::ContainerCredentialsRelativeUri,
    Setting::ContainerCredentialsFullUri,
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

pub(crate) fn has_credentials() -> bool {
    let builder = AmazonS3Builder::from_env();
    SOURCES.iter().any(|setting| builder.get_config_value(setting).is_some())
        || std::env::var_os(INSTANCE_ROLE).is_some_and(|value| !value.is_empty() && value != "0")
}

#[expect(deprecated, reason = "the other provider of TLS is a large C library")]
pub(crate) fn client(bucket: &str) -> Result<AmazonS3, String> {
    drop(rustls::crypto::ring::default_provider().install_default());
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(RETRIES);
    // The library puts these in headers and addresses unchecked.
    let is_word = |text: String| text.bytes().all(|byte| byte.is_ascii_graphic());
    if !SECRETS
        .iter()
        .chain([&Setting::Region])
        .filter_map(|setting| builder.get_config_value(setting))
        .all(is_word)
    {
        return Err("an AWS_ key, token or region holds a space or a line end: set it again".into());
    }
    if let Some(endpoint) =
        builder.get_config_value(&Setting::S3Endpoint).or(builder.get_config_value(&Setting::Endpoint))
    {
        let url = reqwest::Url::parse(&endpoint).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url =
            url.filter(|_| is_word(endpoint)).ok_or("AWS_ENDPOINT_URL must be like https://host:port")?;
        builder = builder.with_allow_http(url.scheme() == "http");
    }
    if std::env::var_os("AWS_TIMEOUT").is_none() {
        builder = builder.with_config(Setting::Client(ClientConfigKey::Timeout), REQUEST_TIME);
    }
    if !has_credentials() {
        builder = builder.with_skip_signature(true);
    }
    builder.build().map_err(|error| cause(&error))
}

/// A server's reply may quote the key and the token, so only its code is passed on.
pub(crate) fn cause(error: &object_store::Error) -> String {
    let innermost = std::iter::successors(Some(error as &dyn Error), |error| (*error).source()).last();
    let mut text = innermost.map(ToString::to_string).unwrap_or_default();
    if let Some((code, _)) = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')) {
        text = code.into();
    }
    let builder = AmazonS3Builder::from_env();
    for secret in
        SECRETS.iter().filter_map(|setting| builder.get_config_value(setting)).filter(|text| text.len() > 3)
    {
        text = text.replace(&secret, "...");
    }
    let line = text.split(['<', '\n']).next().unwrap_or_default();
    line[..line.floor_char_boundary(MAX_CAUSE_BYTES)].trim_end_matches([' ', ':']).into()
}
