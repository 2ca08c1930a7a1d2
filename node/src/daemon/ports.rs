//! The HTTP ports. They are bound before the node joins, so that a busy one stops it at once.

use std::net::{Ipv4Addr, TcpListener};

use axum::Router;
use mesh_actors::Client;
use mesh_protocols::{NodeId, Secret};
use tokio::net::TcpStream;
use tokio::sync::mpsc::Receiver;
use tokio_rustls::TlsAcceptor;

use super::folder::DataFolder;
use super::options::Options;
use super::packs::Packs;
use super::{addresses, http, nodeodm};
use crate::api::Access;
use crate::tls::{self, MeshCertificate};

pub struct HttpPorts {
    api: TcpListener,
    nodeodm: Option<(TcpListener, nodeodm::Settings)>,
    tls: Option<TlsAcceptor>,
}

impl HttpPorts {
    pub fn bind(options: &Options) -> anyhow::Result<Self> {
        let (api, settings) = (
            addresses::bind(options.api.unwrap_or(addresses::DEFAULT_API), "--api")?,
            nodeodm::Settings::of(options)?,
        );
        let port = settings.address.map(|address| addresses::bind(address, "--nodeodm")).transpose()?;
        let tls =
            options.tls_files()?.map(|[certificate, key]| tls::acceptor(certificate, key)).transpose()?;
        Ok(Self { api, nodeodm: port.map(|port| (port, settings)), tls })
    }

    pub fn serve(
        self,
        node: &Client,
        me: NodeId,
        secret: Secret,
        mut on_mesh_port: Receiver<TcpStream>,
        folder: &DataFolder,
    ) -> anyhow::Result<Access> {
        let (token, packs) = (secret.api_token(), Packs::new(node.clone(), folder.path.clone()));
        // Any node may have to report the tasks of one that has died.
        tokio::spawn(nodeodm::report_ends(node.clone(), packs.clone()));
        let serve_nodeodm = |(port, settings)| {
            serve(
                port,
                self.tls.clone(),
                nodeodm::router(node.clone(), packs.clone(), settings, &token, &folder.path),
            )
        };
        let nodeodm = self.nodeodm.map(serve_nodeodm).transpose()?;
        let (router, certificate) =
            (http::router(node.clone(), packs, me, secret), MeshCertificate::of(&token));
        let connections = futures::stream::poll_fn(move |context| on_mesh_port.poll_recv(context));
        tokio::spawn(http::serve(connections, Some(certificate.acceptor()?), router.clone()));
        let (mut url, mut https) = (serve(self.api, self.tls.clone(), router.clone())?, None);
        if self.tls.is_some() {
            // A certificate does not name loopback, so this machine's own programs get a port of their own.
            let own_url = serve(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, None, router)?;
            https = Some(std::mem::replace(&mut url, own_url));
        }
        Ok(Access { url, token, nodeodm, https, certificate: certificate.pem(), peers: Vec::new() })
    }
}

/// Returns its URL.
fn serve(port: TcpListener, tls: Option<TlsAcceptor>, router: Router) -> std::io::Result<String> {
    let url = format!(
        "{}://{}",
        if tls.is_some() { "https" } else { "http" },
        addresses::from_this_machine(port.local_addr()?)
    );
    port.set_nonblocking(true)?;
    tokio::spawn(http::serve(http::accepted(tokio::net::TcpListener::from_std(port)?), tls, router));
    Ok(url)
}
