//! opencode's limits on tokens and on time.

use std::time::Duration;

use super::{config::Opencode, files};
use crate::{
    agent::{
        Export, OutputCap, Sourced, Timer, TimerKind, Window, WindowSource,
        units::{MILLISECOND, whole},
    },
    change::Fix,
    host::Env,
};

const OUTPUT_CAP: &str = "OPENCODE_EXPERIMENTAL_OUTPUT_TOKEN_MAX";

impl Opencode {
    /// `context` or `output`, as the configuration states it for the model. Zero stands for unknown.
    fn model_limit(&self, which: &str) -> Option<Sourced<u64>> {
        let (provider, model) = self.choice()?;
        let limit = self.settings.get(&["provider", &provider, "models", &model, "limit", which])?;
        limit.and_then(|limit| limit.as_u64().filter(|limit| *limit > 0))
    }

    pub(super) fn window(&self) -> Option<Window<'_>> {
        let (provider, model) = self.choice()?;
        let own = &self.settings.merged["provider"][&provider];
        Some(Window {
            model: own["models"][&model]["id"].as_str().unwrap_or(&model).into(),
            // Its catalogue has the models of every provider but those that a configuration brings.
            size: WindowSource::of(self.model_limit("context"), own["npm"].is_null(), None),
            set_size: Box::new(move |tokens| {
                self.set_window(&["provider", &provider, "models", &model, "limit"], tokens)
            }),
            first_request: 8000,
            base_url: own["options"]["baseURL"].as_str().map(|url| files::with_variables(url, &self.launch.env)),
        })
    }

    /// It demands both limits, and keeps the output's share of the context free.
    fn set_window(&self, key: &[&str], tokens: u64) -> Fix {
        let place = self.settings.place(key);
        let mut fields = vec![("context", tokens.into())];
        if place.get(&[key, &["output"]].concat()).is_none() {
            fields.push(("output", (tokens / 4).min(32_000).into()));
        }
        place.replace(key, fields, &[])
    }

    /// The lower of the model's own limit and the most that it sends for any model.
    pub(super) fn find_output_cap(&self, env: &Env) -> OutputCap<'_> {
        let set = Sourced::variable(env, OUTPUT_CAP);
        let set = set.and_then(|cap| cap.and_then(|cap| cap.parse().ok().filter(|cap| *cap > 0)));
        let highest = set.unwrap_or_else(|| self.install.by_default(32_000));
        let stated = self.model_limit("output");
        let tokens = stated.clone().filter(|stated| stated.value <= highest.value).unwrap_or(highest.clone());
        let raise = move |tokens: u64, export: Export| {
            let too_low = stated.iter().filter(|limit| limit.value < tokens);
            let mut fixes: Vec<_> = too_low.map(|limit| limit.origin.change_to(tokens)).collect();
            if highest.value < tokens {
                fixes.push(export(OUTPUT_CAP, &tokens.to_string()));
            }
            Fix::all(fixes)
        };
        OutputCap { tokens, raise: Box::new(raise) }
    }

    /// The shortest of these options of the provider's. `None` if all are turned off.
    pub(super) fn provider_timer(&self, kind: TimerKind, options: &[&'static str]) -> Option<Timer<'_>> {
        let limits: Vec<_> =
            options.iter().filter_map(|&option| Some((option, self.provider_limit(option)?))).collect();
        let shortest = limits.iter().map(|(_, limit)| limit).min_by_key(|limit| limit.value)?.clone();
        Some(Timer::new(kind, shortest, move |limit| {
            let milliseconds = whole(limit, MILLISECOND);
            let raise = |option| match self.choice() {
                Some((provider, _)) => self.settings.set(&["provider", &provider, "options", option], milliseconds),
                None => Fix::advice(format!("name a model, and set its provider's options.{option} to {milliseconds}")),
            };
            Fix::all(limits.iter().filter(|(_, set)| set.value < limit).map(|(option, _)| raise(option)))
        }))
    }

    /// `false` turns a limit off, and `timeout` has no default.
    fn provider_limit(&self, option: &str) -> Option<Sourced<Duration>> {
        let provider = self.choice().unwrap_or_default().0;
        let key = ["provider", &provider, "options", option];
        if option != "timeout" && self.settings.get(&key).is_none() {
            return Some(self.install.default_seconds(300));
        }
        self.settings.duration(&key, MILLISECOND)
    }
}
