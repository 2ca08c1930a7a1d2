//! The mailboxes of a node's three services. Each keeps its order, and may be slow or stand still.

use std::collections::VecDeque;
use std::time::Duration;

use mesh_protocols::{Event, Input, ServiceKind};

use super::{Action, World};

#[derive(Default)]
pub(super) struct Mailbox {
    inputs: VecDeque<Input>,
    /// Nothing is taken from it before.
    free_at: Duration,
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
        let free_at = &mut process.mailboxes[service as usize].free_at;
        (*free_at, machine.upsets) = ((*free_at).max(self.now + span), machine.upsets + 1);
        self.tell(format_args!("m{index}'s {service:?} is busy for {span:?}"));
    }

    fn post(&mut self, index: usize, to: ServiceKind, input: Input, delay: Duration) {
        let Some(process) = &mut self.machines[index].process else { return };
        let mailbox = &mut process.mailboxes[to as usize];
        let wait = delay.max(mailbox.free_at.saturating_sub(self.now));
        if mailbox.inputs.is_empty() && wait.is_zero() {
            return self.serve(index, to, input);
        }
        // The daemon's clock waits for its last tick to be handled.
        let is_tick = |input: &Input| matches!(input, Input::Event(Event::Tick));
        if is_tick(&input) && mailbox.inputs.iter().any(is_tick) {
            return;
        }
        mailbox.inputs.push_back(input);
        if mailbox.inputs.len() == 1 {
            self.schedule(index, wait, Action::Serve(to));
        }
    }

    /// Serves all that waits, unless the service has been stalled meanwhile.
    pub(super) fn empty_mailbox(&mut self, index: usize, service: ServiceKind) {
        let boot = self.machines[index].boot;
        while self.machines[index].boot == boot
            && let Some(process) = &mut self.machines[index].process
        {
            let mailbox = &mut process.mailboxes[service as usize];
            if mailbox.free_at > self.now {
                let wait = mailbox.free_at - self.now;
                return self.schedule(index, wait, Action::Serve(service));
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
