//! Work that may block, which the thread of the connections leaves to others.

use std::{io, time::Duration};

use tokio::runtime::{Builder, Handle, Runtime};

/// Threads that start as they are needed.
pub struct Pool(Runtime);

/// A handle on a [`Pool`].
#[derive(Clone)]
pub struct Jobs(Handle);

impl Pool {
    pub fn new(max_threads: usize) -> io::Result<Self> {
        Builder::new_current_thread().max_blocking_threads(max_threads).build().map(Self)
    }

    pub fn jobs(&self) -> Jobs {
        Jobs(self.0.handle().clone())
    }

    /// Waits for the jobs that are left.
    pub fn finish(self, timeout: Duration) {
        self.0.shutdown_timeout(timeout);
    }
}

impl Jobs {
    /// Has `work` done on another thread. A pool that is finishing drops its jobs, so then it is done by the drop.
    pub fn run(&self, work: impl FnOnce() + Send + 'static) {
        struct OnDrop<F: FnOnce()>(Option<F>);
        impl<F: FnOnce()> Drop for OnDrop<F> {
            fn drop(&mut self) {
                if let Some(work) = self.0.take() {
                    work();
                }
            }
        }
        let work = OnDrop(Some(work));
        self.0.spawn_blocking(move || drop(work));
    }
}
