//! The replies that list what this node knows.

use crate::catalog::Item;
use crate::catalog::Mesh;
use crate::client::{CopiesView, NameView, NodeView, Reply};
use crate::machine::Tally;
use crate::membership::Member;
use crate::message::Nack;
use crate::{ChunkId, PackId};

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
