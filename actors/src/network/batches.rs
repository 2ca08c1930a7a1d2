//! Yamux, with a long message's frames sent in batches.
//!
//! Yamux cuts a message into frames of 16 KiB and flushes after each, which costs an encryption and a system call.
//! Here the flush after a full frame waits one turn of the task, so that the frames which are ready go with it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::{AsyncRead, AsyncWrite};
use libp2p::core::UpgradeInfo;
use libp2p::core::upgrade::{InboundConnectionUpgrade, OutboundConnectionUpgrade};
use libp2p::yamux;

const FULL_FRAME_BYTES: usize = 16 << 10;

/// Peers cannot tell it from plain Yamux.
#[derive(Clone, Default)]
pub(super) struct BatchedYamux(yamux::Config);

impl UpgradeInfo for BatchedYamux {
    type Info = <yamux::Config as UpgradeInfo>::Info;
    type InfoIter = <yamux::Config as UpgradeInfo>::InfoIter;

    fn protocol_info(&self) -> Self::InfoIter {
        self.0.protocol_info()
    }
}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> InboundConnectionUpgrade<T> for BatchedYamux {
    type Output = yamux::Muxer<Batched<T>>;
    type Error = io::Error;
    type Future = futures::future::Ready<io::Result<Self::Output>>;

    fn upgrade_inbound(self, io: T, info: Self::Info) -> Self::Future {
        self.0.upgrade_inbound(Batched { io, expects_more: false }, info)
    }
}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> OutboundConnectionUpgrade<T> for BatchedYamux {
    type Output = yamux::Muxer<Batched<T>>;
    type Error = io::Error;
    type Future = futures::future::Ready<io::Result<Self::Output>>;

    fn upgrade_outbound(self, io: T, info: Self::Info) -> Self::Future {
        self.0.upgrade_outbound(Batched { io, expects_more: false }, info)
    }
}

pub(super) struct Batched<T> {
    io: T,
    expects_more: bool,
}

impl<T: AsyncRead + Unpin> AsyncRead for Batched<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_read(cx, bytes)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Batched<T> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.io).poll_write(cx, bytes);
        self.expects_more |= written.is_ready() && bytes.len() >= FULL_FRAME_BYTES;
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if std::mem::take(&mut self.expects_more) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_close(cx)
    }
}

#[cfg(test)]
mod tests {
    use futures::io::BufWriter;
    use futures::{AsyncWriteExt, FutureExt};

    use super::*;

    #[test]
    fn only_the_flush_after_a_full_frame_waits_and_only_for_one_turn() {
        let io = BufWriter::with_capacity(4 * FULL_FRAME_BYTES, Vec::new());
        let mut batched = Batched { io, expects_more: false };
        let mut sent_after = |len| {
            batched.write_all(&vec![0; len]).now_or_never().unwrap().unwrap();
            batched.flush().now_or_never().map(|_| batched.io.get_ref().len())
        };
        assert_eq!(sent_after(1), Some(1));
        assert_eq!(sent_after(FULL_FRAME_BYTES), None);
        assert_eq!(sent_after(FULL_FRAME_BYTES), None);
        assert_eq!(sent_after(0), Some(1 + 2 * FULL_FRAME_BYTES));
    }
}
