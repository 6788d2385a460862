//! What is true of gemini-cli on every host.

use std::time::Duration;

use super::{Gemini, trace};
use crate::agent::{CommandLine, InstructionFiles, KeepAlive, Spec, ToolLimit, UpdateSwitch, Wire, flags::WORKTREE};

pub static SPEC: Spec = Spec {
    product: "gemini-cli",
    npm_package: "@google/gemini-cli",
    load: |install, launch, flags| Box::new(Gemini::load(install, launch, flags)),
    settings_file: "gemini-cli's settings.json",
    version_manifest: None,
    version_env: &[],
    update_switch: UpdateSwitch::Setting(&["general", "enableAutoUpdate"]),

    config_variables: &["GEMINI_CLI_HOME"],
    key_variables: &["GEMINI_API_KEY"],
    cloud_key_variables: &["GOOGLE_API_KEY"],
    ca_variable: None,
    trust_variable: Some(("GEMINI_CLI_TRUST_WORKSPACE", "true")),
    nesting: None,
    waits_on_stdin: |_| false,

    workspace_variable: None,
    tolerates_noise: |_, late| !late,
    // Gemini takes 512, and about 16 are gemini-cli's own.
    tool_limit: Some(ToolLimit { max: 496, certain: true }),

    // From the `--help` of 0.72.
    command_line: CommandLine {
        subcommands: "",
        switches: "-d|--debug -s|--sandbox -y|--yolo --skip-trust",
        single: "-m|--model -o|--output-format -p|--prompt --approval-mode --session-id -e|--extensions \
                 --admin-policy --allowed-mcp-server-names --allowed-tools --include-directories --policy",
        lists: "",
        other_commands: "extension extensions hook hooks mcp skill skills",
        not_rehearsed: "-h -i -l -r -v -w --acp --delete-session --experimental-acp --help --list-extensions \
                        --list-sessions --prompt --prompt-interactive --resume --session-id --version --worktree",
        not_recorded: "--debug --model --output-format --prompt --session-id",
        dir_options: &[],
        untracked: Some(WORKTREE),
    },
    instructions: InstructionFiles {
        own: "GEMINI.md agents commands extensions hooks policies skills system.md",
        home: ".agents/skills",
        project: ".agents/skills .geminiignore GEMINI.md",
        own_settings: "settings.json",
        project_settings: "",
        system_dir: "gemini-cli",
        more_user_dirs: |_| Vec::new(),
        project_memory: None,
        leaves_repository: true,
        imports: true,
        renamed_by: Some("/context/fileName"),
        path_settings: &[],
        path_options: &[],
        path_variables: &["GEMINI_SYSTEM_MD"],
    },
    bookkeeping: &[],
    driver: super::driver::DRIVER,
    wire: Wire {
        hosts: &["generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com"],
        user_agent: "GeminiCLI",
        // 0.72 drops a silent request after 60 s.
        keep_alive: KeepAlive::Interim(Duration::from_secs(10)),
        stop_status: 402,
        pass_to_servers: None,
    },

    trace_source: &trace::SOURCE,
    usage_reader: trace::reader,
};
