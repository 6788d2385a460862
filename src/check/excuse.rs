//! What a CI machine cannot have, and so does not count against a profile in `converge`.

use serde::{Deserialize, Serialize};

/// A check [marks](super::Finding::excusable) the finding that comes of one of these. No other failure is excused, and
/// `docs/converge.md` lists them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Excuse {
    Login,
    Secret,
    Provider,
    Machine,
    Docker,
    Systemd,
}

impl Excuse {
    /// Completes "Excused, since …".
    pub fn reason(self) -> &'static str {
        match self {
            Self::Login => "CI has no login",
            Self::Secret => "CI lacks the secret",
            Self::Provider => "CI cannot count on the provider",
            Self::Machine => "it is CI's machine that falls short",
            Self::Docker => "the copy has no Docker daemon",
            Self::Systemd => "the copy has no systemd",
        }
    }
}
