//! What is true of codex on every host.

use super::Codex;
use crate::agent::Spec;

pub static SPEC: Spec =
    Spec { npm_package: "@openai/codex", load: |install, launch, flags| Box::new(Codex::load(install, launch, flags)) };
