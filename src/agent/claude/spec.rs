//! What is true of claude-code on every host.

use std::time::Duration;

use semver::Version;

use super::{Claude, trace};
use crate::agent::{CommandLine, InstructionFiles, KeepAlive, Nesting, Spec, UpdateSwitch, Wire, flags::WORKTREE};

pub static SPEC: Spec = Spec {
    product: "claude-code",
    npm_package: "@anthropic-ai/claude-code",
    load: |install, launch, flags| Box::new(Claude::load(install, launch, flags)),
    settings_file: "claude-code's settings.json",
    version_manifest: None,
    version_env: &[],
    // The first stops only the updater in the background, and older versions lack the second.
    update_switch: UpdateSwitch::Variables(&["DISABLE_AUTOUPDATER", "DISABLE_UPDATES"]),

    config_variables: &["CLAUDE_CONFIG_DIR", "ANTHROPIC_BASE_URL"],
    key_variables: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"],
    cloud_key_variables: &[],
    ca_variable: None,
    trust_variable: None,
    nesting: Some(Nesting { variable: "CLAUDECODE", refused_in: Version::new(2, 1, 41)..Version::new(2, 1, 75) }),
    // It gives up after 3 s.
    waits_on_stdin: |_| false,

    workspace_variable: Some("CLAUDE_PROJECT_DIR"),
    tolerates_noise: |_, _| true,
    tool_limit: None,

    // From the `--help` of 2.1.358.
    command_line: CommandLine {
        subcommands: "",
        switches: "-p|--print -c|--continue --allow-dangerously-skip-permissions --bare --brief \
                   --dangerously-skip-permissions --disable-slash-commands --fork-session --include-hook-events \
                   --include-partial-messages --no-session-persistence --restricted --safe-mode \
                   --strict-mcp-config --verbose",
        single: "-n|--name --agent --agents --append-system-prompt --append-system-prompt-file --debug-file \
                 --effort --fallback-model --input-format --json-schema --max-budget-usd --max-turns --model \
                 --output-format --permission-mode --permission-prompt-tool --plugin-dir --session-id \
                 --setting-sources --settings --system-prompt --system-prompt-file",
        lists: "--add-dir --allowedTools|--allowed-tools --betas --disallowedTools|--disallowed-tools --file \
                --mcp-config --tools",
        other_commands: "agents auth config doctor install mcp plugin plugins setup-token update upgrade",
        not_rehearsed: "-h -r -v -w --continue --debug-file --file --fork-session --from-pr --help --input-format \
                        --json-schema --max-budget-usd --max-turns --name --replay-user-messages --resume \
                        --session-id --tmux --version --worktree",
        not_recorded: "--debug-file --include-hook-events --include-partial-messages --input-format --model \
                       --name --no-session-persistence --output-format --session-id --verbose",
        dir_options: &[],
        untracked: Some(WORKTREE),
    },
    instructions: InstructionFiles {
        own: "CLAUDE.md agent-memory agents commands hooks output-styles rules skills",
        home: "",
        project: "AGENTS.md CLAUDE.md CLAUDE.local.md",
        own_settings: "settings.json settings.local.json",
        project_settings: ".mcp.json",
        system_dir: "claude-code",
        more_user_dirs: |_| Vec::new(),
        project_memory: Some(|project| {
            format!("projects/{}", project.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-")).into()
        }),
        leaves_repository: true,
        imports: true,
        renamed_by: None,
        path_settings: &[],
        path_options: &["--plugin-dir"],
        path_variables: &[],
    },
    bookkeeping: &["feedbackSurveyState"],
    driver: super::driver::DRIVER,
    wire: Wire {
        hosts: &["api.anthropic.com"],
        user_agent: "claude-cli/",
        // At Anthropic's own address, 2.1.358 drops a silent request after 182 s, and soon exits. It retries ten 429s.
        keep_alive: KeepAlive::Retry(Duration::from_secs(150)),
        // At 400 it strips features, and then tries older models.
        stop_status: 402,
        pass_to_servers: None,
    },

    trace_source: &trace::SOURCE,
    usage_reader: trace::output_reader,
};
