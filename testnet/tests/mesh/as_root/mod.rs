//! What only root can set up. `scripts/test` runs them where it can.

mod full_disk;
mod moves;
mod nat;
mod partitions;
mod slurm;
mod unprivileged;
