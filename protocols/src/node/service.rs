//! What the three services have in common: a clock, a loop over signals, and mail.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::routes::{ServiceKind, route_signal};
use crate::catalog::Gossip;
use crate::client::Refusal;
use crate::machine::{Context, Gauged, Signal};
use crate::membership::Members;
use crate::message::Message;
use crate::testing::{Rare, Sabotage, TableSize};
use crate::{Effect, Event, NodeId, Time};

/// A longer gap between events means that the service was frozen. Its clock skips the rest, or on waking it would
/// take the silence for the others', and declare them dead.
const MAX_STEP: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub enum Input {
    Event(Event),
    Mail(Mail),
}

/// All that one service tells another on one input.
#[derive(Default)]
pub struct Mail {
    /// It is taken before the signals, which may speak of it.
    members: Option<Arc<Members>>,
    signals: Vec<Signal>,
}

impl fmt::Debug for Mail {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_list()
            .entries(self.members.as_ref().map(|_| "members"))
            .entries(&self.signals)
            .finish()
    }
}

/// The effects are to be carried out in order, and before the mail is sent: a row that is saved here is then covered by
/// any sync that the mail leads to.
pub struct Response {
    pub effects: Vec<Effect>,
    pub mail: Vec<(ServiceKind, Input)>,
}

/// The machines of one service, and which of them gets what.
pub(super) trait Machines: Send {
    fn members(&self) -> &Arc<Members>;

    fn set_members(&mut self, cx: &mut Context, members: Arc<Members>);

    fn handle_event(&mut self, cx: &mut Context, event: Event);

    fn handle_message(&mut self, cx: &mut Context, from: NodeId, message: Message);

    fn handle_signal(&mut self, cx: &mut Context, signal: Signal);

    /// Starts whatever the last changes have made possible. It is called until it raises no signal.
    fn start_work(&mut self, _cx: &mut Context) {}

    /// Called once for each input, when all else has settled.
    fn finish(&mut self, _cx: &mut Context) {}

    fn table_sizes(&self) -> Vec<TableSize> {
        Vec::new()
    }
}

pub struct Service {
    kind: ServiceKind,
    cx: Context,
    machines: Box<dyn Machines>,
    /// The snapshot that the other services were last given.
    published: Option<Arc<Members>>,
    /// The driver's time at the last input.
    last_input_at: Time,
    has_stopped: bool,
}

impl Service {
    pub(super) fn new(kind: ServiceKind, cx: Context, machines: impl Machines + 'static) -> Self {
        let published = (kind == ServiceKind::Membership).then(|| machines.members().clone());
        Self {
            kind,
            cx,
            machines: Box::new(machines),
            published,
            last_input_at: Time::ZERO,
            has_stopped: false,
        }
    }

    pub fn kind(&self) -> ServiceKind {
        self.kind
    }

    /// `now` must never go back.
    pub fn handle(&mut self, now: Time, input: Input) -> Response {
        if self.has_stopped {
            let result = Err(Refusal::stopping());
            let effects = match input {
                Input::Event(Event::Request { id, .. }) => vec![Effect::Reply { id, result }],
                _ => Vec::new(),
            };
            return Response { effects, mail: Vec::new() };
        }
        let step = now - std::mem::replace(&mut self.last_input_at, now);
        self.cx.now += step.min(MAX_STEP);
        if step > MAX_STEP {
            self.cx.reach(Rare::PauseSkipped);
        }
        self.take(input);
        let mut outbox = <[Mail; 3]>::default();
        if !self.has_stopped {
            self.settle(&mut outbox);
        }
        let is_news = |(_, mail): &(_, Mail)| mail.members.is_some() || !mail.signals.is_empty();
        let mail = ServiceKind::ALL.into_iter().zip(outbox).filter(is_news);
        let mail = mail.map(|(to, mail)| (to, Input::Mail(mail))).collect();
        Response { effects: std::mem::take(&mut self.cx.effects), mail }
    }

    /// For the simulator, which checks that none grows without bound, and that all empty when work ends.
    pub fn table_sizes(&self) -> Vec<TableSize> {
        self.machines.table_sizes()
    }

    #[cfg(feature = "sabotage")]
    pub fn sabotage(&mut self, fault: Sabotage) {
        self.cx.sabotage = Some(fault);
    }

    fn take(&mut self, input: Input) {
        let cx = &mut self.cx;
        match input {
            Input::Event(Event::Received { from, message }) => self.receive(from, message),
            Input::Event(event) => {
                if let Event::Gauges { free_disk, unix_ms, .. } = event {
                    cx.gauged = Gauged { at: cx.now, unix_ms, free_disk };
                }
                self.has_stopped = matches!(event, Event::Stop);
                self.machines.handle_event(cx, event);
            }
            Input::Mail(Mail { members, signals }) => {
                members.into_iter().for_each(|members| self.machines.set_members(cx, members));
                signals.into_iter().for_each(|signal| self.deliver(signal));
            }
        }
    }

    fn receive(&mut self, from: NodeId, message: Message) {
        let (cx, members) = (&mut self.cx, self.machines.members());
        if members.has_left(from) && !cx.is_sabotaged(Sabotage::HearDepartedNode) {
            cx.reach(Rare::DepartedNodeRefused);
            // Two nodes that have each been removed by the other must not answer for ever.
            if !matches!(message, Message::Catalog(_)) {
                Gossip::dismiss(cx, from);
            }
            return;
        }
        if members.is_unreachable(from) {
            match self.kind {
                ServiceKind::Membership => self.machines.handle_signal(cx, Signal::Heard(from)),
                _ => cx.signal(Signal::Heard(from)),
            }
        }
        self.machines.handle_message(cx, from, message);
    }

    fn deliver(&mut self, signal: Signal) {
        let (me, cx) = (self.cx.me, &mut self.cx);
        match signal {
            Signal::Loopback(message) => self.machines.handle_message(cx, me, message),
            signal => self.machines.handle_signal(cx, signal),
        }
    }

    fn settle(&mut self, outbox: &mut [Mail; 3]) {
        self.route_signals(outbox);
        loop {
            self.machines.start_work(&mut self.cx);
            if !self.route_signals(outbox) {
                break;
            }
        }
        self.machines.finish(&mut self.cx);
        self.route_signals(outbox);
        let members = self.machines.members();
        if let Some(published) = self.published.as_mut().filter(|published| !Arc::ptr_eq(published, members))
        {
            *published = members.clone();
            for to in [ServiceKind::Scheduler, ServiceKind::Storage] {
                outbox[to as usize].members = Some(members.clone());
            }
        }
    }

    /// Returns whether any was for this service.
    fn route_signals(&mut self, outbox: &mut [Mail; 3]) -> bool {
        let mut has_delivered = false;
        while let Some(signal) = self.cx.signals.pop_front() {
            for (to, signal) in route_signal(self.kind, signal) {
                if to == self.kind {
                    has_delivered = true;
                    self.deliver(signal);
                } else {
                    outbox[to as usize].signals.push(signal);
                }
            }
        }
        has_delivered
    }
}
