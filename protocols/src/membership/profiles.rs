//! Every node's profile. Each alone writes its own, and two nodes swap those of a few members that either has newer.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Detector, Members, Profile, ProfileVersion};
use crate::job::JobSpec;
use crate::machine::{Context, Signal};
use crate::message::Message;
use crate::worker::Device;
use crate::{Effect, JobId, NodeId, codec};

/// So a node's gossip is the same in any larger mesh, and only its news is older.
const COMPARED_MEMBERS: usize = 64;
const GOSSIP_BYTES: usize = 16 << 10;
/// Free memory is news once it has changed by this share.
const MEMORY_STEPS: u64 = 32;

/// Each service has a copy. Membership gossips, and tells the others what it learns.
pub(crate) struct Profiles {
    own: Profile,
    others: BTreeMap<NodeId, Arc<Profile>>,
    with_gpus: BTreeSet<NodeId>,
    /// How many tasks of each job the others have to spare.
    backlogs: BTreeMap<JobId, u128>,
    /// Counts the profiles learnt that had tasks to steal.
    backlogs_learnt: u64,
    /// The place in the member list where the next comparison starts.
    cursor: usize,
}

impl Profiles {
    pub fn new(own: Profile) -> Self {
        let cursor = usize::from(u16::from_le_bytes([own.node.0[0], own.node.0[1]]));
        let (others, with_gpus, backlogs) = Default::default();
        Self { own, others, with_gpus, backlogs, backlogs_learnt: 0, cursor }
    }

    pub fn own(&self) -> &Profile {
        &self.own
    }

    /// For the services that do not write it.
    pub fn copy_own(&mut self, own: &Profile) {
        self.own.clone_from(own);
    }

    pub fn edit_own(&mut self) -> &mut Profile {
        self.own.version.1 += 1;
        &mut self.own
    }

    pub fn set_free_memory(&mut self, bytes: u64) {
        if bytes.abs_diff(self.own.free_memory) > self.own.free_memory / MEMORY_STEPS {
            self.edit_own().free_memory = bytes;
        }
    }

    pub fn get(&self, node: NodeId) -> Option<&Profile> {
        if node == self.own.node { Some(&self.own) } else { self.others.get(&node).map(Arc::as_ref) }
    }

    /// This node's included.
    pub fn all(&self) -> impl Iterator<Item = &Profile> {
        std::iter::once(&self.own).chain(self.others.values().map(Arc::as_ref))
    }

    pub fn backlogs(&self) -> &BTreeMap<JobId, u128> {
        &self.backlogs
    }

    pub fn backlogs_learnt(&self) -> u64 {
        self.backlogs_learnt
    }

    /// Whether the job has both CPUs and GPUs to run on.
    pub fn are_mixed(&self, spec: &JobSpec) -> bool {
        let mut with_gpus = self.with_gpus.iter().filter_map(|&node| self.get(node)).chain([&self.own]);
        with_gpus.any(|node| node.map_slots(spec).gpu > 0)
            && self.all().any(|node| node.map_slots(spec).cpu > 0)
    }

    pub fn forget(&mut self, node: NodeId) {
        self.replace(node, None);
        self.with_gpus.remove(&node);
    }

    /// Returns whether it was news.
    pub fn learn(&mut self, members: &Members, profile: Arc<Profile>) -> bool {
        let node = profile.node;
        if self.version_of(node) >= profile.version || node == self.own.node || members.has_left(node) {
            return false;
        }
        if profile.gpu_count > 0 || profile.abilities.iter().any(|able| able.device != Device::Cpu) {
            self.with_gpus.insert(node);
        }
        self.backlogs_learnt += u64::from(!profile.backlog.is_empty());
        self.replace(node, Some(profile));
        true
    }

    fn replace(&mut self, node: NodeId, profile: Option<Arc<Profile>>) {
        for backlog in profile.iter().flat_map(|profile| &profile.backlog).filter(|backlog| backlog.tasks > 0)
        {
            *self.backlogs.entry(backlog.job).or_default() += u128::from(backlog.tasks);
        }
        let old = match profile {
            Some(profile) => self.others.insert(node, profile),
            None => self.others.remove(&node),
        };
        for backlog in old.iter().flat_map(|profile| &profile.backlog) {
            if let Entry::Occupied(mut tasks) = self.backlogs.entry(backlog.job) {
                *tasks.get_mut() -= u128::from(backlog.tasks);
                if *tasks.get() == 0 {
                    tasks.remove();
                }
            }
        }
    }

    pub fn gossip(&mut self, cx: &mut Context, members: &Members, to: NodeId) {
        let ids = &members.directory().ids;
        let (before, after) = ids.split_at(self.cursor % ids.len());
        // One place is the receiver's.
        self.cursor = before.len() + COMPARED_MEMBERS - 1;
        let in_turn = after.iter().chain(before).take(COMPARED_MEMBERS - 1).copied();
        let compared = [to].into_iter().chain(in_turn.filter(|&node| node != to && node != self.own.node));
        let known = compared.map(|node| (node, self.version_of(node))).collect();
        cx.send(to, Message::Profiles { profiles: vec![self.own.clone()], known });
    }

    pub fn handle_gossip(
        &mut self,
        cx: &mut Context,
        members: &mut Detector,
        from: NodeId,
        profiles: Vec<Profile>,
        theirs: &[(NodeId, ProfileVersion)],
    ) {
        let mut profiles = Vec::from_iter(profiles.into_iter().map(Arc::new));
        let offer = profiles.first().filter(|own| own.node == from && !own.backlog.is_empty()).cloned();
        profiles.retain(|profile| {
            let has_moved = self.get(profile.node).map_or(&[][..], |known| &known.relays) != profile.relays;
            let is_news = self.learn(members, profile.clone());
            if is_news && has_moved {
                cx.emit(Effect::Relays { node: profile.node, relays: profile.relays.clone() });
            }
            is_news
        });
        profiles.iter().for_each(|profile| members.handle_profile(profile));
        if !profiles.is_empty() {
            cx.signal(Signal::Profiles(profiles));
        }
        offer.into_iter().for_each(|offerer| cx.signal(Signal::Offered(offerer)));

        let (mut profiles, mut known, mut bytes) = (Vec::new(), Vec::new(), 0);
        for &(node, version) in theirs.iter().take(COMPARED_MEMBERS) {
            match self.get(node) {
                Some(own) if own.version > version && bytes < GOSSIP_BYTES => {
                    bytes += codec::encoded_len(own);
                    profiles.push(own.clone());
                }
                Some(own) if own.version >= version => {}
                None if version == ProfileVersion::default() || members.has_left(node) => {}
                own => known.push((node, own.map(|own| own.version).unwrap_or_default())),
            }
        }
        if !profiles.is_empty() || !known.is_empty() {
            cx.send(from, Message::Profiles { profiles, known });
        }
    }

    fn version_of(&self, node: NodeId) -> ProfileVersion {
        self.get(node).map(|profile| profile.version).unwrap_or_default()
    }
}
