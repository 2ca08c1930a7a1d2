//! A node whose file system another program fills to the last byte.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;
use std::process::Command;

use mesh_testnet::{Host, Node, run, until};

use crate::support::*;

const DISK_BYTES: u64 = 64 << 20;

/// A small tmpfs on a node's data folder.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(node: &Node) -> Result<Self> {
        fs::create_dir(node.data_dir())?;
        let options = format!("size={DISK_BYTES},mode=700");
        run(Command::new("mount").args(["-t", "tmpfs", "-o", &options, "testnet"]).arg(node.data_dir()))?
            .text()?;
        Ok(Self(node.data_dir()))
    }

    fn fill(&self) -> Result {
        let mut file = File::options().create(true).append(true).open(self.0.join("ballast"))?;
        let error = io::copy(&mut io::repeat(0).take(2 * DISK_BYTES), &mut file).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
        Ok(())
    }

    fn clear(&self) -> Result {
        Ok(fs::remove_file(self.0.join("ballast"))?)
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

fn start_on_small_disk(flags: &[&str]) -> Result<(Node, SmallDisk)> {
    let mut node = Node::on(Host::loopback())?;
    let disk = SmallDisk::mount(&node)?;
    node.start_again(|daemon| daemon.args(flags))?;
    Ok((node, disk))
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_refuses_new_data_harms_nothing_and_can_be_emptied() -> Result {
    let (mut node, disk) = start_on_small_disk(&["--slots", "0", "--grace", "1s"])?;
    let [kept, dropped, new] = [(1, 3), (2, 16), (3, 2)].map(|(seed, mib)| Folder::of_noise(seed, mib << 20));
    node.ctl(["put", kept.path(), "--name", "kept"])?.text()?;
    node.ctl(["put", dropped.path(), "--name", "dropped"])?.text()?;
    disk.fill()?;
    let too_big = Folder::of_noise(4, 12 << 20);
    assert_refused(&node.ctl(["put", too_big.path()])?, 1, &["space", "meshctl rm"]);
    assert_holds(&node, "kept", &kept)?;

    node.kill();
    disk.fill()?;
    node.restart()?;
    node.ctl(["verify"])?.text()?;
    node.ctl(["rm", "dropped"])?.text()?;
    until("there is room again", || Ok(node.ctl(["put", too_big.path()])?.code == Some(0)))?;
    disk.clear()?;
    until("the room is noticed", || Ok(node.ctl(["put", new.path()])?.code == Some(0)))?;
    assert_holds(&node, "kept", &kept)
}

#[test]
#[ignore = "needs root"]
fn puts_and_jobs_go_round_a_node_whose_disk_stays_full() -> Result {
    let (mut full, disk) = start_on_small_disk(&["--slots", "1", "--storage", "1TB"])?;
    let others = [full.invite(ONE_SLOT)?, full.invite(ONE_SLOT)?];
    full.await_alive(3)?;
    fs::remove_file(full.data_dir().join("reserve"))?;
    disk.fill()?;
    let (input, big) = (Folder::of_pictures(80, 100), Folder::of_noise(1, 8 << 20));
    let pack = full.ctl(["put", big.path()])?.text()?;
    assert_eq!(submit(&full, &input, &[])?.text()?, undisturbed(&input)?);
    assert_holds(&others[0], &pack, &big)?;

    disk.clear()?;
    full.restart()?;
    full.await_alive(3)?;
    await_sound(&full)
}
