//! Writes to standard error and standard output, each on a thread of its own. A reader that stalls must not freeze a
//! drain, or a roll's command halfway through its work, so what is still to be written waits in memory.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

pub static STDERR: LazyLock<Stream> = LazyLock::new(Stream::new);
pub static STDOUT: LazyLock<Stream> = LazyLock::new(Stream::new);

pub struct Stream {
    queue: mpsc::Sender<Box<dyn FnOnce() + Send>>,
    written: Arc<AtomicUsize>,
}

impl Stream {
    fn new() -> Self {
        let ((queue, writes), written) = (mpsc::channel::<Box<dyn FnOnce() + Send>>(), Arc::<AtomicUsize>::default());
        let count = written.clone();
        std::thread::spawn(move || {
            for write in writes {
                write();
                count.fetch_add(1, Ordering::Relaxed);
            }
        });
        Self { queue, written }
    }

    pub fn later(&self, write: impl FnOnce() + Send + 'static) {
        _ = self.queue.send(Box::new(write));
    }

    /// Waits until all is written, or until the reader has taken nothing for this long.
    pub fn flush(&self, patience: Duration) {
        let (end, ended) = mpsc::channel();
        self.later(move || _ = end.send(()));
        let mut before = None;
        while before.replace(self.written.load(Ordering::Relaxed)) != before && ended.recv_timeout(patience).is_err() {}
    }
}
