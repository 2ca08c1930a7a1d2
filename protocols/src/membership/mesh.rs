//! What a service knows of the mesh. Its machines only read it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{AdminState, Members, Placed, Profile, Profiles};
use crate::{NodeId, Time};

/// Storage has the whole catalog, and the scheduler a copy of its active jobs.
pub(crate) struct Mesh<Catalog> {
    pub members: Arc<Members>,
    pub profiles: Profiles,
    pub catalog: Catalog,
    /// By this service's clock, which skips other pauses than the detector's.
    dead_since: BTreeMap<NodeId, Time>,
}

impl<Catalog> Mesh<Catalog> {
    pub fn new(members: Arc<Members>, own: Profile, catalog: Catalog) -> Self {
        let mut mesh = Self {
            members: members.clone(),
            profiles: Profiles::new(own),
            catalog,
            dead_since: BTreeMap::new(),
        };
        mesh.set_members(Time::ZERO, members);
        mesh
    }

    pub fn set_members(&mut self, now: Time, members: Arc<Members>) {
        let dead = members.absent().filter(|&node| members.is_dead(node));
        self.dead_since =
            dead.map(|node| (node, self.dead_since.get(&node).copied().unwrap_or(now))).collect();
        self.members = members;
    }

    pub fn is_dead_for(&self, node: NodeId, now: Time, span: Duration) -> bool {
        self.members.get(node).is_none()
            || self.dead_since.get(&node).is_some_and(|&since| now - since >= span)
    }

    pub fn handle_profiles(&mut self, profiles: Vec<Arc<Profile>>) {
        for profile in profiles {
            self.profiles.learn(&self.members, profile);
        }
    }

    pub fn handle_lost(&mut self, node: NodeId) {
        if self.members.has_left(node) {
            self.profiles.forget(node);
        }
    }

    /// Of the members that are present, and neither drained nor leaving.
    pub fn working_profiles(&self) -> impl Iterator<Item = &Profile> {
        let works =
            |node| self.members.is_present(node) && self.members.admin_state(node) == AdminState::Working;
        self.profiles.all().filter(move |profile| works(profile.node))
    }

    /// The node that starts and stops machines.
    pub fn autoscaler(&self) -> Option<NodeId> {
        let able = self.profiles.all().filter(|profile| profile.grows_mesh).map(|profile| profile.node);
        able.filter(|&node| self.members.is_present(node)).min_by_key(|&node| Placed(0).draw(node))
    }
}
