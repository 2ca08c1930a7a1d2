//! Accepts HTTP connections, and keeps strangers from using them up.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use futures::{FutureExt, Stream, StreamExt};
use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tokio_rustls::TlsAcceptor;

/// Of connections that have shown no token. Beyond it the oldest is cut off, so that a flood keeps no client out.
const MAX_STRANGERS: usize = 256;
const MAX_CONNECTIONS: usize = 2048;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// For a request's head, and so for an idle connection too.
const HEAD_TIME: Duration = Duration::from_secs(30);
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Set once a request on the connection has shown the token.
#[derive(Clone, Default)]
pub struct Trusted(Arc<AtomicBool>);

/// As an extension of a response, it closes the connection in the response's place.
#[derive(Clone)]
pub struct HangUp;

/// An extension of each request that came over TLS.
#[derive(Clone)]
pub struct Encrypted;

impl Trusted {
    pub fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

pub fn accepted(listener: TcpListener) -> impl Stream<Item = TcpStream> {
    futures::stream::unfold(listener, async |listener| {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => return Some((stream, listener)),
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            }
        }
    })
}

pub async fn serve(connections: impl Stream<Item = TcpStream>, tls: Option<TlsAcceptor>, router: Router) {
    let (mut connections, mut open) = (pin!(connections), VecDeque::<(Trusted, AbortHandle)>::new());
    while let Some(stream) = connections.next().await {
        open.retain(|(_, task)| !task.is_finished());
        let mut strangers =
            open.iter().enumerate().filter(|(_, (trusted, _))| !trusted.is_set()).map(|(index, _)| index);
        if let Some(oldest) = strangers.next().filter(|_| strangers.count() + 1 >= MAX_STRANGERS) {
            open.remove(oldest).inspect(|(_, task)| task.abort());
        }
        if open.len() >= MAX_CONNECTIONS {
            continue;
        }
        drop(stream.set_nodelay(true));
        let trusted = Trusted::default();
        let connection = converse(stream, tls.clone(), router.clone(), trusted.clone());
        open.push_back((trusted, tokio::spawn(connection).abort_handle()));
    }
}

async fn converse(stream: TcpStream, tls: Option<TlsAcceptor>, router: Router, mark: Trusted) {
    let (routes, is_encrypted) = (TowerToHyperService::new(router), tls.is_some());
    let service = service_fn(move |mut request: hyper::Request<Incoming>| {
        request.extensions_mut().insert(mark.clone());
        if is_encrypted {
            request.extensions_mut().insert(Encrypted);
        }
        let (has_body, mark) = (!request.body().is_end_stream(), mark.clone());
        routes.call(request).map(move |Ok(mut response)| {
            // hyper closes a connection whose body was left unread, and a client that is not told would reuse it.
            if has_body && !(mark.is_set() && response.status().is_success()) {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            match response.extensions().get::<HangUp>() {
                Some(HangUp) => Err("the node cannot answer"),
                None => Ok(response),
            }
        })
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(MAX_HEAD_BYTES);
    let Some(tls) = tls else { return drop(http.serve_connection(TokioIo::new(stream), service).await) };
    if let Ok(Ok(stream)) = tokio::time::timeout(HEAD_TIME, tls.accept(stream)).await {
        drop(http.serve_connection(TokioIo::new(stream), service).await);
    }
}
