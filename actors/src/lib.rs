//! Actors that drive the mesh's state machines with sockets, disks and processes.
