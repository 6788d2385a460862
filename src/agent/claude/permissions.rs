//! What claude-code lets the model do unasked. Under `-p` it refuses the rest.

use std::sync::Arc;

use super::config::{Claude, as_text, means_on};
use crate::{
    agent::{Fails, Layer, Origin, Owner, Problem, Requirement, RootGuard, Sandbox, Sourced, tree::strings},
    catalogue::CheckId,
    change::Fix,
    profile::Work,
    text,
};

const MODE: &[&str] = &["permissions", "defaultMode"];
const BYPASS: &str = "bypassPermissions";
const AUTO: &str = "auto";
/// In 2.1.358 these models have no `auto` mode.
const WITHOUT_AUTO: [&str; 3] = ["claude-haiku-4-5", "claude-sonnet-4-5", "claude-opus-4-5"];
/// It keeps credentials from commands. To that end it turns the sandbox on, and every mode off.
pub const SCRUB: &str = "CLAUDE_CODE_SUBPROCESS_ENV_SCRUB";

/// A project's files cannot choose a mode that does away with asking.
fn is_for_users(mode: &str) -> bool {
    [BYPASS, AUTO].contains(&mode)
}

impl Claude {
    /// The mode that is asked for.
    fn mode(&self) -> Option<Sourced<String>> {
        let set_in = |layer: &Arc<Layer>| {
            let mode = layer.get(MODE)?.and_then(|mode| mode.as_str().map(str::to_owned))?;
            (layer.owner != Owner::Project || !is_for_users(&mode.value)).then_some(mode)
        };
        let skipped = self.flags.implied(&["--dangerously-skip-permissions"], BYPASS.into());
        skipped
            .or_else(|| self.flags.sourced(&["--permission-mode"]))
            .or_else(|| self.settings.iter().rev().find_map(set_in))
    }

    /// The flag or setting that asks to skip permissions.
    fn bypass(&self) -> Option<Origin> {
        self.mode().filter(|mode| mode.value == BYPASS).map(|mode| mode.origin)
    }

    /// A variable as it is before a project's settings are applied.
    fn early_variable(&self, name: &str) -> Option<Sourced<String>> {
        let mut layers = self.settings.iter().rev().filter(|layer| layer.owner != Owner::Project);
        layers
            .find_map(|layer| Some(layer.get(&["env", name])?.map(as_text)))
            .or_else(|| Sourced::inherited(&self.launch.env, name))
    }

    /// What turns [`SCRUB`] on in time to change the mode.
    fn scrub(&self) -> Option<Origin> {
        self.early_variable(SCRUB).filter(|set| means_on(&set.value)).map(|set| set.origin)
    }

    /// What keeps `mode` from taking effect, so that it asks after all.
    fn ban_on(&self, mode: &str) -> Option<String> {
        let switch = |key: &[&str]| Some(self.settings.get(key)?.origin.to_string());
        let model = || self.model_name().filter(|model| WITHOUT_AUTO.iter().any(|name| model.value.contains(name)));
        match mode {
            _ if self.scrub().is_some() => Some(format!("${SCRUB}")),
            BYPASS => switch(&["permissions", "disableBypassPermissionsMode"]),
            AUTO => switch(&["permissions", "disableAutoMode"])
                .or_else(|| switch(&["disableAutoMode"]))
                .or_else(|| model().map(|model| format!("the model {} ({})", model.value, model.origin))),
            _ => None,
        }
    }

    fn is_in_mode(&self, name: &str) -> bool {
        self.mode().is_some_and(|mode| mode.value == name) && self.ban_on(name).is_none()
    }

    fn bypasses(&self) -> bool {
        self.is_in_mode(BYPASS)
    }

    /// The administrator's setting that voids everybody else's rules.
    fn rule_lock(&self) -> Option<Origin> {
        let mut managed = self.settings.iter().rev().filter(|layer| layer.owner == Owner::Administrator);
        let lock = managed.find_map(|layer| layer.get(&["allowManagedPermissionRulesOnly"]))?;
        (*lock.value == true).then_some(lock.origin)
    }

    /// Under `-p`, 2.1.358 runs a command unasked in its sandbox only if it is told to.
    fn sandbox_allows_commands(&self) -> bool {
        ["enabled", "autoAllowBashIfSandboxed"].iter().all(|key| self.settings.is_true(&["sandbox", key]))
            && ["bwrap", "socat"].iter().all(|program| self.env.which(program, &self.launch.workspace).is_some())
    }

    /// Without trust, the `allow` of a project's shared settings does not count.
    fn is_distrusted(&self, layer: &Layer) -> bool {
        let is_local = layer.path.as_ref().is_some_and(|path| path.ends_with("settings.local.json"));
        layer.owner == Owner::Project && !is_local && !self.trusted
    }

    /// `allow`, `ask` or `deny`, which add up across the layers and the flags.
    fn rules(&self, list: &'static str) -> impl Iterator<Item = &str> {
        let is_locked = self.rule_lock().is_some();
        let layers = self.settings.iter().filter(move |layer| !is_locked || layer.owner == Owner::Administrator);
        let layers = layers.filter(move |layer| list != "allow" || !self.is_distrusted(layer));
        let given = self.flags.lists(match list {
            "allow" if !is_locked => &["--allowedTools", "--allowed-tools"],
            "deny" => &["--disallowedTools", "--disallowed-tools"],
            _ => &[],
        });
        let set = layers.flat_map(move |layer| strings(&layer.tree["permissions"][list]));
        set.chain(given.into_iter().flat_map(|rules| rules.split([',', ' '])))
    }

    /// Whether a rule in the list covers every call of the tool.
    pub(super) fn has_rule(&self, list: &'static str, tool: &str) -> bool {
        self.rules(list).map(|rule| rule.trim_end_matches("(*)")).any(|rule| match rule.strip_suffix('*') {
            Some(start) => tool.starts_with(start),
            None => {
                rule == tool
                    || (rule.starts_with("mcp__") && tool.strip_prefix(rule).is_some_and(|rest| rest.starts_with("__")))
            }
        })
    }

    /// An `ask` rule holds even where permissions are skipped. A tool that is denied on purpose is no fault.
    pub(super) fn would_ask(&self, tool: &str) -> bool {
        let has_judge = self.flags.value(&["--permission-prompt-tool"]).is_some() || self.is_in_mode(AUTO);
        let unasked = (self.bypasses() || has_judge || self.has_rule("allow", tool)) && !self.has_rule("ask", tool);
        !unasked && !self.has_rule("deny", tool)
    }

    pub(super) fn allow(&self, rules: &[&str]) -> Fix {
        let home = self.settings.user();
        match rules.iter().find(|rule| self.rules("ask").any(|asked| asked.starts_with(**rule))) {
            Some(rule) if self.bypasses() || self.has_rule("ask", rule) || self.has_rule("allow", rule) => {
                Fix::advice(format!("take {rule} out of permissions.ask"))
            }
            _ if let Some(lock) = self.rule_lock() => {
                Fix::advice(format!("have {} added to permissions.allow beside {lock}", text::list(rules)))
            }
            _ => home.add(&["permissions", "allow"], rules).disposable(),
        }
    }

    pub(super) fn permission_problem(&self) -> Option<Problem> {
        let mode = self.mode();
        if self.is_in_mode("plan") {
            let origin = mode?.origin;
            let message = format!("claude-code will only plan, and change nothing ({origin}).");
            let fix = Fix::advice(format!("choose another mode at {origin}"));
            return Some(Problem::new(Fails::IfWork(Work::Edit), message, fix));
        }
        // Whoever lists some commands or paths has thought about the rest.
        let is_listed = |tool: &str| self.rules("allow").any(|rule| rule.starts_with(&format!("{tool}(")));

        let is_granted = |tool: &str| match tool {
            "Bash" => is_listed(tool) || self.sandbox_allows_commands(),
            _ => is_listed("Edit") || is_listed(tool) || self.is_in_mode("acceptEdits"),
        };
        let is_refused = |tool: &&str| self.would_ask(tool) && (self.has_rule("ask", tool) || !is_granted(tool));
        let refused: Vec<_> = ["Bash", "Edit", "Write"].into_iter().filter(is_refused).collect();
        if refused.is_empty() {
            return None;
        }
        let ignored = self.settings.string(MODE).filter(|set| is_for_users(&set.value));
        let lock = self.rule_lock();
        let work = if refused.len() == 3 { Work::Edit } else { Work::Commit };
        let (fails, why) = match (&mode, ignored) {
            (Some(asked), _) if is_for_users(&asked.value) => match self.ban_on(&asked.value) {
                Some(ban) => {
                    (Fails::Always, format!("{} asks for {} mode, which {ban} rules out", asked.origin, asked.value))
                }
                None => (Fails::Always, format!("permissions.ask holds even in {} mode", asked.value)),
            },
            (None, Some(set)) => {
                (Fails::UnlessFlagged, format!("a project cannot ask for {} mode ({})", set.value, set.origin))
            }
            // With a shell it can still edit, if clumsily.
            _ if !refused.contains(&"Bash") => (Fails::Never, "no rule allows them".into()),
            _ if let Some(lock) = lock => {
                (Fails::IfWork(work), format!("only the administrator's rules count ({lock})"))
            }
            _ => (Fails::IfWork(work), "a headless run has nobody to ask".into()),
        };
        let message = format!("Calls of {} will be refused, and claude-code will exit 0: {why}.", text::list(&refused));
        // A hook may allow them. Only a rehearsal can tell, and under this variable it shows refusals but runs no command.
        let fails = if self.scrub().is_some() && self.settings.get(&["hooks", "PreToolUse"]).is_some() {
            Fails::Never
        } else {
            fails
        };
        let step = if refused.contains(&"Bash") { CheckId::REHEARSE_COMMIT } else { CheckId::REHEARSE_WRITE };
        Some(Problem::new(fails, message, self.allow(&refused)).stops(step))
    }

    pub(super) fn find_sandbox(&self) -> Option<Sandbox> {
        let key = ["sandbox", "enabled"];
        let (origin, optional, turn_off) = match self.scrub() {
            Some(origin) => (origin, false, Fix::advice(format!("set {SCRUB} to 0"))),
            _ => (
                self.settings.get(&key).filter(|enabled| *enabled.value == true)?.origin,
                !self.settings.is_true(&["sandbox", "failIfUnavailable"]),
                self.settings.set(&key, false).disposable(),
            ),
        };
        let mounts_proc = !self.settings.is_true(&["sandbox", "enableWeakerNestedSandbox"]);
        let needs = vec![
            Requirement::Program(&["bwrap"]),
            Requirement::Program(&["socat"]),
            Requirement::Namespaces { bundled: None, mounts_proc },
        ];
        Some(Sandbox { mode: "on".into(), origin, needs, optional, turn_off, forbids: None })
    }

    pub(super) fn trust_problem(&self) -> Option<Problem> {
        if self.bypasses() || self.rule_lock().is_some() {
            return None;
        }
        let layer = self.settings.iter().find(|layer| self.is_distrusted(layer))?;
        let rules = layer.get(&["permissions", "allow"]).filter(|rules| strings(rules.value).next().is_some())?;
        let message = format!(
            "claude-code will ignore permissions.allow ({}), since it does not trust this project.",
            rules.origin
        );
        let mut own = self.settings.iter().chain(&self.server_layers).filter(|layer| layer.owner == Owner::Project);
        let runs_code = own.any(|layer| {
            layer.tree.get("env").is_some() || self.server_layers.iter().any(|servers| Arc::ptr_eq(servers, layer))
        });
        let fix = self.state.set(&["projects", &self.project, "hasTrustDialogAccepted"], true);
        Some(Problem::new(Fails::Never, message, self.launch.trusting(fix, runs_code)))
    }

    pub(super) fn root_guard(&self) -> RootGuard {
        let variable = "IS_SANDBOX";
        let value = "1";
        // The guard runs before a project's settings are applied.
        let mut of_project = self.settings.iter().rev().filter(|layer| layer.owner == Owner::Project);
        let too_late = of_project.find_map(|layer| Some(layer.get(&["env", variable])?.map(as_text)));
        let counted = |layer: &&Arc<Layer>| layer.owner != Owner::Project;
        let holder =
            self.settings.iter().skip(1).rev().filter(counted).find(|layer| layer.get(&["env", variable]).is_some());
        let flag = "--allow-dangerously-skip-permissions";
        RootGuard {
            variable,
            value,
            found: self.early_variable(variable),
            too_late: too_late.filter(|set| set.value == value).map(|set| set.origin),
            bypass: self.bypass().or_else(|| self.flags.has(&[flag]).then(|| Origin::Flag(flag.into()))),
            fix: holder.unwrap_or(self.settings.user()).set(&["env", variable], value).disposable(),
        }
    }
}
