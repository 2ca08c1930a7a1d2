//! Fixed seeds, deliberate faults, and scripts that each pin one behaviour. All their times are virtual.

mod chains;
mod devices;
mod groups;
mod growth;
mod healing;
mod histories;
mod links;
mod membership;
mod open;
mod program;
mod programs;
mod queues;
mod sabotage;
mod scale;
mod scheduling;
mod services;
mod space;
mod support;
mod waiting;
