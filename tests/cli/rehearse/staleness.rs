//! No change that breaks an agent hides behind a remembered pass.

use serde_json::json;

use super::{CODEX_SERVER, all_findings, check, in_use, is_remembered, rehearse};
use crate::support::{Machine, Ran, throwaway};

#[derive(Debug, Clone, Copy)]
enum Break {
    /// A script, in the workspace. `$BIN` is the folder on PATH.
    Files(&'static str),
    Set(&'static str, &'static str),
    Unset(&'static str),
    /// In the profile, one text takes the place of another.
    Profile(&'static str, &'static str),
}
use Break::*;

/// A hook that depends on a library, a program, a listing, a link and a variable.
const HOOK: &str = r#"#!/bin/sh
[ -r ~/hooks/library ] && . ~/hooks/library && policy && grep -q allow ~/hooks/link && [ -z "$FROZEN" ] || exit 2
for rule in ~/hooks/rules/*; do [ ! -e "$rule" ] || exit 2; done
"#;

const OF_CLAUDE: &[Break] = &[
    Files("echo 'exit 2' >>~/hooks/guard"),
    Files("echo false >~/hooks/library"),
    Files("rm ~/hooks/library"),
    Files("rm $BIN/policy"),
    Files("chmod -x $BIN/policy"),
    Files("rm ~/hooks/interpreter"),
    Files("touch ~/hooks/rules/freeze"),
    Files("ln -sf denied ~/hooks/link"),
    // The same inode, size and time.
    Files("touch -r ~/hooks/allowed ~/was; echo block >~/hooks/allowed; touch -r ~/was ~/hooks/allowed"),
    Files(r#"mkdir .claude; echo '{"permissions": {"deny": ["Bash"]}}' >.claude/settings.local.json"#),
    Files(
        r#"mkdir /etc/claude-code; echo '{"permissions": {"deny": ["Bash"]}}' >/etc/claude-code/managed-settings.json"#,
    ),
    Files("head -c 1000000 $BIN/claude >~/cut; chmod +x ~/cut; mv ~/cut $BIN/claude"),
    Files("mkdir ~/early; printf '#!/bin/sh\\nexit 1\\n' >~/early/git; chmod +x ~/early/git"),
    Set("FROZEN", "1"),
    Set("IS_SANDBOX", "0"),
    Unset("IS_SANDBOX"),
    Set("CLAUDE_CODE_MAX_OUTPUT_TOKENS", "2000"),
    Profile("--dangerously-skip-permissions", "--permission-mode=plan"),
];

const OF_CODEX: &[Break] = &[
    Files("echo '[' >>~/.codex/config.toml"),
    Files("mkdir /etc/codex; echo 'sandbox_mode = 7' >/etc/codex/managed_config.toml"),
    Files("mkdir ~/.codex/rules; echo 'prefix_rule(' >~/.codex/rules/new.rules"),
    Files("rm $BIN/lab"),
    Files("echo 'exit 3' >~/lab.conf"),
    Files("echo 'exit 1' >~/.bash_profile"),
    Files("printf '[user]\\n\\tuseConfigOnly = true\\n' >~/.gitconfig"),
    Files("touch .git/index.lock"),
    Files("echo '* working-tree-encoding=UTF-16' >.git/info/attributes"),
    Files("git config commit.gpgSign true"),
    Files("printf '#!/bin/sh\\nexit 1\\n' >~/git-hooks/pre-commit; chmod +x ~/git-hooks/pre-commit"),
    Files("rm $BIN/node"),
    Set("NODE_OPTIONS", "--require /no/such.js"),
    Set("CODEX_HOME", "/no/such"),
    Set("GIT_AUTHOR_NAME", ""),
    Profile("--yolo", "--sandbox=read-only"),
    Profile("--yolo", "--no-such-flag"),
    Profile("run.work =", "env.GIT_DIR = '/no/such'\nrun.work ="),
];

/// Changes that no rehearsal depends on.
const HARMLESS: [&str; 4] =
    ["echo x >~/hooks/unused", "echo x >~/hooks/denied", "touch $TMPDIR/other /tmp/other", "echo x >>~/lab.log"];

fn stage(agent: &str) -> Machine {
    let mut m = in_use(&[agent]);
    m.set("XDG_STATE_HOME", m.root().join("state"));
    m.set("BIN", m.root().join("bin"));
    m.set("PATH", format!("{}:{}", m.path("~/early").display(), m.root().join("bin").display()));
    m.set("IS_SANDBOX", "1");
    let hooks = json!({"PreToolUse": [{"hooks": [{"type": "command", "command": "~/hooks/guard"}]}]});
    m.write("~/.claude/settings.json", json!({"hooks": hooks}).to_string());
    m.executable("~/hooks/guard", HOOK);
    m.executable(m.root().join("bin/policy"), &format!("#!{}\n", m.path("~/hooks/interpreter").display()));
    m.write("~/.codex/config.toml", CODEX_SERVER);
    m.server("lab", ". ~/lab.conf; echo started >>~/lab.log");
    let setup = "mkdir ~/hooks/rules ~/git-hooks; git config --global core.hooksPath ~/git-hooks; cd ~/hooks
        cp /bin/sh interpreter; echo true >library; echo allow >allowed; echo deny >denied; ln -s allowed link; touch ~/lab.conf ~/lab.log";
    m.sh(setup).expect(0);
    let flag = if agent == "codex" { "--yolo" } else { "--dangerously-skip-permissions" };
    m.profile(&format!("run.workspace = {:?}\nrun.work = 'commit'\nrun.flags.{agent} = ['{flag}']", m.path("")));
    m
}

/// The steps that did not pass.
fn verdict(ran: &Ran) -> Vec<String> {
    let steps = all_findings(ran).into_iter().filter(|step| step["id"].as_str().unwrap().starts_with("rehearse."));
    let failed = steps.filter(|step| step["status"] != "pass");
    let mut lines: Vec<_> =
        failed.map(|step| format!("{} {} {}", step["status"], step["id"], step["subject"])).collect();
    lines.sort();
    lines
}

fn check_agrees_with_a_fresh_rehearsal(agent: &str, breaks: &[Break]) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut breaks = breaks.to_vec();
    random.shuffle(&mut breaks);
    let mut m = stage(agent);
    let healthy = m.env.clone();
    m.as_administrator("cd ..; mkdir kept; cp -a home work bin kept");
    for change in breaks {
        let first = check(&m, &["--skip", "shell"]).expect(0);
        let harmless = random.choice(HARMLESS).unwrap();
        m.sh(harmless).expect(0);
        let second = check(&m, &["--skip", "shell"]).expect(0);
        assert!(is_remembered(&second), "after `{harmless}`: {:#?}", second.findings("rehearse.start"));
        assert_eq!(verdict(&first), verdict(&second));

        match change {
            Files(script) => drop(m.sh(script).expect(0)),
            Set(name, value) => m.set(name, value),
            Unset(name) => drop(m.env.remove(name)),
            Profile(old, new) => drop(m.write("~/profile.toml", m.read("~/profile.toml").replace(old, new))),
        }
        let (checked, rehearsed) = (check(&m, &[]), rehearse(&m, &[]));
        assert_eq!((checked.status, rehearsed.status), (1, 1), "{change:?}\n{}", rehearsed.stdout);
        assert_eq!(verdict(&checked), verdict(&rehearsed), "{change:?}");

        m.env.clone_from(&healthy);
        m.as_administrator("cd ..; rm -rf home work bin /etc/codex /etc/claude-code; cp -a kept/* .");
    }
}

#[test]
#[ignore = "needs root and real agents"]
fn claude_is_broken_in_every_way_after_its_proof() {
    throwaway(|| check_agrees_with_a_fresh_rehearsal("claude", OF_CLAUDE));
}

#[test]
#[ignore = "needs root and real agents"]
fn codex_is_broken_in_every_way_after_its_proof() {
    throwaway(|| check_agrees_with_a_fresh_rehearsal("codex", OF_CODEX));
}
