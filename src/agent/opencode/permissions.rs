//! opencode's permission rules. It allows nearly everything until it is told otherwise.

use itertools::Itertools;
use serde_json::Value;

use super::Opencode;
use crate::{
    agent::{Fails, Problem, Sourced, tool::plain_name},
    catalogue::CheckId,
    change::Fix,
    profile::Work,
    text,
};

/// A server's tool, as the model and the rules know it.
pub fn qualified(server: &str, tool: &str) -> String {
    plain_name(&format!("{server}_{tool}"))
}

impl Opencode {
    /// `allow`, `ask` or `deny`, if a rule covers this tool. A table of patterns is judged by its `*`.
    pub(super) fn rule_for(&self, tool: &str) -> Option<Sourced<&str>> {
        let tables: [&[&str]; 4] =
            [&["agent", self.role(), "permission"], &["agent", self.role(), "tools"], &["permission"], &["tools"]];
        tables.into_iter().find_map(|table| {
            let rule = |key: &[&str]| self.settings.get(key)?.and_then(action);
            let names = self.settings.names(table);
            let matching = names.filter(|pattern| glob::Pattern::new(pattern).is_ok_and(|glob| glob.matches(tool)));
            let mut keys: Vec<_> = matching.map(|pattern| [table, &[pattern]].concat()).collect();
            // The last that matches wins.
            keys.sort_by_cached_key(|key| self.settings.position(key));
            let found = keys.iter().rev().find_map(|key| rule(key).or_else(|| rule(&[key, &["*"][..]].concat())));
            found.or_else(|| rule(table))
        })
    }

    /// `opencode run` rejects what it would have asked about, and ends the turn there.
    pub(super) fn would_ask(&self, tool: &str) -> bool {
        let unasked = self.flags.has(&["--auto", "--yolo", "--dangerously-skip-permissions"]);
        !unasked && self.rule_for(tool).is_some_and(|rule| rule.value == "ask")
    }

    pub(super) fn permission_problem(&self) -> Option<Problem> {
        // Its own `plan` agent denies edits, until any rule of the user's says otherwise.
        if self.role() == "plan" && self.rule_for("edit").is_none() {
            let origin = self.flags.sourced(&["--agent"]).or(self.settings.string(&["default_agent"]))?.origin;
            let message = format!("opencode will only plan, and edit nothing ({origin}).");
            return Some(Problem::new(Fails::IfWork(Work::Edit), message, Fix::advice("pass --agent build")));
        }
        let asked: Vec<_> = ["bash", "edit"].into_iter().filter(|tool| self.would_ask(tool)).collect();
        if let Some(rule) = asked.first().and_then(|tool| self.rule_for(tool)) {
            let message = format!(
                "A call of {} will be refused, and opencode will exit 0: {} says to ask, and a headless run has nobody to ask.",
                asked.join(" or "),
                rule.origin
            );
            // Whoever lists some commands or paths has thought about the rest.
            let is_listed = |tool: &&str| self.settings.names(&["permission", tool]).count() > 1;
            let fails = if asked.iter().all(is_listed) { Fails::Never } else { Fails::UnlessFlagged };
            let fix = Fix::all(asked.iter().map(|tool| self.rule(tool, "allow")));
            let step = if asked.contains(&"bash") { CheckId::REHEARSE_COMMIT } else { CheckId::REHEARSE_WRITE };
            return Some(Problem::new(fails, message, fix).stops(step));
        }
        let denied = ["bash", "edit"].map(|tool| self.rule_for(tool).filter(|rule| rule.value == "deny"));
        let [Some(bash), Some(edit)] = denied else { return None };
        let places = [bash, edit].into_iter().map(|rule| rule.origin.to_string()).dedup();
        let message = format!("opencode will change nothing: bash and edit are denied ({}).", text::list(places));
        Some(Problem::new(Fails::IfWork(Work::Edit), message, Fix::advice("allow one of them")))
    }

    /// The fix that adds a rule, which comes last and so wins. A single action for all tools must become a table first.
    pub(super) fn rule(&self, pattern: &str, action: &str) -> Fix {
        let own = ["agent", self.role(), "permission"];
        let table: &[&str] = if self.settings.get(&own).is_some() { &own } else { &["permission"] };
        let key = [table, &[pattern]].concat();
        let is_shadowed = |name: &str| {
            let later = self.settings.position(&[table, &[name]].concat()) > self.settings.position(&key);
            later && glob::Pattern::new(name).is_ok_and(|glob| glob.matches(pattern))
        };
        let stands_already = self.settings.get(&key).is_some() && self.settings.names(table).any(is_shadowed);
        match self.settings.get(table) {
            Some(rules) if rules.value.is_string() || stands_already => {
                Fix::advice(format!("end the rules at {} with {pattern:?}: {action:?}", rules.origin))
            }
            _ if self.settings.get(&key).is_some_and(|rules| rules.value.is_object()) => {
                self.settings.place(table).set(&[&key[..], &["*"]].concat(), action).disposable()
            }
            _ => self.settings.place(table).set(&key, action).disposable(),
        }
    }
}

/// Under `tools`, a switch stands for a rule.
fn action(rule: &Value) -> Option<&str> {
    rule.as_str().or(rule.as_bool().map(|on| if on { "allow" } else { "deny" }))
}
