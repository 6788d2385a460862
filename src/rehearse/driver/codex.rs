//! `codex exec`.

use serde_json::json;

use super::{Brief, Direction, Edit, OWN_PROBE, variables};
use crate::{
    change::format::toml_value,
    host::fs,
    rehearse::{job::PROMPT, plan::DUMMY_KEY},
};

pub(super) fn direct(brief: &Brief) -> Direction {
    let (layers, url) = (brief.agent.settings(), format!("{}/v1", brief.url));
    let provider = layers.text(&["model_provider"]).unwrap_or("openai");
    let mut env = variables([("CODEX_API_KEY", DUMMY_KEY)]);
    // With no network, 0.177 spends 5 s at its exit trying to send them.
    let mut settings = vec![Edit::set(&["analytics", "enabled"], false)];
    if provider == "openai" {
        settings.push(Edit::set(&["openai_base_url"], &*url));
    } else if layers.get(&["model_providers", provider]).is_some() {
        settings.push(Edit::set(&["model_providers", provider, "base_url"], &*url));
    }
    // For the built-in providers that run on the same machine.
    if brief.flags.has(&["--oss"]) || matches!(provider, "ollama" | "lmstudio") {
        env.insert("CODEX_OSS_BASE_URL".into(), url);
    }
    env.extend(layers.text(&["model_providers", provider, "env_key"]).map(|name| (name.into(), DUMMY_KEY.into())));
    if let Some(mut probe) = brief.probe_table() {
        probe["required"] = json!(true);
        settings.push(Edit::set(&["mcp_servers", OWN_PROBE], probe));
    }

    let given = layers.iter().filter(|layer| layer.path.is_none());
    let mut overrides: Vec<_> = given.flat_map(|layer| brief.redirect.edits(&layer.tree)).collect();
    // Making a $CODEX_HOME that is missing would hide that fault.
    if !layers.home().path.as_deref().is_some_and(|file| fs::is_visible(fs::folder_of(file))) {
        overrides.append(&mut settings);
    }
    let mut arguments = brief.under("exec");
    let overrides = overrides
        .iter()
        .filter_map(|Edit(key, value)| Some(format!("{}={}", key.join("."), toml_value(value.as_ref()?))));
    // Up to 0.142, a `-c` after the subcommand discards those before it, so ours go beside the launcher's last.
    let last = arguments.iter().rposition(|word| word == "-c" || word == "--config");
    let place = last.map_or(arguments.len(), |flag| arguments.len().min(flag + 2));
    arguments.splice(place..place, overrides.flat_map(|setting| ["-c".into(), setting]));
    arguments.extend(brief.unless_given(&["--json"]).into_iter().chain([PROMPT.into()]));

    let login = json!({"OPENAI_API_KEY": DUMMY_KEY}).to_string();
    let homes = brief.agent.state_folders().into_iter();
    let logins =
        homes.flat_map(|home| [(home.join("auth.json"), login.clone()), (home.join(".credentials.json"), "{}".into())]);
    let folder = brief.flags.value(&["-C", "--cd"]).map(str::to_owned);
    let is_elsewhere = brief.flags.has(&["--cloud"]) || brief.flags.value(&["--remote"]).is_some();
    let obstacle = is_elsewhere.then_some("it works on another machine");
    let obstacle =
        obstacle.or((provider == "amazon-bedrock").then_some("the scripted model cannot stand in for Bedrock"));
    Direction { arguments, env, settings, logins: logins.collect(), folder, obstacle }
}
