//! The replies that list what this node knows.

use crate::catalog::Mesh;
use crate::catalog::{Item, JobRecord};
use crate::client::{CopiesView, JobPhase, JobView, NameView, NodeView, Reply};
use crate::job::Progress;
use crate::machine::Tally;
use crate::membership::Member;
use crate::message::Nack;
use crate::{ChunkId, PackId};

pub(super) fn job(mesh: &Mesh, record: &JobRecord, progress: Progress) -> JobView {
    let is_queued = progress.tasks.total == 0 && mesh.catalog.as_ref().is_queued(record.id);
    let phase = record.outcome.clone().map_or(JobPhase::Active(progress), JobPhase::Ended);
    JobView { id: record.id, spec: record.spec.clone(), phase, is_queued, labels: record.labels.clone() }
}

pub(super) fn listed<'a>(mesh: &Mesh, records: impl IntoIterator<Item = &'a JobRecord>) -> Reply {
    Reply::Jobs(records.into_iter().map(|record| job(mesh, record, Progress::default())).collect())
}

pub(super) fn nodes(mesh: &Mesh) -> Reply {
    let view = |member: &Member| NodeView {
        member: member.clone(),
        state: mesh.members.state(member.id),
        admin_state: mesh.members.admin_state(member.id),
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
    faults.extend(absent.map(|&node| (node, Nack::Unreachable)));
    faults.retain(|(_, nack)| *nack != Nack::Lacks && (nack.is_answer() || sound.len() < wanted));
    Reply::Copies(CopiesView { wanted: wanted as u8, sound, faults })
}
