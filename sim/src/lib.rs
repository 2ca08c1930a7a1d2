//! The mesh's state machines on a virtual clock, network and disk.
