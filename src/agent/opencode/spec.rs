//! What is true of opencode on every host.

use super::Opencode;
use crate::agent::{Spec, ToolLimit};

pub static SPEC: Spec = Spec {
    npm_package: "opencode-ai",
    load: |install, launch, flags| Box::new(Opencode::load(install, launch, flags)),
    settings_file: "opencode.json",
    version_manifest: None,
    version_env: &[],

    config_variables: &["OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", "OPENCODE_CONFIG_CONTENT"],
    key_variables: &[],
    cloud_key_variables: &[],
    nesting: None,
    waits_on_stdin: |_| true,

    workspace_variable: None,
    falls_back_to_sse: true,
    tolerates_noise: |_, _| true,
    // OpenAI's Chat Completions take 128, and about 10 are opencode's own.
    tool_limit: Some(ToolLimit { max: 118, certain: false }),
};
