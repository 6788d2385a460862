//! Reaching workers: on this machine, in a sandbox, or over ssh.
//!
//! A thread that is stuck on a disk keeps its whole process from exiting. So all work on a host is done by a worker
//! process that holds none of the caller's descriptors, and its parent only keeps time.

mod assignment;
pub mod bridge;
mod hosts;
mod local;
mod progress;
mod protocol;
pub mod push;
mod remote;
mod request;
mod sandboxed;
pub mod shutdown;
mod ssh;
mod task;
pub mod user_data;
pub mod worker;

pub use assignment::Fleet;
pub use hosts::{Host, HostResult, LOCAL};
pub use local::local;
pub use remote::remote;
pub use sandboxed::SandboxedWorker;
pub use ssh::{Binary, SshOptions};
pub use task::{Changes, EnvChange, Nothing, ProfileName, Supplied, Task, WorkerRequest, WorkerResponse};
