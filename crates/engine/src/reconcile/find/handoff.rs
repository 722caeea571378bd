//! Lets work start on the first things found while the search for the others goes on.

use futures_util::future::join;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc::unbounded_channel;

/// Runs `find`, and beside it `work` on each item that it hands over. Returns when all of them have ended.
pub async fn find_and_work<T>(find: impl AsyncFnOnce(&dyn Fn(T)), work: impl AsyncFn(T)) {
    let (sender, mut receiver) = unbounded_channel();
    let finding = async move { find(&|item| _ = sender.send(item)).await };
    let items = stream::poll_fn(|context| receiver.poll_recv(context));
    join(Box::pin(finding), items.for_each_concurrent(None, |item| Box::pin(work(item)))).await;
}
