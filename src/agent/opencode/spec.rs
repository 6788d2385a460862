//! What is true of opencode on every host.

use std::time::Duration;

use super::{Opencode, trace};
use crate::agent::{CommandLine, InstructionFiles, KeepAlive, Spec, ToolLimit, UpdateSwitch, Wire};

pub static SPEC: Spec = Spec {
    product: "opencode",
    npm_package: "opencode-ai",
    load: |install, launch, flags| Box::new(Opencode::load(install, launch, flags)),
    settings_file: "opencode.json",
    version_manifest: None,
    version_env: &[],
    update_switch: UpdateSwitch::Variables(&["OPENCODE_DISABLE_AUTOUPDATE"]),

    config_variables: &["OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", "OPENCODE_CONFIG_CONTENT"],
    key_variables: &[],
    cloud_key_variables: &[],
    ca_variable: None,
    trust_variable: None,
    nesting: None,
    waits_on_stdin: |_| true,

    workspace_variable: None,
    tolerates_noise: |_, _| true,
    // OpenAI's Chat Completions take 128, and about 10 are opencode's own.
    tool_limit: Some(ToolLimit { max: 118, certain: false }),

    // From the `--help` of 1.19.
    command_line: CommandLine {
        subcommands: "run",
        switches: "-c|--continue --auto --dangerously-skip-permissions --fork --print-logs --pure --thinking --yolo",
        single: "-m|--model -s|--session --agent --attach --command --dir --format --log-level --port --title --variant",
        lists: "-f|--file",
        other_commands: "acp agent attach auth completion db debug export github import mcp models plugin pr providers \
                         serve session stats uninstall upgrade web",
        not_rehearsed: "-h -v --command --continue --file --fork --help --port --prompt --session --share --title --version",
        not_recorded: "--dir --format --log-level --model --port --print-logs --thinking --title",
        dir_options: &["--dir"],
        untracked: Some((&["--attach"], "the server that opencode attaches to")),
    },
    instructions: InstructionFiles {
        own: "AGENTS.md agent agents command commands mode modes plugin plugins skill skills tool tools",
        home: ".agents/skills .claude/CLAUDE.md .claude/skills",
        project: ".agents/skills .claude/skills AGENTS.md CLAUDE.md CONTEXT.md",
        own_settings: "opencode.json opencode.jsonc",
        project_settings: "opencode.json opencode.jsonc",
        system_dir: "opencode",
        more_user_dirs: |launch| {
            launch.named_path("OPENCODE_CONFIG_DIR").into_iter().chain([launch.user.home.join(".opencode")]).collect()
        },
        project_memory: None,
        leaves_repository: true,
        imports: false,
        renamed_by: None,
        path_settings: &["instructions"],
        path_options: &[],
        path_variables: &[],
    },
    bookkeeping: &[],
    driver: super::driver::DRIVER,
    wire: Wire {
        hosts: &["opencode.ai", "openrouter.ai"],
        user_agent: "opencode",
        // 1.19 drops a silent request after 300 s. It retries five 429s.
        keep_alive: KeepAlive::Retry(Duration::from_secs(270)),
        stop_status: 402,
        pass_to_servers: None,
    },

    trace_source: &trace::SOURCE,
    usage_reader: trace::reader,
};
