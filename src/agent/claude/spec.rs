//! What is true of claude-code on every host.

use semver::Version;

use super::Claude;
use crate::agent::{Nesting, Spec};

pub static SPEC: Spec = Spec {
    npm_package: "@anthropic-ai/claude-code",
    load: |install, launch, flags| Box::new(Claude::load(install, launch, flags)),
    settings_file: "claude-code's settings.json",
    version_manifest: None,
    version_env: &[],

    config_variables: &["CLAUDE_CONFIG_DIR", "ANTHROPIC_BASE_URL"],
    key_variables: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"],
    cloud_key_variables: &[],
    nesting: Some(Nesting { variable: "CLAUDECODE", refused_in: Version::new(2, 1, 41)..Version::new(2, 1, 75) }),
    // It gives up after 3 s.
    waits_on_stdin: |_| false,

    workspace_variable: Some("CLAUDE_PROJECT_DIR"),
    falls_back_to_sse: false,
    tolerates_noise: |_, _| true,
    tool_limit: None,
};
