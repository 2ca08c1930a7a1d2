//! A compute mesh with no master.
