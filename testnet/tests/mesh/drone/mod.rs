//! `drone` and the NodeODM API, on real daemons.

mod client;
mod colmap;
mod control;
mod nodeodm;
mod odm;
mod outbound;
mod survey;

use mesh_testnet::Node;

use crate::support::*;

fn stand_in(name: &str) -> String {
    format!("{}/stand_ins/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// A blank PNG, with `tail` after its end.
fn blank_photo(tail: &[u8]) -> Vec<u8> {
    let (mut photo, size) = (opencv::core::Vector::new(), 64);
    let blank =
        opencv::core::Mat::new_rows_cols_with_default(size, size, opencv::core::CV_8UC1, 0.into()).unwrap();
    opencv::imgcodecs::imencode_def(".png", &blank, &mut photo).unwrap();
    [photo.as_slice(), tail].concat()
}

fn path_with(name: &str) -> Result<String> {
    Ok(format!("{}:{}", stand_in(name), std::env::var("PATH")?))
}

/// Each with its own flags, and all with the stand-in for ODM.
fn odm_mesh<const N: usize>(flags: [&[&str]; N]) -> Result<[Node; N]> {
    let mut nodes = Vec::<Node>::new();
    for flags in flags {
        let ticket = nodes.first().map(Node::ticket).transpose()?.map(|ticket| ("MESH_JOIN", ticket));
        nodes.push(Node::start_with(|daemon| {
            daemon.args(flags).envs(ticket).env("MESH_ODM", stand_in("odm"))
        })?);
    }
    nodes.iter().try_for_each(|node| node.await_alive(N))?;
    Ok(nodes.try_into().ok().unwrap())
}

/// It holds up the stand-in's run.
struct Gate(Folder);

impl Gate {
    fn new() -> Self {
        Self(Folder::new())
    }

    fn path(&self) -> String {
        self.0.join("open")
    }

    /// The id of the process that has reached it.
    fn visitor(&self) -> Option<u32> {
        std::fs::read_to_string(self.0.join("open.started")).ok()?.parse().ok()
    }

    fn await_visitor(&self) -> Result<u32> {
        mesh_testnet::eventually("ODM runs", || Ok(self.visitor()))
    }

    fn open(&self) {
        self.0.add("open", "");
    }
}
