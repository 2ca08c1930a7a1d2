//! What a workload implements, and the worker loop that runs it.
