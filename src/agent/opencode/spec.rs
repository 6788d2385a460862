//! What is true of opencode on every host.

use super::Opencode;
use crate::agent::Spec;

pub static SPEC: Spec = Spec {
    npm_package: "opencode-ai",
    load: |install, launch, flags| Box::new(Opencode::load(install, launch, flags)),
};
