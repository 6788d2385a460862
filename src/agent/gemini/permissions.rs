//! What gemini-cli lets the model do unasked. Headless, it does not offer the other tools at all.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Gemini;
use crate::{
    agent::{Fails, Origin, Problem, Requirement, Sandbox, Sourced, tree::strings},
    change::{Desired, Edit, Fix},
    host::fs,
    profile::Work,
    text,
};

const SHELL: &str = "run_shell_command";

/// The policy that `apply` writes. Its priority is the lowest, so any rule of the user's overrides it.
const POLICY_FILE: &str = "policies/preflight.toml";
const POLICY: &str = r#"# Written by preflight: a headless run may edit files and run commands.
[[rule]]
toolName = ["run_shell_command", "write_file", "replace"]
decision = "allow"
priority = 0
interactive = false
modes = ["default", "autoEdit"]
allowRedirection = true
allowCommandSubstitution = true
"#;

impl Gemini {
    /// Settings cannot ask for `yolo`.
    pub(super) fn mode(&self) -> Option<&str> {
        let set = self.settings.text(&["general", "defaultApprovalMode"]).filter(|mode| *mode != "yolo");
        self.flags.value(&["--approval-mode"]).or(self.flags.has(&["-y", "--yolo"]).then_some("yolo")).or(set)
    }

    /// The flag replaces the setting.
    fn allowed_tools(&self) -> impl Iterator<Item = &str> {
        let given = self.flags.lists(&["--allowed-tools"]);
        let set = strings(if given.is_empty() { &self.settings.merged["tools"]["allowed"] } else { &Value::Null });
        given.into_iter().flat_map(|names| names.split(',')).chain(set)
    }

    /// Policies are a language of their own, so where there are any, nothing is said to be refused.
    pub(super) fn has_policies(&self) -> bool {
        self.flags.value(&["--policy", "--admin-policy"]).is_some()
            || [&["policyPaths"], &["tools", "core"][..]].iter().any(|key| self.settings.get(key).is_some())
            || self.policy_files().any(|file| !self.is_our_policy(&file))
    }

    fn policy_files(&self) -> impl Iterator<Item = PathBuf> {
        let dirs = [self.home.join("policies"), self.launch.sysconf.join("gemini-cli/policies")];
        let files = dirs.into_iter().flat_map(|dir| fs::list(&dir).unwrap_or_default());
        files.filter(|file| file.extension().is_some_and(|extension| extension == "toml"))
    }

    fn is_our_policy(&self, file: &Path) -> bool {
        file.ends_with(POLICY_FILE) && fs::read_text(file).is_ok_and(|text| text.as_deref() == Some(POLICY))
    }

    fn allows_all(&self) -> bool {
        self.mode() == Some("yolo") || self.has_policies()
    }

    pub(super) fn would_ask(&self, server: &str, tool: &str) -> bool {
        let mcp = &self.settings.merged["mcp"];
        let names = [format!("mcp_{server}_{tool}"), format!("mcp_{server}_*"), "mcp_*".into()];
        let allowed = self.table(server)["trust"] == true
            || mcp["autoAllowInHeadless"] == true
            || strings(&mcp["allowed"]).any(|name| name == server)
            || !self.flags.lists(&["--allowed-mcp-server-names"]).is_empty()
            || self.allowed_tools().any(|allowed| names.iter().any(|name| name == allowed));
        !allowed && !self.allows_all()
    }

    pub(super) fn permission_problem(&self) -> Option<Problem> {
        let ban = self.settings.get(&["security", "disableYoloMode"]).filter(|ban| *ban.value == true);
        if let Some(ban) = ban
            && self.mode() == Some("yolo")
        {
            let cause = "the launcher asks for yolo mode, which is disabled";
            return Some(Problem::serious("gemini-cli will not start", &ban.origin, cause));
        }
        let is_allowed = |tool: &str| {
            let alias = |name| if name == "ShellTool" { SHELL } else { name };
            self.allowed_tools().any(|rule| rule.split('(').next().map(alias) == Some(tool))
                || (tool != SHELL && self.mode() == Some("auto_edit"))
        };
        let missing: Vec<_> = [SHELL, "write_file", "replace"].into_iter().filter(|tool| !is_allowed(tool)).collect();
        let policy = self.home.join(POLICY_FILE);
        if missing.is_empty() || self.allows_all() || self.is_our_policy(&policy) {
            return None;
        }
        let message = format!(
            "The model will not be offered {}, and gemini-cli will exit 0: a headless run has nobody to ask.",
            text::list(&missing)
        );
        let summary = format!("allow them in {}", self.launch.user.shorten(&policy));
        let fix =
            Fix::safe(summary, [Edit::new(policy, Desired::File { content: POLICY.as_bytes().into(), mode: None })])
                .disposable();
        let work = if missing.len() == 3 { Work::Edit } else { Work::Commit };
        Some(Problem::new(if missing.contains(&SHELL) { Fails::IfWork(work) } else { Fails::Never }, message, fix))
    }

    /// It can put itself in a container, or else each tool under bwrap.
    pub(super) fn find_sandbox(&self) -> Option<Sandbox> {
        let flag = Sourced { value: Value::Bool(true), origin: Origin::Flag("--sandbox".into()) };
        let flag = self.flags.has(&["-s", "--sandbox"]).then_some(flag);
        let set = |key: &[&str]| self.settings.get(key).map(|set| set.map(Value::clone));
        let whole = Sourced::variable(&self.env, "GEMINI_SANDBOX").map(|kind| kind.map(Value::from));
        let whole =
            whole.or(flag).or_else(|| set(&["tools", "sandbox", "enabled"])).or_else(|| set(&["tools", "sandbox"]));
        let container = whole.and_then(|kind| {
            kind.and_then(|kind| match kind.as_str().or((kind == true).then_some("true"))? {
                "true" | "1" => Some(vec![Requirement::Program(&["docker", "podman"])]),
                "docker" | "runsc" => Some(vec![Requirement::Program(&["docker"])]),
                "podman" => Some(vec![Requirement::Program(&["podman"])]),
                "lxc" => Some(vec![Requirement::Program(&["lxc"])]),
                _ => None,
            })
        });
        let bwrap =
            || vec![Requirement::Program(&["bwrap"]), Requirement::Namespaces { bundled: None, mounts_proc: true }];
        let each = || set(&["security", "toolSandboxing"])?.and_then(|on| (on == true).then(bwrap));
        // Inside its container, it has this variable.
        let container = if self.env.non_empty("SANDBOX").is_some() { None } else { container };
        let Sourced { value: needs, origin } = container.or_else(each)?;
        let mode = match needs.first() {
            Some(Requirement::Program(programs)) => programs.join(" or "),
            _ => "on".into(),
        };
        let turn_off = origin.change_to(false).disposable();
        Some(Sandbox { mode, origin, needs, optional: false, turn_off, forbids: None })
    }
}
