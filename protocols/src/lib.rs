//! The mesh's logic as pure state machines, and every wire and stored type.
