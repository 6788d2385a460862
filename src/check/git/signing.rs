//! Commits must be signed, and the signer is absent or wants a person.

use super::{
    config::{ConfigEntry, GitConfig},
    config_probes, git, git_dirs, in_repository, run_git,
};
use crate::{
    Result,
    change::Fix,
    check::{Context, Finding, Probe, Scratch, settings},
    host::{command::Output, fs},
    text,
};

/// Through these a signer could reach a person, whom a headless run does not have.
const PROMPT_VARIABLES: [&str; 5] =
    ["DISPLAY", "WAYLAND_DISPLAY", "GPG_TTY", "SSH_ASKPASS", "DBUS_SESSION_BUS_ADDRESS"];

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    config_probes(cx, observe)
}

fn observe(cx: &Context) -> Result<Finding> {
    let config = GitConfig::of(cx)?;
    let demands = ["commit.gpgsign", "tag.gpgsign"].into_iter().filter_map(|key| config.get(key));
    let demands: Vec<&ConfigEntry> = demands.filter(|demand| demand.flag() == Some(true)).collect();
    let Some(demand) = demands.first() else { return Ok(Finding::pass("Commits are not signed.")) };
    let repository = in_repository(cx).then(|| git_dirs(cx)).transpose()?;
    let mut commands = config.matching("gpg.", "program").chain(config.get("gpg.ssh.defaultkeycommand"));
    let is_its_own = |entry: &ConfigEntry| {
        let is_relative = ["./", "../"].iter().any(|start| entry.value.starts_with(start));
        is_relative || repository.is_some_and(|repository| config.is_of(repository, entry))
    };
    if !cx.launch.workspace_named && commands.any(is_its_own) {
        return Ok(Finding::skip(
            "The signer is this folder's own, so it is run only once run.workspace names the folder.",
        ));
    }
    if cx.options.offline && config.get("gpg.format").is_some_and(|format| format.value == "x509") {
        return Ok(Finding::skip("An X.509 signer may need the network."));
    }
    let signed = sign(cx, config, repository.is_some())?;
    if signed.ok() {
        return Ok(Finding::pass("A scratch commit was signed, with nobody to ask."));
    }
    let of_commits = demand.key == "commit.gpgsign";
    let said = text::excerpt(&signed.stderr, 8);
    let said: Vec<_> = said.lines().filter(|line| !line.starts_with("[GNUPG:]")).collect();
    let message = format!(
        "A {} would {}: {} asks for a signature, and signing {}.\n{}",
        if of_commits { "commit" } else { "tag" },
        if signed.timed_out() { "hang" } else { "fail" },
        demand.describe(cx),
        signed.exit,
        said[said.len().saturating_sub(2)..].join("\n"),
    );
    Ok(Finding::fail_if(of_commits, message)
        .fix(Fix::all(demands.iter().map(|demand| demand.change(cx, Some("false"))))))
}

/// Signs an empty commit with the workspace's settings. No hook runs, and the objects go to a scratch directory.
fn sign(cx: &Context, config: &GitConfig, in_repository: bool) -> Result<Output> {
    let scratch = Scratch::new(cx)?;
    let mut env = cx.launch.env.filtered(|name| !PROMPT_VARIABLES.contains(&name));
    if in_repository {
        env.set("GIT_OBJECT_DIRECTORY", scratch.path());
    } else {
        env.set("GIT_DIR", scratch.path());
        run_git(cx, &env, &["init", "--quiet", "--bare", "--template="])?.success()?;
    }
    // gpg would create its home, only to find no key in it.
    if env.non_empty("GNUPGHOME").is_none() && !fs::is_visible(&cx.launch.user.home.join(".gnupg")) {
        env.set("GNUPGHOME", scratch.path());
    }
    // A missing identity is another check's to report. One that is there stays, since gpg picks the key by it.
    let placeholders = [("user.name", "user.name=preflight"), ("user.email", "user.email=preflight@localhost.invalid")];
    let placeholders =
        placeholders.into_iter().filter(|(key, _)| config.get(key).is_none()).flat_map(|(_, set)| ["-c", set]);
    let tree = run_git(cx, &env, &["mktree"])?.success()?;
    // Without -S, commit-tree ignores commit.gpgsign.
    let mut words: Vec<&str> = placeholders.collect();
    words.extend(["commit-tree", "-S", "-m", "preflight", &tree]);
    let commit = git(cx, &env).command(&words)?;
    commit.timeout(cx.profile.setting(&settings::git_signing::LIMIT)?.0).run()
}
