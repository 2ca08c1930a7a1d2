//! The product as users meet it: real daemons, `meshctl` and workers, on loopback.

mod faults;
mod jobs;
mod packs;
mod refusals;
mod support;
