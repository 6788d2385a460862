//! Work that may block, which the thread of the connections leaves to others.

use std::io;

use tokio::runtime::{Builder, Handle, Runtime};

/// Each request that waits for its turn has a thread, and a quota takes 10,000. Settlements must still find one.
const MAX_THREADS: usize = 20_000;

#[derive(Clone)]
pub struct Jobs {
    pub runtime: Handle,
}

impl Jobs {
    pub fn runtime() -> io::Result<Runtime> {
        Builder::new_current_thread().enable_io().enable_time().max_blocking_threads(MAX_THREADS).build()
    }

    pub fn on(runtime: &Runtime) -> Self {
        Self { runtime: runtime.handle().clone() }
    }

    /// Has `work` done on another thread. A runtime that is stopping drops its jobs, so then it is done by the drop.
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
        self.runtime.spawn_blocking(move || drop(work));
    }
}
