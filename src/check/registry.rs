//! The list of all checks.

use super::{
    CheckId, Context, Probe, agent, apt, auth, declared, docker, fs, git, host, mcp, model, net, npm, process, prompt,
    provider, quota, run, scorer, shell,
};
use crate::Result;

/// Those that wait on other programs come first, so that the rest are done meanwhile.
const CHECKS: &[Check] = &[
    Check::new(CheckId::MCP_STARTS, mcp::starts::probes),
    Check::new(CheckId::MCP_ENV, mcp::env::probes),
    Check::new(CheckId::MCP_TOOL_TIMEOUT, mcp::tool_timeout::probes),
    Check::new(CheckId::MCP_APPROVAL, mcp::approval::probes),
    Check::new(CheckId::MCP_STDOUT, mcp::stdout::probes),
    Check::new(CheckId::MCP_TOOLS, mcp::tools::probes),
    Check::new(CheckId::MCP_HELPERS, mcp::helpers::probes),
    Check::new(CheckId::PROVIDER_REACHABLE, provider::reachable::probes).of_machine(),
    Check::new(CheckId::PROVIDER_RATE_LIMIT, provider::rate_limit::probes).of_machine(),
    Check::new(CheckId::NET_PROXY, net::proxy::probes).of_machine(),
    Check::new(CheckId::NET_CERTIFICATES, net::certificates::probes).of_machine(),
    Check::new(CheckId::NET_CLOCK, net::clock::probes).of_machine(),
    Check::new(CheckId::DOCKER_DAEMON, docker::daemon::probes),
    Check::new(CheckId::DOCKER_NETWORKS, docker::networks::probes),
    Check::new(CheckId::DOCKER_IMAGES, docker::images::probes),
    Check::new(CheckId::SHELL_PATH, shell::path::probes),
    Check::new(CheckId::SHELL_ENV, shell::env::probes),
    Check::new(CheckId::GIT_RESPONSIVE, git::responsive::probes),
    Check::new(CheckId::GIT_IDENTITY, git::identity::probes),
    Check::new(CheckId::GIT_SIGNING, git::signing::probes),
    Check::new(CheckId::GIT_OWNERSHIP, git::ownership::probes),
    Check::new(CheckId::GIT_DIFF, git::diff::probes),
    Check::new(CheckId::GIT_PROMPTS, git::prompts::probes),
    Check::new(CheckId::GIT_HOOKS, git::hooks::probes),
    Check::new(CheckId::GIT_LOCK, git::lock::probes),
    Check::new(CheckId::GIT_CHECKOUT, git::checkout::probes),
    Check::new(CheckId::GIT_HISTORY, git::history::probes),
    Check::new(CheckId::GIT_HELPERS, git::helpers::probes),
    Check::new(CheckId::GIT_LINKS, git::links::probes),
    Check::new(CheckId::GIT_LEFTOVERS, git::leftovers::probes),
    Check::new(CheckId::GIT_LEAK, git::leak::probes),
    Check::new(CheckId::HOST_LIMITS, host::limits::probes),
    Check::new(CheckId::HOST_MEMORY, host::memory::probes),
    Check::new(CheckId::HOST_BASICS, host::basics::probes),
    Check::new(CheckId::HOST_CPU, host::cpu::probes),
    Check::new(CheckId::HOST_REAPER, host::reaper::probes),
    Check::new(CheckId::NPM_PROGRAM, npm::program::probes),
    Check::new(CheckId::COMMAND, declared::command::probes).of_machine(),
    Check::new(CheckId::SERVICE, declared::service::probes).of_machine(),
    Check::new(CheckId::PROGRAM, declared::program::probes),
    Check::new(CheckId::TOOL, declared::tool::probes).of_machine(),
    Check::new(CheckId::PACKAGE, declared::package::probes).of_machine(),
    Check::new(CheckId::REPO, declared::repo::probes).of_machine(),
    Check::new(CheckId::USER, declared::user::probes).of_machine(),
    Check::new(CheckId::FILE, declared::file::probes).of_machine(),
    Check::new(CheckId::DIR, declared::dir::probes).of_machine(),
    Check::new(CheckId::ENV, declared::env::probes),
    Check::new(CheckId::SECRET, declared::secret::probes),
    Check::new(CheckId::SETTING, declared::setting::probes),
    Check::new(CheckId::FS_LATENCY, fs::latency::probes),
    Check::new(CheckId::FS_SPACE, fs::space::probes),
    Check::new(CheckId::FS_EXEC, fs::exec::probes),
    Check::new(CheckId::FS_SHARED, fs::shared::probes),
    Check::new(CheckId::PROCESS_STUCK, process::stuck::probes).of_machine(),
    Check::new(CheckId::APT_READY, apt::ready::probes).of_machine(),
    Check::new(CheckId::AGENT_SANDBOX, agent::sandbox::probes),
    Check::new(CheckId::AGENT_CONFIG, agent::config::probes),
    Check::new(CheckId::AGENT_TRUST, agent::trust::probes),
    Check::new(CheckId::AGENT_PERMISSIONS, agent::permissions::probes),
    Check::new(CheckId::AGENT_STATE_DIR, agent::state_dir::probes),
    Check::new(CheckId::AGENT_VERSION, agent::version::probes),
    Check::new(CheckId::AUTH_CREDENTIALS, auth::credentials::probes),
    Check::new(CheckId::AUTH_EXPIRY, auth::expiry::probes).of_machine(),
    Check::new(CheckId::CLAUDE_ROOT_SANDBOX, agent::root_guard::probes),
    Check::new(CheckId::MODEL_OUTPUT_CAP, model::output_cap::probes),
    Check::new(CheckId::MODEL_CONTEXT, model::context::probes),
    Check::new(CheckId::RUN_EXCLUSIVE, run::exclusive::probes),
    Check::new(CheckId::RUN_STDIN, run::stdin::probes),
    Check::new(CheckId::RUN_TIMEOUTS, run::timeouts::probes),
    Check::new(CheckId::PROMPT_PATHS, prompt::paths::probes),
    Check::new(CheckId::PROMPT_SIZE, prompt::size::probes),
    Check::new(CheckId::QUOTA_STATE, quota::probes),
    Check::new(CheckId::SCORER_CACHE, scorer::cache::probes),
];

pub struct Check {
    pub id: CheckId,
    pub probes: fn(&'static Context) -> Result<Vec<Probe>>,
    pub scope: Scope,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// It runs with the rights of the run's user, once that user exists.
    User,
    /// It runs with the rights of whoever runs preflight.
    Machine,
}

impl Check {
    pub const fn new(id: CheckId, probes: fn(&'static Context) -> Result<Vec<Probe>>) -> Self {
        Self { id, probes, scope: Scope::User }
    }

    pub const fn of_machine(self) -> Self {
        Self { scope: Scope::Machine, ..self }
    }

    pub fn all() -> impl Iterator<Item = &'static Self> {
        CHECKS.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalogue::Page;

    #[test]
    fn a_page_has_a_check_unless_it_names_another_command() {
        for page in Page::all() {
            let checks = Check::all().filter(|check| check.id == page.id).count();
            let is_found_elsewhere = page.front_matter::<serde_json::Value>().get("found_by").is_some();
            assert_eq!(checks, usize::from(!is_found_elsewhere), "{}", page.id);
        }
    }
}
