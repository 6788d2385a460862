//! Machines and repositories that are unusual and sound, on which no check may raise an alarm.

use super::{mcp::LAB_JSON, mcp_remote::streamable};
use crate::support::{Machine, Model, binary, throwaway};

const IDENTITY: &str = "[user]\n\tname = Tester\n\temail = tester@example.com\n";

/// git's and the shell's checks must pass. The rest depend on the real host, so they must only not fail.
#[track_caller]
fn assert_quiet(m: &Machine) {
    let before = m.picture();
    let ran = m.preflight(&["--only", "git,shell,fs,host,docker", "--format", "json"]).expect(0);
    for finding in ran.json()["hosts"][0]["findings"].as_array().unwrap() {
        let id = finding["id"].as_str().unwrap();
        // A loaded machine can make git slow.
        let is_exact = (id.starts_with("git.") && id != "git.responsive") || id.starts_with("shell.");
        assert!(finding["status"] == "pass" || !is_exact, "{finding:#}");
    }
    crate::support::assert_same(&before, &m.picture(), "in a check");
}

/// `script` runs in the empty workspace, beside `../origin`, a repository with two folders.
fn with_repository(gitconfig: &str, script: &str) -> Machine {
    let m = Machine::new();
    m.codex("mcp_servers.lab.command = 'true'");
    m.write("~/identity", IDENTITY);
    m.write("~/.gitconfig", format!("[user]\n\tuseConfigOnly = true\n{gitconfig}\n"));
    m.sh("git init -q ../origin; cd ../origin; mkdir a b; echo 1 >a/f; echo 2 >b/f; git add .
          git -c include.path=~/identity commit -qm first; git config uploadpack.allowFilter true")
        .expect(0);
    m.sh(script).expect(0);
    m
}

#[test]
fn identities_as_people_keep_them() {
    let remote = "git init -q; git remote add origin git@example.com:team/repo.git";
    for (gitconfig, script) in [
        ("[include]\n\tpath = identity", "git init -q"),
        ("[includeIf \"gitdir:**/work/\"]\n\tpath = ~/identity", "git init -q"),
        ("[includeIf \"hasconfig:remote.*.url:git@example.com:*/**\"]\n\tpath = ~/identity", remote),
        ("", "git init -q; mkdir -p ~/.config/git; mv ~/identity ~/.config/git/config; rm ~/.gitconfig"),
    ] {
        let m = with_repository(gitconfig, script);
        assert_quiet(&m);
        m.sh("git commit -q --allow-empty -m proof").expect(0);
    }
}

#[test]
fn checkouts_of_every_shape() {
    for script in [
        "git -C ../origin worktree add -q ../work",
        "git clone -q --bare ../origin ../bare; git -C ../bare worktree add -q ../work",
        "git clone -q ../origin .; git checkout -q --detach; git update-index --split-index; echo more >>a/f",
        "git clone -q --shared ../origin .; git worktree add -q --lock ../away; rm -r ../away",
        "git clone -q --separate-git-dir ../elsewhere ../origin .",
        "git init -q --object-format=sha256",
        "git init -q ..",
        "mkdir .git",
    ] {
        assert_quiet(&with_repository(IDENTITY, script));
    }
}

#[test]
fn checkouts_that_are_small_on_purpose_get_only_warnings() {
    for script in [
        "git clone -q --sparse ../origin .; git sparse-checkout set --sparse-index a",
        "git clone -q --filter=blob:none --sparse \"file://$PWD/../origin\" .; rm -r ../origin",
        "git clone -q --depth 1 \"file://$PWD/../origin\" .; git checkout -q --detach",
        // To see that it is a rename, git would have to fetch the old content.
        "git clone -q --filter=blob:none --no-checkout \"file://$PWD/../origin\" .; rm -r ../origin; echo 11 >new; git add new",
    ] {
        with_repository(IDENTITY, script).preflight(&["--only", "git"]).expect(0);
    }
}

#[test]
fn settings_that_only_look_like_trouble() {
    let settings = "[commit]\n\tgpgsign = true\n[commit]\n\tgpgSign = no\n[color]\n\tui = always\n\tdiff = auto\n\
                    [diff]\n\tmnemonicPrefix\n\tnoprefix = false\n\tcontext = 1\n[diff \"pdf\"]\n\ttextconv = pdftotext\n\
                    [core]\n\tpager = cat\n\teditor = true\n[pager]\n\tbranch = false\n[credential]\n\thelper = store";
    let script = "git clone -q ../origin .; git remote add fork https://example.com/repo.git; : >.git/other-tool.lock
                  echo '*.pdf diff=pdf' >.gitattributes; printf '\\0' >a.pdf; git add .
                  echo missing >.git/hooks/commit-msg
                  printf '#!/bin/sh\\ncommand -v lint || exit 0\\nlint\\n' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit";
    assert_quiet(&with_repository(&format!("{IDENTITY}{settings}"), script));
}

#[test]
fn an_identity_for_some_repositories_is_never_overridden() {
    let m = with_repository("[includeIf \"gitdir:~/src/\"]\n\tpath = ~/identity", "");
    let before = m.read("~/.gitconfig");
    let ran = m.preflight(&["apply", "--disposable", "--only", "git", "--format", "json"]).expect(0);
    assert_eq!((ran.status_of("git.identity"), m.read("~/.gitconfig")), ("warn".into(), before));
}

#[test]
#[ignore = "needs root"]
fn sudo_in_ones_own_checkout_and_a_mount_inside_a_repository() {
    throwaway(|| {
        let mut m = with_repository(IDENTITY, "git clone -q ../origin .");
        m.as_administrator("chown -R 12345 .");
        m.set("SUDO_UID", "12345");
        m.preflight(&["--only", "git"]).expect(0);

        m.as_administrator("mount -t tmpfs none a");
        m.profile(&format!("run.workspace = '{}'", m.path("a").display()));
        assert_quiet(&m);
    });
}

/// Servers as people write them: commented out, at an address, behind a login shell, between another tool's markers.
const CODEX: &str = r#"model = "glm-5.2"
model_provider = "lab"
model_providers.lab = { name = "lab", base_url = "MODEL/v1", env_key = "LAB_KEY" }

# [mcp_servers.old]
# command = "gone"

# >>> added by an installer >>>
[mcp_servers.wrapped]
command = "bash"
args = ["-lc", "exec lab --root $HOME"]
startup_timeout_sec = 60.5
required = true
# <<< added by an installer <<<

[mcp_servers.remote]
url = "SERVER"
bearer_token_env_var = "SERVER_KEY"
required = true
"#;

/// Every check, with nothing that fails or is unknown. Those in `judged` must have run, and passed for every subject
/// but the `excused` ones.
#[track_caller]
fn assert_ready(m: &Machine, judged: &[&str], excused: &[&str]) {
    let ran = m.preflight(&["--format", "json"]).expect(0);
    judged.iter().for_each(|id| assert!(!ran.findings(id).is_empty(), "{id}: {}", ran.stdout));
    let others = judged.iter().flat_map(|id| ran.findings(id)).filter(|finding| finding["status"] != "pass");
    let name =
        |finding: serde_json::Value| ["status", "id", "subject"].map(|key| finding[key].as_str().unwrap().to_owned());
    assert_eq!(others.map(|finding| name(finding).join(" ")).collect::<Vec<_>>(), excused);
}

/// The system's own `/etc` and programs, four real agents, and a clone, all of them `user`'s.
fn virtual_machine_is_ready_for(user: &str) {
    let model = Model::saying("Done.");
    let mut m = with_repository(IDENTITY, "git clone -q ../origin .");
    ["codex", "claude", "gemini", "opencode"].iter().for_each(|name| m.real_agent("agents", name));
    m.server("lab", "");
    m.write("~/.codex/config.toml", CODEX.replace("MODEL", &model.url()).replace("SERVER\"", &(streamable() + "\"")));
    m.write("~/.claude.json", LAB_JSON);
    m.as_administrator(&format!(
        "useradd worker; cp -P ../bin/{{codex,claude,gemini,opencode,node,lab}} /usr/local/bin --remove-destination
         cp /etc/skel/.[bp]* ~; chown -hR {user}: ..; chmod 755 .."
    ));
    m.env.retain(|name, _| name == "HOME");
    let url = model.url();
    for (name, value) in [
        ("PATH", "/usr/local/bin:/usr/bin:/bin"),
        ("SHELL", "/bin/bash"),
        ("LAB_KEY", "dummy-key"),
        ("SERVER_KEY", "the-right-key"),
        ("ANTHROPIC_API_KEY", "dummy-key"),
        ("ANTHROPIC_BASE_URL", &url),
    ] {
        m.set(name, value);
    }
    m.through = Some(format!("exec setpriv --reuid={user} --regid={user} --init-groups \"$@\""));
    // Root has no IS_SANDBOX here, and two of the agents are only installed.
    let mut excused = Vec::from_iter((user == "root").then_some("warn mcp.env codex/wrapped"));
    excused.extend(["skip provider.reachable gemini", "skip provider.reachable opencode"]);
    let judged = ["agent.config", "apt.ready", "git.identity", "mcp.env", "provider.reachable", "shell.path"];
    assert_ready(&m, &judged, &excused);
}

#[test]
#[ignore = "needs root and the real agents"]
fn a_virtual_machine_as_root() {
    throwaway(|| virtual_machine_is_ready_for("root"));
}

#[test]
#[ignore = "needs root and the real agents"]
fn a_virtual_machine_as_a_plain_user() {
    throwaway(|| virtual_machine_is_ready_for("worker"));
}

/// preflight is process 1, in an image that has no shell, no `/etc`, no `/sys` and no home.
#[test]
#[ignore = "needs root"]
fn a_minimal_container() {
    throwaway(|| {
        let mut m = Machine::new();
        m.as_administrator(&format!(
            "mount -t tmpfs none /srv; cd /srv; mkdir -p proc dev/shm; mkdir -m 1777 tmp; cp {} preflight
             ldd preflight | grep -o '/[^ ]*' | xargs -r cp --parents -t .
             touch dev/null; mount --bind /dev/null dev/null; mount -t tmpfs -o size=64m none dev/shm",
            binary().display()
        ));
        m.env.clear();
        for uid in [0, 54321] {
            let container = format!("--pid --fork --mount-proc --root=/srv --setuid={uid} --setgid={uid}");
            m.through = Some(format!("shift; exec /usr/bin/unshare {container} /preflight \"$@\""));
            assert_ready(&m, &["fs.exec", "host.limits", "host.reaper"], &[]);
        }
    });
}
