//! What is true of codex on every host.

use super::{Codex, trace};
use crate::agent::{CommandLine, InstructionFiles, KeepAlive, Spec, UpdateSwitch, Wire, flags::WORKTREE};

pub static SPEC: Spec = Spec {
    product: "codex",
    npm_package: "@openai/codex",
    load: |install, launch, flags| Box::new(Codex::load(install, launch, flags)),
    settings_file: "codex's config.toml",
    version_manifest: Some("codex-package.json"),
    // It writes to its home even for `--version`, and only warns where it cannot.
    version_env: &[("CODEX_HOME", "/proc/self")],
    update_switch: UpdateSwitch::Setting(&["check_for_update_on_startup"]),

    config_variables: &["CODEX_HOME"],
    key_variables: &["CODEX_API_KEY"],
    cloud_key_variables: &[],
    ca_variable: Some("CODEX_CA_CERTIFICATE"),
    trust_variable: None,
    nesting: None,
    // 0.117 did not, and 0.140 did.
    waits_on_stdin: |install| install.is_at_least(0, 118),

    workspace_variable: None,
    // 0.73 did not.
    tolerates_noise: |install, _| install.is_at_least(0, 74),
    tool_limit: None,

    // From the `--help` of 0.177.
    command_line: CommandLine {
        subcommands: "e|exec fork resume review",
        switches: "--approve-for-me --yolo|--dangerously-bypass-approvals-and-sandbox --ephemeral --full-auto \
                   --dangerously-bypass-hook-trust --ignore-rules --ignore-user-config --json --last --oss \
                   --skip-git-repo-check --strict-config --trust --worktree",
        single: "-a|--ask-for-approval -c|--config -C|--cd -m|--model -o|--output-last-message -p|--profile \
                 -s|--sandbox --add-dir --color --disable --enable --local-provider --output-schema",
        lists: "-i|--image",
        other_commands: "a apply app app-server cloud completion debug doctor exec-server features help login logout mcp mcp-server \
                         plugin sandbox update",
        not_rehearsed: "fork resume review -h -V --all --base --color --commit --help --image --last --output-last-message \
                        --output-schema --title --uncommitted --version --worktree",
        not_recorded: "--cd --color --ephemeral --json --model --output-last-message --skip-git-repo-check",
        dir_options: &["-C", "--cd"],
        untracked: Some(WORKTREE),
    },
    instructions: InstructionFiles {
        own: "AGENTS.md AGENTS.override.md agents hooks.json instructions.md memories/memory_summary.md rules skills",
        home: ".agents/skills",
        project: ".agents/skills AGENTS.md AGENTS.override.md",
        own_settings: "config.toml",
        project_settings: "",
        system_dir: "codex",
        more_user_dirs: |_| Vec::new(),
        project_memory: None,
        leaves_repository: false,
        imports: false,
        renamed_by: Some("/project_doc_fallback_filenames"),
        path_settings: &["instructions", "model_catalog_json"],
        path_options: &[],
        path_variables: &[],
    },
    bookkeeping: &["notice", "projects"],
    driver: super::driver::DRIVER,
    wire: Wire {
        // Under a login, the account may name a regional host.
        hosts: &["api.openai.com", "chatgpt.com", "*.chatgpt.com"],
        user_agent: "codex",
        // 0.177 was seen to wait 16 minutes.
        keep_alive: KeepAlive::Unneeded,
        // It retries a 402.
        stop_status: 400,
        pass_to_servers: Some(super::servers::pass_on),
    },

    trace_source: &trace::SOURCE,
    usage_reader: || Box::new(trace::ExecReader),
};
