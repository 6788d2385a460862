//! A login runs out during the run, or shares a refresh token that works only once.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::Timestamp;

use crate::{
    Result,
    agent::{Agent, Credential, Login},
    check::{Context, Excuse, Finding, Probe},
    host::fs,
    text::human,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    if !cx.launch.user_exists {
        return Ok(Vec::new());
    }
    let run = &cx.profile.run;
    let span = run.timeout.or(run.longest_turn).map_or(Duration::ZERO, |span| span.0);
    let probe = |agent: &dyn Agent| {
        let Credential::Login(login) = &super::account(cx, agent).credential else { return None };
        Some(Probe::new(agent.name(), move || Ok(judge(login, Timestamp::now(), span, other_holder(cx, login)))))
    };
    Ok(cx.agents().filter_map(probe).collect())
}

/// Who else has this refresh token: another home, another state directory in this one, or every host of this profile.
fn other_holder(cx: &Context, login: &Login) -> Option<String> {
    let token = login.refresh_token.as_ref()?.expose().as_bytes();
    let holds = |bytes: &[u8]| memchr::memmem::find(bytes, token).is_some();
    if cx.profile.files.values().any(|file| file.content.as_ref().is_some_and(|content| holds(&content.bytes))) {
        return Some("each host that this profile copies it to".into());
    }
    let home = &cx.launch.user.home;
    let dir = fs::dir_of(&login.file);
    let list = |dir: &Path| fs::list(dir).unwrap_or_default();
    let siblings = list(fs::dir_of(dir)).into_iter().filter(|sibling| is_variant(sibling, dir));
    let siblings = siblings.filter_map(|sibling| Some(sibling.join(login.file.file_name()?)));
    // Only root can read other homes, and elsewhere the attempt could wake an automounter.
    let homes = if nix::unistd::geteuid().is_root() {
        [list(Path::new("/home")), vec!["/root".into()]].concat()
    } else {
        Vec::new()
    };
    let elsewhere =
        homes.into_iter().filter_map(|other: PathBuf| Some(other.join(login.file.strip_prefix(home).ok()?)));
    let own = fs::canonical(&login.file);
    let mut copies = siblings
        .chain(elsewhere)
        .filter(|file| fs::read(file).is_ok_and(|bytes| bytes.is_some_and(|bytes| holds(&bytes))));
    copies.find(|file| fs::canonical(file) != own).map(|file| cx.show(&file))
}

/// Whether two names start with the same word, as with `.agent-2` beside `.agent`, or `worker-2` beside `worker-1`.
fn is_variant(sibling: &Path, dir: &Path) -> bool {
    let stem = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.trim_start_matches('.').chars().take_while(char::is_ascii_alphabetic).collect::<String>()
    };
    stem(sibling) == stem(dir)
}

fn judge(login: &Login, now: Timestamp, span: Duration, other_holder: Option<String>) -> Finding {
    let left = login.expires.map(|expires| Duration::try_from(expires.duration_since(now)).unwrap_or_default());
    let runs_out = left.is_some_and(|left| left <= span);
    let when = match left {
        Some(Duration::ZERO) => "has expired".into(),
        Some(left) => format!("expires in {}", human(left)),
        None => "has no known end".into(),
    };
    match (other_holder, &login.refresh_token) {
        (Some(holder), _) => {
            let message = format!(
                "Its login {when}, and shares its refresh token with {holder}: the first refresh spoils the rest."
            );
            Finding::fail_if(runs_out, message).advice("log in once for each worker, or use an API key")
        }
        (None, None) if runs_out => Finding::fail(format!("Its login {when}, and cannot be refreshed."))
            .advice("log in again, or use an API key")
            .excusable(Excuse::Login),
        (None, Some(_)) if left == Some(Duration::ZERO) => {
            Finding::warn("Its login has expired. The run depends on its refresh, which cannot be tried beforehand.")
                .advice("start the agent once, or use an API key")
        }
        _ => Finding::pass(format!("Its login {when}.")),
    }
}
