//! A cloud or a cluster manager. It is idempotent by name, as providers must be, and otherwise as bad as they are.

use std::collections::BTreeMap;
use std::time::Duration;

use mesh_protocols::Event;
use mesh_protocols::autoscale::{self, Denial, Growth, Listed, ProviderCall, ProviderReply, Size};

use super::{Action, Fate, Shape, World};
use crate::checks::Invariant;

const PROVIDER_CALL_TIME: Duration = Duration::from_secs(2);
const BOOT_TIME: Duration = Duration::from_secs(8);
const PENDING_TIME: Duration = Duration::from_secs(40);
const LISTING_LAG: Duration = Duration::from_secs(5);

pub struct Rental {
    pub size: Size,
    listed_from: Duration,
    pending_until: Duration,
    /// A dud never boots.
    boots_at: Option<Duration>,
    machine: Option<usize>,
}

#[derive(Default)]
pub struct Provider {
    /// For the nodes that are not rented.
    pub growth: Option<Growth>,
    pub idle_limit: Duration,
    pub quota: Option<usize>,
    /// The name of a size whose quota is spent.
    pub sold_out: Option<String>,
    /// Every machine ends as it is started.
    pub is_broken: bool,
    pub starts: usize,
    /// The chance of each kind of fault.
    pub faults: f64,
    pub rentals: BTreeMap<String, Rental>,
    pub most_rented: usize,
    /// The machine that last sent a provider call.
    pub leader: Option<usize>,
    /// With when each is done, and for which start of which machine. One is carried out even if its sender dies.
    provider_calls: Vec<(Duration, usize, u32, ProviderCall)>,
}

impl World {
    pub(super) fn begin_provider_call(&mut self, index: usize, provider_call: ProviderCall) {
        let done_at = self.now + self.up_to(PROVIDER_CALL_TIME);
        self.provider.provider_calls.push((done_at, index, self.machines[index].boot, provider_call));
        self.provider.leader = Some(index);
    }

    /// To be called a few times a second.
    pub fn run_provider(&mut self) {
        let now = self.now;
        for (_, index, boot, provider_call) in
            Vec::from_iter(self.provider.provider_calls.extract_if(.., |entry| entry.0 <= now))
        {
            let provided = self.do_provider_call(provider_call);
            if self.machines[index].boot == boot {
                self.act(index, Action::Event(Event::Provided(provided)));
            }
        }
        for name in Vec::from_iter(self.provider.rentals.keys().cloned()) {
            self.tend_rental(&name);
        }
    }

    fn do_provider_call(&mut self, provider_call: ProviderCall) -> ProviderReply {
        let (fails, fault) = (self.chance(self.provider.faults), || "a passing fault".to_owned());
        match provider_call {
            ProviderCall::List { .. } if fails => ProviderReply::Listed(Err(fault())),
            ProviderCall::List { .. } => {
                let shown = self.provider.rentals.iter().filter(|(_, rental)| rental.listed_from <= self.now);
                let entry = |(name, rental): (&String, &Rental)| Listed {
                    name: name.clone(),
                    is_pending: self.now < rental.pending_until,
                };
                ProviderReply::Listed(Ok(shown.map(entry).collect()))
            }
            ProviderCall::Start { name, size, ticket } => {
                let most = self.provider.growth.as_ref().map_or(0, |growth| growth.max_machines);
                if !autoscale::number_in(&name, &ticket.secret)
                    .is_some_and(|number| (1..=most).contains(&number))
                {
                    self.violate(Invariant::Machines, format!("{name} is not one of the mesh's names"));
                }
                // It may fail before or after the machine has started.
                let started = if fails && self.chance(0.5) { Ok(()) } else { self.rent(&name, size) };
                ProviderReply::Started {
                    name,
                    outcome: if fails { Err(Denial::Failed(fault())) } else { started },
                }
            }
            ProviderCall::Stop { name } if fails => ProviderReply::Stopped { name, outcome: Err(fault()) },
            ProviderCall::Stop { name } => {
                self.end_rental(&name);
                ProviderReply::Stopped { name, outcome: Ok(()) }
            }
        }
    }

    fn rent(&mut self, name: &str, size: Size) -> Result<(), Denial> {
        self.provider.starts += 1;
        let is_sold_out = self.provider.sold_out.as_ref() == Some(&size.name);
        if self.provider.rentals.contains_key(name) || self.provider.is_broken {
            return Ok(());
        } else if Some(self.provider.rentals.len()) == self.provider.quota || is_sold_out {
            return Err(Denial::Quota);
        }
        self.tell(format_args!("{name} is started, of size {}", size.name));
        let mut after = |limit| {
            self.now + if self.chance(self.provider.faults) { self.up_to(limit) } else { Duration::ZERO }
        };
        let (listed_from, pending_until) = (after(LISTING_LAG), after(PENDING_TIME));
        let boots_at = (!self.chance(self.provider.faults)).then(|| pending_until + self.up_to(BOOT_TIME));
        let provider = &mut self.provider;
        provider
            .rentals
            .insert(name.into(), Rental { size, listed_from, pending_until, boots_at, machine: None });
        provider.most_rented = provider.most_rented.max(provider.rentals.len());
        Ok(())
    }

    fn tend_rental(&mut self, name: &str) {
        let now = self.now;
        let Some(rental) = self.provider.rentals.get_mut(name) else { return };
        if rental.boots_at.take_if(|at| *at <= now).is_some() {
            let Size { slots, gpus, .. } = rental.size;
            let rented = autoscale::number_in(name, &self.machines[0].secret);
            // With nobody to join it stays a dud.
            let sponsor =
                self.pick(self.machines_where(|machine| machine.is_founder && machine.is_running()));
            let shape = Shape { slots, gpus, storage_bytes: 0, rented, ..Shape::default() };
            let machine = sponsor.map(|sponsor| self.add_machine(shape, Some(sponsor)));
            self.provider.rentals.entry(name.into()).and_modify(|rental| rental.machine = machine);
        } else if rental.machine.take_if(|index| !self.machines[*index].is_up()).is_some() && self.chance(0.5)
        {
            // Otherwise it fails to switch itself off.
            self.end_rental(name);
        }
    }

    fn end_rental(&mut self, name: &str) {
        let Some(rental) = self.provider.rentals.remove(name) else { return };
        self.tell(format_args!("{name} has ended"));
        if let Some(index) = rental.machine.filter(|&index| self.machines[index].is_up()) {
            self.crash(index);
            self.machines[index].fate = Fate::Lost;
        }
    }
}
