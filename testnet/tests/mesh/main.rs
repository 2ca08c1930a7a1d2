//! The product as users meet it: real daemons, `meshctl` and workers, on loopback or in network namespaces.

mod as_root;
mod disks;
mod drone;
mod exec;
mod faults;
mod frames;
mod healing;
mod jobs;
mod kills;
mod limits;
mod manual;
mod members;
mod midway;
mod packs;
mod parse;
mod refusals;
mod seqfiles;
mod strangers;
mod stream;
mod support;
mod terrain;
mod up;
mod why;
