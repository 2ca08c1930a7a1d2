//! The mailboxes of a node's three services. Each keeps its order, and may be slow or stand still.

use std::collections::VecDeque;
use std::time::Duration;

use mesh_protocols::{Event, Input, ServiceKind};

use super::{Action, World};

#[derive(Default)]
pub(super) struct Mailbox {
    inputs: VecDeque<Input>,
    /// Nothing is taken from it before.
    pub stalled_until: Option<Duration>,
}

impl World {
    pub(super) fn feed(&mut self, index: usize, event: Event) {
        let boot = self.machines[index].boot;
        for (to, input) in event.route() {
            if self.machines[index].boot == boot {
                self.post(index, to, input, Duration::ZERO);
            }
        }
    }

    pub(super) fn post_mail(&mut self, index: usize, to: ServiceKind, mail: Input) {
        let delay = self.up_to(self.weather.max_mail_delay);
        self.post(index, to, mail, delay);
    }

    /// The service handles nothing for this long, as if one input had taken it.
    pub fn stall(&mut self, index: usize, service: ServiceKind, span: Duration) {
        let machine = &mut self.machines[index];
        let Some(process) = &mut machine.process else { return };
        let until = &mut process.mailboxes[service as usize].stalled_until;
        (*until, machine.upsets) = ((*until).max(Some(self.now + span)), machine.upsets + 1);
        self.schedule(index, span, Action::Serve(service));
        self.tell(format_args!("m{index}'s {service:?} is busy for {span:?}"));
    }

    fn post(&mut self, index: usize, to: ServiceKind, input: Input, delay: Duration) {
        let Some(process) = &mut self.machines[index].process else { return };
        let mailbox = &mut process.mailboxes[to as usize];
        if mailbox.inputs.is_empty() && mailbox.stalled_until.is_none() && delay.is_zero() {
            return self.serve(index, to, input);
        }
        // The daemon's clock waits for its last tick to be handled.
        let is_tick = |input: &Input| matches!(input, Input::Event(Event::Tick));
        if is_tick(&input) && mailbox.inputs.iter().any(is_tick) {
            return;
        }
        mailbox.inputs.push_back(input);
        if mailbox.inputs.len() == 1 {
            self.schedule(index, delay, Action::Serve(to));
        }
    }

    /// Serves all that waits, unless the service is stalled.
    pub(super) fn empty_mailbox(&mut self, index: usize, service: ServiceKind) {
        let (boot, now) = (self.machines[index].boot, self.now);
        while let machine = &mut self.machines[index]
            && machine.boot == boot
            && let Some(process) = &mut machine.process
        {
            let mailbox = &mut process.mailboxes[service as usize];
            machine.upsets += u32::from(mailbox.stalled_until.take_if(|until| *until <= now).is_some());
            if mailbox.stalled_until.is_some() {
                return;
            }
            let Some(input) = mailbox.inputs.pop_front() else {
                if service == ServiceKind::Membership {
                    process.departed.append(&mut process.departing);
                }
                return;
            };
            self.serve(index, service, input);
        }
    }
}
