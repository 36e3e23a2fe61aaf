//! Lets the caller of a long load do other work on the same thread.

use std::task::Poll;
use std::time::Duration;

/// How long a load works between pauses.
pub(super) const STRETCH: Duration = Duration::from_millis(20);

/// Is pending once, and asks to be polled again at once.
pub(crate) async fn pause() {
    let mut has_paused = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_paused, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
