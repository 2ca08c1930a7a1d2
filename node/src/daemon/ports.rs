//! The HTTP ports. They are bound before the node joins, so that a busy one stops it at once.

use std::net::TcpListener;

use axum::Router;
use mesh_actors::Client;
use mesh_protocols::Ticket;

use super::folder::DataFolder;
use super::options::Options;
use super::{addresses, http, nodeodm};
use crate::api::Access;

pub struct HttpPorts {
    api: TcpListener,
    nodeodm: Option<(TcpListener, nodeodm::Settings)>,
}

impl HttpPorts {
    pub fn bind(options: &Options) -> anyhow::Result<Self> {
        let (api, settings) = (
            addresses::bind(options.api.unwrap_or(addresses::DEFAULT_API), "--api")?,
            nodeodm::Settings::of(options)?,
        );
        let port = settings.address.map(|address| addresses::bind(address, "--nodeodm")).transpose()?;
        Ok(Self { api, nodeodm: port.map(|port| (port, settings)) })
    }

    pub fn serve(self, node: &Client, ticket: Ticket, folder: &DataFolder) -> anyhow::Result<Access> {
        let token = ticket.secret.api_token();
        // Any node may have to send the webhooks of one that has died.
        tokio::spawn(nodeodm::send_webhooks(node.clone()));
        let serve_nodeodm =
            |(port, settings)| serve(port, nodeodm::router(node.clone(), settings, &token, &folder.path));
        let nodeodm = self.nodeodm.map(serve_nodeodm).transpose()?;
        Ok(Access { url: serve(self.api, http::router(node.clone(), ticket))?, token, nodeodm })
    }
}

/// Returns its URL.
fn serve(port: TcpListener, router: Router) -> std::io::Result<String> {
    let address = addresses::from_this_machine(port.local_addr()?);
    port.set_nonblocking(true)?;
    tokio::spawn(http::serve(tokio::net::TcpListener::from_std(port)?, router));
    Ok(format!("http://{address}"))
}
