//! The `profile` findings: what loaded, and may not mean what its author thinks.

use super::Engine;
use crate::{
    check::{CheckId, Finding},
    profile::Level,
};

impl Engine {
    /// `--only` does not hide these, since they bear on what any check writes.
    pub(super) fn profile_warnings(&self) -> Vec<Finding> {
        let level = self.profile.level(CheckId::PROFILE);
        if level == Some(Level::Off) || self.request.skip.iter().any(|name| CheckId::PROFILE.is_in(name)) {
            return Vec::new();
        }
        let judge = if level == Some(Level::Fail) { Finding::fail } else { Finding::warn };
        let warnings = self.resolved.warnings(&self.request.selection.vars, &self.request.host_vars).into_iter();
        warnings
            .map(|warning| judge(warning.message).advice(warning.advice).of(CheckId::PROFILE, warning.place))
            .collect()
    }
}
