//! What claude-code lets the model do unasked. Under `-p` it refuses the rest.

use std::sync::Arc;

use super::config::{Claude, as_text};
use crate::{
    agent::{Fails, Layer, Origin, Owner, Problem, RootGuard, Sourced, tree::strings},
    change::Fix,
    profile::Work,
    text,
};

const MODE: &[&str] = &["permissions", "defaultMode"];
const BYPASS: &str = "bypassPermissions";

impl Claude {
    fn mode(&self) -> Option<Sourced<String>> {
        let set_in = |layer: &Arc<Layer>| {
            let mode = layer.get(MODE)?.and_then(|mode| mode.as_str().map(str::to_owned))?;
            (layer.owner != Owner::Project || mode.value != BYPASS).then_some(mode)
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

    fn bypass_ban(&self) -> Option<Origin> {
        self.settings.get(&["permissions", "disableBypassPermissionsMode"]).map(|ban| ban.origin)
    }

    fn bypasses(&self) -> bool {
        self.bypass().is_some() && self.bypass_ban().is_none()
    }

    /// Without trust, the `allow` of a project's shared settings does not count.
    fn is_distrusted(&self, layer: &Layer) -> bool {
        let is_local = layer.path.as_ref().is_some_and(|path| path.ends_with("settings.local.json"));
        layer.owner == Owner::Project && !is_local && !self.trusted
    }

    /// `allow`, `ask` or `deny`, which add up across the layers and the flags.
    fn rules(&self, list: &'static str) -> impl Iterator<Item = &str> {
        let layers = self.settings.iter().filter(move |layer| list != "allow" || !self.is_distrusted(layer));
        let given = self.flags.lists(match list {
            "allow" => &["--allowedTools", "--allowed-tools"],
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
        let has_judge = self.flags.value(&["--permission-prompt-tool"]).is_some()
            || self.mode().is_some_and(|mode| mode.value == "auto");
        let unasked = (self.bypasses() || has_judge || self.has_rule("allow", tool)) && !self.has_rule("ask", tool);
        !unasked && !self.has_rule("deny", tool)
    }

    pub(super) fn allow(&self, rules: &[&str]) -> Fix {
        let home = self.settings.user();
        match rules.iter().find(|rule| self.rules("ask").any(|asked| asked.starts_with(**rule))) {
            Some(rule) if self.bypasses() || self.has_rule("ask", rule) || self.has_rule("allow", rule) => {
                Fix::advice(format!("take {rule} out of permissions.ask"))
            }
            _ => home.add(&["permissions", "allow"], rules).disposable(),
        }
    }

    pub(super) fn permission_problem(&self) -> Option<Problem> {
        let mode = self.mode();
        let is_mode = |name: &str| mode.as_ref().is_some_and(|mode| mode.value == name);
        if is_mode("plan") {
            let origin = mode?.origin;
            let message = format!("claude-code will only plan, and change nothing ({origin}).");
            let fix = Fix::advice(format!("choose another mode at {origin}"));
            return Some(Problem::new(Fails::IfWork(Work::Edit), message, fix));
        }
        // Whoever lists some commands or paths has thought about the rest.
        let is_listed = |tool: &str| self.rules("allow").any(|rule| rule.starts_with(&format!("{tool}(")));
        let sandboxed = self.settings.is_true(&["sandbox", "enabled"]);
        let is_granted = |tool: &str| match tool {
            "Bash" => is_listed(tool) || sandboxed,
            _ => is_listed("Edit") || is_listed(tool) || is_mode("acceptEdits"),
        };
        let is_refused = |tool: &&str| self.would_ask(tool) && (self.has_rule("ask", tool) || !is_granted(tool));
        let refused: Vec<_> = ["Bash", "Edit", "Write"].into_iter().filter(is_refused).collect();
        let ignored = self.settings.string(MODE).filter(|set| set.value == BYPASS);
        let (fails, why) = match (self.bypass(), self.bypass_ban(), ignored) {
            _ if refused.is_empty() => return None,
            (Some(asked), Some(ban), _) => {
                (Fails::Always, format!("{asked} skips permissions, but {ban} forbids that"))
            }
            (Some(_), None, _) => (Fails::Always, "permissions.ask holds even where permissions are skipped".into()),
            (None, _, Some(set)) if mode.is_none() => {
                (Fails::UnlessFlagged, format!("a project cannot ask to skip permissions ({})", set.origin))
            }
            // With a shell it can still edit, if clumsily.
            _ if !refused.contains(&"Bash") => (Fails::Never, "no rule allows them".into()),
            _ => {
                let work = if refused.len() == 3 { Work::Edit } else { Work::Commit };
                (Fails::IfWork(work), "a headless run has nobody to ask".into())
            }
        };
        let message = format!("Calls of {} will be refused, and claude-code will exit 0: {why}.", text::list(&refused));
        Some(Problem::new(fails, message, self.allow(&refused)))
    }

    pub(super) fn trust_problem(&self) -> Option<Problem> {
        if self.bypasses() {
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
        let set_in = |project: bool| {
            let mut layers = self.settings.iter().rev().filter(|layer| (layer.owner == Owner::Project) == project);
            layers.find_map(|layer| Some(layer.get(&["env", variable])?.map(as_text)))
        };
        let counted = |layer: &&Arc<Layer>| layer.owner != Owner::Project;
        let holder =
            self.settings.iter().skip(1).rev().filter(counted).find(|layer| layer.get(&["env", variable]).is_some());
        let flag = "--allow-dangerously-skip-permissions";
        RootGuard {
            variable,
            value,
            found: set_in(false).or_else(|| Sourced::inherited(&self.launch.env, variable)),
            too_late: set_in(true).filter(|set| set.value == value).map(|set| set.origin),
            bypass: self.bypass().or_else(|| self.flags.has(&[flag]).then(|| Origin::Flag(flag.into()))),
            fix: holder.unwrap_or(self.settings.user()).set(&["env", variable], value).disposable(),
        }
    }
}
