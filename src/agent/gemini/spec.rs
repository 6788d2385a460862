//! What is true of gemini-cli on every host.

use super::Gemini;
use crate::agent::Spec;

pub static SPEC: Spec = Spec {
    npm_package: "@google/gemini-cli",
    load: |install, launch, flags| Box::new(Gemini::load(install, launch, flags)),
};
