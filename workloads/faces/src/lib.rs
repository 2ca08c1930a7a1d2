//! The faces workload.
