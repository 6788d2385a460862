//! What is true of codex on every host.

use super::Codex;
use crate::agent::Spec;

pub static SPEC: Spec = Spec {
    npm_package: "@openai/codex",
    load: |install, launch, flags| Box::new(Codex::load(install, launch, flags)),
    settings_file: "codex's config.toml",
    version_manifest: Some("codex-package.json"),
    // It writes to its home even for `--version`, and only warns where it cannot.
    version_env: &[("CODEX_HOME", "/proc/self")],

    config_variables: &["CODEX_HOME"],
    key_variables: &["CODEX_API_KEY"],
    cloud_key_variables: &[],
    nesting: None,
    // 0.117 did not, and 0.140 did.
    waits_on_stdin: |install| install.is_at_least(0, 118),

    workspace_variable: None,
    falls_back_to_sse: false,
    // 0.73 did not.
    tolerates_noise: |install, _| install.is_at_least(0, 74),
    tool_limit: None,
};
