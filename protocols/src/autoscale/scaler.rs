//! The leader's rounds: list the machines, stop those that have no node, and start those that waiting work needs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::demand::Demand;
use super::{Denial, Growth, Listed, ProviderCall, ProviderReply, Size, name_prefix, number_in};
use crate::coordinator::Mesh;
use crate::machine::{Context, Signal};
use crate::membership::AdminState;
use crate::{Effect, LogLine, NodeId, Secret, Ticket, Time};

const LOOK_PERIOD: Duration = Duration::from_secs(1);
/// Between lists while something is changing, and otherwise.
const BUSY_REST: Duration = Duration::from_secs(2);
const CALM_REST: Duration = Duration::from_secs(60);
/// A machine may be pending for hours, so the rest grows to this part of the time for which nothing has happened.
const REST_SHARE: u32 = 4;
/// A node that has just started, or taken over, first hears who else is up.
const TAKEOVER: Duration = Duration::from_secs(3);
/// A cloud's list may lack a machine that has just been started.
const LISTING_LAG: Duration = Duration::from_secs(20);
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const MAX_PAUSE: Duration = Duration::from_secs(300);
const MAX_PROVIDER_CALLS: usize = 8;
const TICKET_ADDRESSES: usize = 16;
const NOTICE_COPIES: u8 = 3;

/// One that is listed, or has just been started.
struct Machine {
    /// Known if this node started it.
    size: Option<Size>,
    /// Its node, once that has been seen.
    node: Option<NodeId>,
    /// When it was started, first listed, or last seen pending or with its node.
    heard_at: Time,
    is_pending: bool,
    is_listed: bool,
    /// A stop that fails waits, so that others get their turn.
    stop_at: Time,
}

#[derive(Clone, PartialEq)]
struct Trouble {
    text: String,
    /// It does not pass by itself, as a quota does.
    is_fault: bool,
}

#[derive(Default)]
struct Term {
    machines: BTreeMap<u16, Machine>,
    demand: Demand,
    listed_at: Option<Time>,
    began_at: Time,
    /// Since when something has been awaited, with no machine started or stopped.
    waiting_since: Option<Time>,
    /// A size that the provider has denied, with the time of the next try and the pause after that.
    denied: BTreeMap<String, (Time, Duration)>,
    trouble: Option<Trouble>,
}

pub(crate) struct Scaler {
    growth: Growth,
    prefix: String,
    /// While this node leads.
    term: Option<Term>,
    provider_calls: usize,
    look_at: Time,
}

impl Scaler {
    pub fn new(growth: Growth, secret: &Secret) -> Self {
        Self { growth, prefix: name_prefix(secret), term: None, provider_calls: 0, look_at: Time::ZERO }
    }

    pub fn tick(&mut self, cx: &mut Context, mesh: &mut Mesh) {
        if !cx.due(&mut self.look_at, LOOK_PERIOD) {
            return;
        }
        if mesh.autoscaler() != Some(cx.me) {
            self.term = None;
        } else {
            let term = self.term.get_or_insert_with(|| Term { began_at: cx.now, ..Term::default() });
            term.demand.observe(cx.now, mesh, &self.growth);
            term.note_nodes(cx.now, mesh);
            let waited = term.time_waited(cx.now, mesh);
            let rest = waited.map_or(CALM_REST, |waited| (waited / REST_SHARE).clamp(BUSY_REST, CALM_REST));
            if self.provider_calls == 0
                && cx.now >= term.listed_at.map_or(term.began_at + TAKEOVER, |at| at + rest)
            {
                if term.listed_at.replace(cx.now).is_none() {
                    cx.log(LogLine::info(
                        "fleet_led",
                        "this node now starts and stops the mesh's machines".into(),
                    ));
                }
                self.send(cx, ProviderCall::List { prefix: self.prefix.clone() });
            }
        }
        let trouble = self.term.as_ref().and_then(|term| term.trouble(mesh));
        let is_failing = trouble.as_ref().is_some_and(|trouble| trouble.is_fault);
        let growth =
            trouble.map(|trouble| trouble.text).or_else(|| self.term.as_ref()?.describe(&self.growth));
        let own = mesh.profiles.own();
        if (&growth, is_failing) != (&own.growth, own.is_growth_failing) {
            let own = mesh.profiles.edit_own();
            (own.growth, own.is_growth_failing) = (growth, is_failing);
        }
    }

    pub fn handle_provided(
        &mut self,
        cx: &mut Context,
        mesh: &Mesh,
        secret: Secret,
        provided: ProviderReply,
    ) {
        self.provider_calls = self.provider_calls.saturating_sub(1);
        let Some(term) = &mut self.term else { return };
        match provided {
            ProviderReply::Listed(Ok(listed)) => {
                term.take_list(cx, &listed, &secret);
                term.note_nodes(cx.now, mesh);
                term.remove_lost_nodes(cx, mesh);
                term.demand.observe(cx.now, mesh, &self.growth);
                self.reconcile(cx, mesh, secret);
            }
            ProviderReply::Listed(Err(cause)) => {
                term.complain(cx, format!("the machines cannot be listed: {cause}"), true)
            }
            ProviderReply::Started { name, outcome } => {
                let Some(number) = number_in(&name, &secret) else { return };
                term.handle_started(cx, number, outcome);
            }
            ProviderReply::Stopped { name, outcome: Err(cause) } => {
                let machine = number_in(&name, &secret).and_then(|number| term.machines.get_mut(&number));
                machine.into_iter().for_each(|machine| machine.stop_at = cx.now + FIRST_PAUSE);
                term.complain(cx, format!("machine {name} cannot be stopped: {cause}"), true)
            }
            ProviderReply::Stopped { name, outcome: Ok(()) } => {
                let Some(number) = number_in(&name, &secret) else { return };
                cx.log(LogLine::info("machine_stopped", format!("machine {number} is stopped")));
                if let Some(machine) = term.machines.remove(&number).filter(|machine| !machine.is_pending) {
                    term.note_end(cx, machine);
                }
            }
        }
    }

    fn reconcile(&mut self, cx: &mut Context, mesh: &Mesh, secret: Secret) {
        let Some(term) = &mut self.term else { return };
        let has_no_use = |machine: &Machine| match machine.node {
            _ if cx.now < machine.stop_at => false,
            _ if machine.is_pending => {
                term.demand.is_empty() && cx.now >= term.began_at + self.growth.patience
            }
            Some(node) if mesh.members.has_left(node) => true,
            _ => cx.now - machine.heard_at >= self.growth.boot_time,
        };
        let spent = term.machines.iter().filter(|(_, machine)| machine.is_listed && has_no_use(machine));
        let name = |number: u16| format!("{}{number}", self.prefix);
        let mut provider_calls =
            Vec::from_iter(spent.map(|(&number, _)| ProviderCall::Stop { name: name(number) }));
        provider_calls.truncate(MAX_PROVIDER_CALLS / 2);

        let coming = term.machines.values().filter(|machine| machine.node.is_none());
        let coming = coming.map(|machine| machine.size.clone()).collect();
        let is_available =
            |size: &Size| term.denied.get(&size.name).is_none_or(|&(until, _)| cx.now >= until);
        let sizes = term.demand.sizes_wanted(mesh, &self.growth, coming, is_available);
        let free = Vec::from_iter(
            (1..=self.growth.max_machines).filter(|number| !term.machines.contains_key(number)),
        );
        let room = usize::from(self.growth.max_machines).saturating_sub(term.machines.len());
        for (number, size) in
            free.into_iter().zip(sizes).take(room.min(MAX_PROVIDER_CALLS - provider_calls.len()))
        {
            term.machines.insert(number, Machine { size: Some(size.clone()), ..Machine::new(cx.now) });
            provider_calls.push(ProviderCall::Start {
                name: name(number),
                size,
                ticket: ticket(mesh, secret),
            });
        }
        provider_calls.into_iter().for_each(|provider_call| self.send(cx, provider_call));
    }

    fn send(&mut self, cx: &mut Context, provider_call: ProviderCall) {
        self.provider_calls += 1;
        if let Some(term) = self.term.as_mut().filter(|_| !matches!(provider_call, ProviderCall::List { .. }))
        {
            term.waiting_since = None;
        }
        cx.emit(Effect::Provide(provider_call));
    }
}

impl Machine {
    fn new(now: Time) -> Self {
        Self { size: None, node: None, heard_at: now, is_pending: false, is_listed: false, stop_at: now }
    }
}

impl Term {
    /// `None` if nothing is about to change.
    fn time_waited(&mut self, now: Time, mesh: &Mesh) -> Option<Duration> {
        let has_lost_node =
            mesh.members.all().any(|node| node.rented.is_some() && !mesh.members.is_present(node.id));
        let is_changing = self.demand.is_overdue()
            || has_lost_node
            || self.machines.values().any(|machine| machine.heard_at < now);
        self.waiting_since = self.waiting_since.or(Some(now)).filter(|_| is_changing);
        Some(now - self.waiting_since?)
    }

    fn note_nodes(&mut self, now: Time, mesh: &Mesh) {
        let is_known = |node| mesh.members.is_present(node) && mesh.profiles.get(node).is_some();
        for member in mesh.members.all().filter(|member| is_known(member.id)) {
            if let Some(number) = member.rented {
                let machine = self.machines.entry(number).or_insert(Machine::new(now));
                if let Some(size) = machine.size.as_ref().filter(|_| machine.node.is_none()) {
                    self.denied.retain(|denied, (until, _)| *denied != size.name || now < *until);
                }
                (machine.node, machine.heard_at, machine.is_pending) = (Some(member.id), now, false);
            }
        }
    }

    fn take_list(&mut self, cx: &mut Context, listed: &[Listed], secret: &Secret) {
        let now = cx.now;
        let numbered =
            listed.iter().filter_map(|entry| Some((number_in(&entry.name, secret)?, entry.is_pending)));
        let numbers = BTreeSet::from_iter(numbered.clone().map(|(number, _)| number));
        let may_lag = |machine: &Machine| {
            !machine.is_listed && machine.node.is_none() && now - machine.heard_at < LISTING_LAG
        };
        let gone =
            self.machines.extract_if(.., |number, machine| !numbers.contains(number) && !may_lag(machine));
        Vec::from_iter(gone).into_iter().for_each(|(_, machine)| self.note_end(cx, machine));
        for (number, is_pending) in numbered {
            let machine = self.machines.entry(number).or_insert(Machine::new(now));
            if is_pending || machine.is_pending {
                machine.heard_at = now;
            }
            (machine.is_listed, machine.is_pending) = (true, is_pending);
        }
        if self.denied.is_empty() || self.demand.is_empty() {
            (self.denied, self.trouble) = Default::default();
        }
    }

    /// A dead member would hold up collection for ever.
    fn remove_lost_nodes(&self, cx: &mut Context, mesh: &Mesh) {
        let now = cx.now;
        for member in mesh.members.all().filter(|member| mesh.is_dead_for(member.id, now, TAKEOVER)) {
            let is_replaced = |machine: &Machine| machine.node.is_some_and(|node| node != member.id);
            if member.rented.is_some_and(|number| self.machines.get(&number).is_none_or(is_replaced)) {
                let line = format!("the machine of node {} has gone", mesh.members.describe(member.id));
                cx.log(LogLine::warning("machine_lost", line).of_peer(member.id));
                cx.signal(Signal::SetAdminState {
                    node: member.id,
                    state: AdminState::Left,
                    replicas: NOTICE_COPIES,
                });
            }
        }
    }

    fn handle_started(&mut self, cx: &mut Context, number: u16, outcome: Result<(), Denial>) {
        let Some(machine) = self.machines.get_mut(&number) else { return };
        let size = machine.size.as_ref().map(|size| size.name.clone()).unwrap_or_default();
        let Err(denial) = outcome else {
            machine.heard_at = cx.now;
            return cx.log(LogLine::info(
                "machine_started",
                format!("machine {number} is started, of size {size}"),
            ));
        };
        // If it has started all the same, the next list shows it.
        self.machines.remove(&number);
        self.deny(cx, size, denial);
    }

    /// Starting another at once would only fail in the same way.
    fn note_end(&mut self, cx: &mut Context, machine: Machine) {
        if let (Some(size), None) = (machine.size, machine.node) {
            let cause = "it ended before its node joined; check that it has meshd, and can reach the mesh";
            self.deny(cx, size.name, Denial::Failed(cause.into()));
        }
    }

    fn deny(&mut self, cx: &mut Context, size: String, denial: Denial) {
        let (until, pause) = self.denied.entry(size.clone()).or_insert((Time::ZERO, FIRST_PAUSE));
        if cx.now >= *until {
            (*until, *pause) = (cx.now + *pause, MAX_PAUSE.min(2 * *pause));
        }
        let text = match &denial {
            Denial::Quota => format!("the provider's quota allows no more machines of size {size} for now"),
            Denial::Failed(cause) => format!("a machine of size {size} cannot be started: {cause}"),
        };
        self.complain(cx, text, denial != Denial::Quota);
    }

    fn complain(&mut self, cx: &mut Context, text: String, is_fault: bool) {
        let trouble = Trouble { text, is_fault };
        if self.trouble.replace(trouble.clone()).as_ref() != Some(&trouble) {
            cx.log(LogLine::warning("provider_fault", trouble.text));
        }
    }

    fn trouble(&self, mesh: &Mesh) -> Option<Trouble> {
        self.trouble.clone().or_else(|| Some(Trouble { text: self.demand.mismatch(mesh)?, is_fault: true }))
    }

    fn describe(&self, growth: &Growth) -> Option<String> {
        let is_full = self.machines.len() >= growth.max_machines.into() && self.demand.is_overdue();
        match self.machines.values().filter(|machine| machine.node.is_none()).count() {
            0 => is_full.then(|| format!("the mesh has its max-machines of {}", growth.max_machines)),
            1 => Some("a machine is starting".into()),
            coming => Some(format!("{coming} machines are starting")),
        }
    }
}

/// It names several nodes, as this one may be gone by the time that the machine is up.
fn ticket(mesh: &Mesh, secret: Secret) -> Ticket {
    let others = mesh.members.all().filter(|node| node.rented.is_none() && mesh.members.is_present(node.id));
    let mut addresses = mesh.members.me().addresses.clone();
    for address in others.filter_map(|member| member.addresses.first()) {
        if addresses.len() < TICKET_ADDRESSES && !addresses.contains(address) {
            addresses.push(address.clone());
        }
    }
    Ticket { secret, addresses }
}
