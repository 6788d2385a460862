//! What lies between the machine and a provider.

pub mod certificates;
pub mod clock;
pub mod proxy;
