//! What is true of gemini-cli on every host.

use super::Gemini;
use crate::agent::{Spec, ToolLimit};

pub static SPEC: Spec = Spec {
    npm_package: "@google/gemini-cli",
    load: |install, launch, flags| Box::new(Gemini::load(install, launch, flags)),
    settings_file: "gemini-cli's settings.json",
    version_manifest: None,
    version_env: &[],

    config_variables: &["GEMINI_CLI_HOME"],
    key_variables: &["GEMINI_API_KEY"],
    cloud_key_variables: &["GOOGLE_API_KEY"],
    nesting: None,
    waits_on_stdin: |_| false,

    workspace_variable: None,
    falls_back_to_sse: true,
    tolerates_noise: |_, late| !late,
    // Gemini takes 512, and about 16 are gemini-cli's own.
    tool_limit: Some(ToolLimit { max: 496, certain: true }),
};
