//! Which model claude-code asks for, and with what limits.

use super::config::Claude;
use crate::{
    agent::{OutputCap, Sourced, Window, WindowSource},
    change::Fix,
    host::Env,
};

const OUTPUT_CAP: &str = "CLAUDE_CODE_MAX_OUTPUT_TOKENS";
const CONTEXT: &str = "CLAUDE_CODE_MAX_CONTEXT_TOKENS";
const ALIASES: &[&str] = &["default", "opus", "sonnet", "haiku", "fable"];

/// For each model, the default cap on its output and the highest that claude-code 2.1 will send. The first match counts.
const OUTPUT_LIMITS: [(&[&str], u64, u64); 5] = [
    (&["claude-3-5-haiku"], 8192, 8192),
    (&["claude-sonnet-4-5", "claude-haiku-4-5"], 32_000, 64_000),
    (&["claude-sonnet-4-6"], 32_000, 128_000),
    (&["claude-opus-4-6"], 64_000, 128_000),
    (ALIASES, 128_000, 128_000),
];

impl Claude {
    pub(super) fn model_name(&self) -> Option<Sourced<String>> {
        let chosen = self.flags.sourced(&["--model"]).or_else(|| self.variable("ANTHROPIC_MODEL"));
        let chosen = chosen.or_else(|| self.settings.string(&["model"]))?;
        // Gateways map an alias to a model of their own.
        self.variable(&format!("ANTHROPIC_DEFAULT_{}_MODEL", chosen.value.to_ascii_uppercase())).or(Some(chosen))
    }

    pub(super) fn window(&self) -> Option<Window<'_>> {
        let model = self.model_name()?.value;
        let set = self.variable(CONTEXT).and_then(Sourced::positive).map(|set| set.map(|tokens| tokens as u64));
        Some(Window {
            size: WindowSource::of(set, ALIASES.iter().any(|name| model.contains(name)), Some(1_000_000)),
            set_size: Box::new(|tokens| self.set_variable(CONTEXT, tokens)),
            model,
            first_request: 13_000,
            base_url: self.variable("ANTHROPIC_BASE_URL").map(|url| url.value),
        })
    }

    pub(super) fn find_output_cap(&self, env: &Env) -> OutputCap<'_> {
        let model = self.model_name().map(|model| model.value).filter(|model| !model.is_empty());
        let model = model.as_deref().unwrap_or("default");
        let known = OUTPUT_LIMITS.into_iter().find(|(names, ..)| names.iter().any(|name| model.contains(name)));
        let (_, default, highest) = known.unwrap_or((&[], 32_000, 128_000));
        let set = self.variable_in(OUTPUT_CAP, env).and_then(Sourced::positive);
        OutputCap {
            tokens: set
                .map_or_else(|| self.install.by_default(default), |cap| cap.map(|cap| (cap as u64).min(highest))),
            raise: Box::new(move |tokens, _| match highest < tokens {
                true => Fix::advice(format!("use another model; claude-code sends at most {highest} for this one")),
                false => self.set_variable(OUTPUT_CAP, tokens),
            }),
        }
    }
}
