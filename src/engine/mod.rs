//! Inside the worker: schedule the checks, plan, apply, and check again.

mod apply;
mod generations;
mod init;
mod masking;
mod owned;
mod pin;
mod pool;
mod round;
mod session;
pub mod shutdown;
mod task;
mod vet;
mod withheld;

pub use apply::{Apply, Inspect, Plan};
pub use generations::{Generations, History, Rollback};
pub use init::{FirstProfile, Init, SaveProfile};
pub use masking::remember_secrets;
pub use pin::Pin;
pub use round::{Round, Verdict};
pub use session::Session;
pub use task::{Changes, EnvChange, Nothing, ProfileName, Supplied, Task, WorkerRequest, WorkerResponse};
