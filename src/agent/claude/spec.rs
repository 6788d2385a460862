//! What is true of claude-code on every host.

use super::Claude;
use crate::agent::Spec;

pub static SPEC: Spec = Spec {
    npm_package: "@anthropic-ai/claude-code",
    load: |install, launch, flags| Box::new(Claude::load(install, launch, flags)),
};
