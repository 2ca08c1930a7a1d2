//! Faults that only root can make. `scripts/test` runs them where it can.

mod full_disk;
mod partitions;
