//! Checks, once a storm is over, all that the mesh acknowledged during it.

use serde_json::Value;

use super::StormReport;
use super::clients::{Job, Put, files, name, pictures};
use crate::{Folder, Node, THOROUGH, run, until};

pub(super) fn packs(nodes: &[Node], puts: &[Put], report: &mut StormReport) -> anyhow::Result<()> {
    let mut listings = Vec::<Vec<Value>>::new();
    until("the nodes list the same names", || {
        let list = |node: &Node| Ok(serde_json::from_value(node.ctl(["ls", "--json"])?.json()?)?);
        listings = nodes.iter().map(list).collect::<anyhow::Result<_>>()?;
        Ok(listings.iter().all(|listing| *listing == listings[0]))
    })?;
    for (put, node) in puts.iter().zip(nodes.iter().cycle()) {
        let (name, out) = (name(put.number), Folder::new());
        let listed =
            listings[0].iter().find(|entry| entry["name"] == name[..]).and_then(|entry| entry["id"].as_str());
        if listed != (!put.is_removed).then_some(&put.id[..]) {
            report
                .losses
                .push(format!("{name}, put as {} (removed: {}), is {listed:?}", put.id, put.is_removed));
        } else if !put.is_removed {
            let fetched = node.ctl(["get", &name, "--out", out.path()])?;
            if out.files() != files(put.number).files() {
                report.losses.push(format!("{name} does not come back: {}", fetched.stderr));
            }
        }
    }
    (report.puts, report.removals) = (puts.len(), puts.iter().filter(|put| put.is_removed).count());
    Ok(())
}

pub(super) fn jobs(nodes: &[Node], jobs: &[Job], report: &mut StormReport) -> anyhow::Result<()> {
    let undisturbed = Node::start(&[])?;
    for (job, node) in jobs.iter().zip(nodes.iter().cycle()) {
        let (input, out) = (pictures(job.number), Folder::new());
        let expected =
            run(undisturbed.ctl_command().args(["submit", "faces", input.path()]).args(THOROUGH))?.text()?;
        match node.ctl(["wait", &job.id, "--out", out.path()]).and_then(|waited| waited.text()) {
            Ok(result) if result == expected => {}
            Ok(result) => {
                report.changed_results.push(format!("job {} gave {result}, not {expected}", job.id))
            }
            Err(error) => report.losses.push(format!("job {}: {error}", job.id)),
        }
    }
    report.jobs = jobs.len();
    Ok(())
}

pub(super) fn copies(node: &Node, report: &mut StormReport) -> anyhow::Result<()> {
    let mut verified = Vec::new();
    let repaired = until("every chunk has its copies", || {
        let output = node.ctl(["verify"])?;
        verified = output.stdout;
        Ok(output.code == Some(0))
    });
    report
        .losses
        .extend(repaired.err().map(|error| format!("{error}: {}", String::from_utf8_lossy(&verified))));
    Ok(())
}
