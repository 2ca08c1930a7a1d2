//! Real daemons on loopback, for end-to-end tests and benchmarks.
