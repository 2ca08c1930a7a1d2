//! The replies that list what this node knows.

use crate::canvass::Tally;
use crate::catalog::{Item, JobRecord};
use crate::client::{CopiesView, Course, JobView, NameView, NodeView, Reply};
use crate::job::Progress;
use crate::membership::Member;
use crate::message::Miss;
use crate::node::Mesh;
use crate::{ChunkId, NodeId, PackId};

/// The rest are given once these have been reported.
const MAX_UNREPORTED: usize = 64;

pub(super) fn job(mesh: &Mesh, record: &JobRecord, progress: Progress) -> JobView {
    let is_queued = progress.tasks.total == 0 && mesh.catalog.is_queued(record.id);
    let course = record.verdict.clone().map_or(Course::Underway(progress), Course::Ended);
    JobView { id: record.id, spec: record.spec.clone(), course, is_queued, sequels: record.sequels.clone() }
}

pub(super) fn listed<'a>(mesh: &Mesh, records: impl Iterator<Item = &'a JobRecord>) -> Reply {
    Reply::Jobs(records.map(|record| job(mesh, record, Progress::default())).collect())
}

pub(super) fn jobs(mesh: &Mesh) -> Reply {
    let records = mesh
        .catalog
        .items()
        .filter_map(|item| if let Item::Job(record) = item { Some(&**record) } else { None });
    listed(mesh, records)
}

/// The node that took a job is the likeliest to reach its client. While that is away, the job's lead stands in.
pub(super) fn unreported(mesh: &Mesh, me: NodeId) -> Reply {
    let is_own = |record: &&JobRecord| {
        let taker = record.spec.docket.as_ref().map(|docket| docket.taker);
        let present = taker.filter(|&taker| taker == me || mesh.members.is_present(taker));
        present.or_else(|| mesh.members.keepers(record.id).first().copied()) == Some(me)
    };
    listed(mesh, mesh.catalog.unreported().filter(is_own).take(MAX_UNREPORTED))
}

pub(super) fn nodes(mesh: &Mesh) -> Reply {
    let view = |member: &Member| NodeView {
        member: member.clone(),
        state: mesh.members.state(member.id),
        standing: mesh.members.standing(member.id),
        profile: mesh.profiles.get(member.id).cloned(),
    };
    let mut views: Vec<_> = mesh.members.all().chain(mesh.members.departed()).map(view).collect();
    views.sort_by_key(|view| view.member.id != mesh.profiles.own().node);
    Reply::Nodes(views)
}

pub(super) fn names(mesh: &Mesh) -> Reply {
    let records = mesh
        .catalog
        .items()
        .filter_map(|item| if let Item::Name(record) = item { Some(record) } else { None });
    let views = records.flat_map(|record| record.listed()).map(|(name, pin)| NameView {
        name: name.parse::<PackId>().is_err().then_some(name),
        pack: pin.pack,
        replicas: pin.replicas,
    });
    Reply::Names(views.collect())
}

pub(super) fn copies(mesh: &Mesh, id: ChunkId, replicas: u8, tally: Tally) -> Reply {
    let (ranking, sound) = (mesh.members.ranking(id), Vec::from_iter(tally.agreed()));
    let wanted = ranking.len().clamp(1, replicas.into());
    let mut faults = tally.no;
    let absent = ranking.iter().take(wanted).filter(|&&node| !mesh.members.is_present(node));
    faults.extend(absent.map(|&node| (node, Miss::Unreachable)));
    faults.retain(|(_, miss)| *miss != Miss::Lacks && (miss.is_answer() || sound.len() < wanted));
    Reply::Copies(CopiesView { wanted: wanted as u8, sound, faults })
}
