//! Finds the keys that a run could have used, so that they are masked in what it wrote.

use std::path::Path;

use serde_json::Value;

use super::{Flags, Installation, Launch, load};
use crate::{
    Result,
    host::{Actor, fs},
    profile::{AgentName, MAX_KEPT_SECRETS, Profile, kept_secret_path, stored_secret_path},
    text::{self, Secret, secret},
};

/// The largest file on the host whose content is masked. All output is searched for each of its lines.
const MAX_MASKED_BYTES: u64 = 256 << 10;

/// Registers for masking the secrets that `apply` stored for the run's user, and the keys in each agent's settings and
/// login. This is for commands that quote a run without checking the host. What cannot be read is skipped.
pub fn remember_keys(launch: &'static Launch) {
    let _ = launch.actor.act(|| {
        for (name, value) in launch.env.iter() {
            secret::remember_if_named(name, value);
        }
        // A `Secret` registers its value as it is made, and so does a layer as it is read.
        for stored in fs::list(&stored_secret_path(&launch.user.home, "")).unwrap_or_default() {
            fs::read(&stored).unwrap_or_default().map(Secret::from);
        }
        for name in AgentName::ALL {
            let install = Box::leak(Box::new(Installation::find(name, launch)));
            let agent = load(install, launch, Flags::default());
            agent.account();
            agent.servers();
        }
        Ok(())
    });
}

/// Registers for masking what the host holds of a profile's secrets, which their sources may no longer have: the stored
/// copies, the `secret` files, and the earlier values beside those. What cannot be read is skipped.
pub(super) fn remember_delivered(launch: &Launch, profile: &Profile) {
    for name in profile.secrets.keys() {
        let _ = remember_file(&launch.actor, &stored_secret_path(&launch.user.home, name));
    }
    for (declared, _) in profile.files.iter().filter(|(_, file)| file.secret.is_some()) {
        let path = launch.user.expand(declared);
        let copies = (1..=MAX_KEPT_SECRETS).map(|number| kept_secret_path(&path, number));
        for file in copies.filter(|copy| fs::is_visible(copy)).chain([path.clone()]) {
            let _ = remember_file(&launch.actor, &file);
        }
    }
}

fn remember_file(user: &Actor, path: &Path) -> Result<()> {
    let read = || match fs::metadata(path)? {
        Some(found) if found.len() <= MAX_MASKED_BYTES => fs::read(path),
        _ => Ok(None),
    };
    let Some(bytes) = user.with(user.rights_at(path)).act(read)? else { return Ok(()) };
    let content = String::from_utf8_lossy(&bytes);
    let content = text::without_bom(&content);
    // Masking must know which values the run's user could have chosen.
    let author = if user.controls(path) { user } else { &Actor::Caller };
    author.act(|| {
        secret::remember(content);
        remember_tokens(&serde_json::from_str(content).unwrap_or_default());
        Ok(())
    })
}

/// A login may keep a token under any name, such as `access`, so each string that looks like one counts.
fn remember_tokens(value: &Value) {
    let is_token = |text: &str| {
        text.len() >= 16 && text.contains(|c: char| c.is_ascii_digit()) && !text.contains(' ') && !text.contains("://")
    };
    match value {
        Value::String(text) if is_token(text) => secret::remember(text),
        Value::Array(items) => items.iter().for_each(remember_tokens),
        Value::Object(table) => table.values().for_each(remember_tokens),
        _ => {}
    }
}
