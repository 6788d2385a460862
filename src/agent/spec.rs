//! What is true of an agent on every host, as data.

use super::{Agent, Flags, Install, Launch};

/// An agent's facts. Each agent's `spec.rs` gives every field, so the compiler names any that a new agent lacks.
pub struct Spec {
    /// The npm package that installs it.
    pub npm_package: &'static str,
    /// Reads its configuration. It need not be installed.
    pub load: fn(&'static Install, &'static Launch, Flags) -> Box<dyn Agent>,
}
