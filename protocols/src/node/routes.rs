//! Which service gets each event, message and signal. The daemon and the simulator both go by this table.

use super::Input;
use crate::Event;
use crate::machine::{Signal, Waiter};
use crate::message::{Message, Question};

use self::ServiceKind::{Membership, Scheduler, Storage};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ServiceKind {
    Scheduler,
    Storage,
    Membership,
}

impl ServiceKind {
    /// In the order of stopping: the node hands its tasks back before it says that it has gone.
    pub const ALL: [Self; 3] = [Scheduler, Storage, Membership];
}

impl Event {
    pub fn route(self) -> impl Iterator<Item = (ServiceKind, Input)> {
        let services: &[_] = match &self {
            Self::Tick | Self::Stop => &ServiceKind::ALL,
            Self::Gauges { .. } => &[Scheduler, Storage],
            Self::Received { message, .. } => of_message(message),
            Self::Introduced(_) | Self::Unreadable { .. } | Self::Unreachable(_) | Self::Moved(_) => {
                &[Membership]
            }
            Self::Request { .. }
            | Self::ChunkRead { .. }
            | Self::ChunkWritten { .. }
            | Self::RowsSynced { .. }
            | Self::RowLoaded { .. } => &[Storage],
            Self::Relayed(_)
            | Self::Provided(_)
            | Self::Greeted { .. }
            | Self::Worker { .. }
            | Self::WorkerMemory { .. }
            | Self::WorkerDied { .. } => &[Scheduler],
        };
        to_each(services, self).map(|(to, event)| (to, Input::Event(event)))
    }
}

/// `own` is the service that sends it.
pub(super) fn route_signal(own: ServiceKind, signal: Signal) -> impl Iterator<Item = (ServiceKind, Signal)> {
    let services: &[_] = match &signal {
        Signal::Loopback(message) => of_message(message),
        Signal::Call(..) | Signal::Returned(..) => std::slice::from_ref(&ServiceKind::ALL[own as usize]),
        Signal::Greet(_) | Signal::Heard(_) => &[Membership],
        Signal::Met(_) | Signal::AdminStateChanged(..) | Signal::OwnProfile(_) => &[Storage, Membership],
        Signal::Lost(_) | Signal::Profiles(_) => &[Scheduler, Storage],
        Signal::Fetched(
            Waiter::Client(_) | Waiter::Fetcher(_) | Waiter::Repair(_) | Waiter::Link | Waiter::Nobody,
            ..,
        )
        | Signal::Fetch(..)
        | Signal::Prefetch(..)
        | Signal::Arrived(_)
        | Signal::Stored(_)
        | Signal::Damaged(_)
        | Signal::AnswerOnceSynced(..)
        | Signal::Announce { .. }
        | Signal::SetAdminState { .. }
        | Signal::Unpinned
        | Signal::JobChanged { .. }
        | Signal::Drained(_) => &[Storage],
        Signal::Fetched(
            Waiter::Preparing(_)
            | Waiter::Worker(_)
            | Waiter::Write(..)
            | Waiter::Queue(..)
            | Waiter::Leader(..),
            ..,
        )
        | Signal::Prefetched(..)
        | Signal::ActiveJob { .. }
        | Signal::Offered(_)
        | Signal::StorageFigures(_)
        | Signal::Rekeyed(_)
        | Signal::News(..)
        | Signal::HandedBack(..) => &[Scheduler],
    };
    to_each(services, signal)
}

fn of_message(message: &Message) -> &'static [ServiceKind] {
    match message {
        Message::Swim(_)
        | Message::Hello(_)
        | Message::Welcome(_)
        | Message::Members(_)
        | Message::Incompatible(_)
        | Message::Profiles { .. } => &[Membership],
        Message::Answer { id, .. } if id % 2 == 1 => &[Scheduler],
        Message::Ask {
            question:
                Question::Progress(_) | Question::Checkup { .. } | Question::Add(..) | Question::Outputs { .. },
            ..
        }
        | Message::Assign(_)
        | Message::Steal { .. }
        | Message::StolenWork { .. }
        | Message::Report(_)
        | Message::Receipt { .. }
        | Message::Append(_)
        | Message::Appended { .. } => &[Scheduler],
        Message::Catalog(_)
        | Message::Ask { .. }
        | Message::Answer { .. }
        | Message::Remember { .. }
        | Message::UploadClosed { .. } => &[Storage],
    }
}

/// The last gets the value itself, so most values are never copied.
fn to_each<T: Clone>(services: &'static [ServiceKind], value: T) -> impl Iterator<Item = (ServiceKind, T)> {
    services.iter().copied().zip(std::iter::repeat_n(value, services.len()))
}

/// A service is handed only what the table gives it.
pub(super) fn misrouted(what: impl std::fmt::Debug) {
    debug_assert!(false, "the wrong service got {what:?}");
}
