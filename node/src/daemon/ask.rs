//! Requests of the node, for the modules that serve HTTP.

/// Makes a request whose reply is known to be the variant named.
macro_rules! ask {
    ($node:expr, $request:expr, $variant:ident) => {
        match $node.request($request).await? {
            mesh_protocols::client::Reply::$variant(value) => value,
            other => unreachable!("the node gave {other:?} for a {}", stringify!($variant)),
        }
    };
}

pub(super) use ask;
