//! Runs a few calls to the node at once, while the calling thread finds the next ones.

use std::sync::mpsc::sync_channel;
use std::sync::{Mutex, OnceLock};

use mesh_protocols::DataError;

use super::endpoint::PARALLEL_TRANSFERS;

/// Takes the next item, and fails once an earlier one has.
pub type Feed<'a, T> = &'a mut dyn FnMut(T) -> Result<(), DataError>;

/// Runs `handle` on each item that `produce` feeds. The first failure of `handle` ends both.
pub fn for_each_fed<T: Send, R>(
    handle: impl Fn(T) -> anyhow::Result<()> + Sync,
    produce: impl FnOnce(Feed<'_, T>) -> anyhow::Result<R>,
) -> anyhow::Result<R> {
    let (sender, receiver) = sync_channel(1);
    let (receiver, failure) = (Mutex::new(receiver), OnceLock::new());
    let produced = std::thread::scope(|scope| {
        for _ in 0..PARALLEL_TRANSFERS {
            scope.spawn(|| {
                let items = std::iter::from_fn(|| receiver.lock().ok()?.recv().ok());
                for error in items.filter(|_| failure.get().is_none()).filter_map(|item| handle(item).err()) {
                    drop(failure.set(error));
                }
            });
        }
        let failure = &failure;
        produce(&mut move |item| match failure.get().is_none() && sender.send(item).is_ok() {
            true => Ok(()),
            false => Err(DataError::Unavailable("an earlier call failed".into())),
        })
    });
    failure.into_inner().map_or(produced, Err)
}
