//! State folders and versions.

use super::{fails, passes, warns};
use crate::support::Machine;

/// Puts another codex at the end of PATH.
fn second_codex(machine: &mut Machine, version: &str) {
    machine.write("~/other/codex-package.json", format!("{{\"version\": \"{version}\"}}"));
    machine.executable("~/other/bin/codex", "#!/bin/sh\nexit 97");
    machine.set("PATH", format!("{}/bin:{}", machine.root().display(), machine.path("~/other/bin").display()));
}

faults! {
    older_install_first_on_path: "agent.version" => |m| {
        m.agent("codex", "0.142.4");
        second_codex(m, "0.177.4");
        warns().naming("0.142.4").naming("0.177.4").by_hand(|m| m.profile("run.path = ['~/other/bin']"))
    };
    older_install_last_on_path: "agent.version" => |m| {
        m.codex("");
        second_codex(m, "0.142.4");
        passes()
    };
    script_that_forwards_to_the_same_install: "agent.version" => |m| {
        m.codex("");
        second_codex(m, "0.177.4");
        m.write("~/other/codex-package.json", "");
        m.executable("~/other/bin/codex", &format!("#!/bin/sh\nexec {}/bin/codex \"$@\"\n", m.root().display()));
        passes()
    };
    agents_that_update_themselves: "agent.version" => |m| {
        m.claude("{}");
        m.gemini("{}");
        m.opencode("{}");
        m.profile("imports = ['claude', 'gemini', 'opencode']");
        warns().then(|m| assert!(m.read("~/.claude/settings.json").contains("DISABLE_AUTOUPDATER")))
    };
    file_in_place_of_a_folder: "agent.state-dir" => |m| {
        m.gemini("{}");
        m.write("~/.gemini/tmp", "");
        fails().naming("~/.gemini/tmp").by_hand(|m| drop(m.sh("rm ~/.gemini/tmp")))
    };
    #[root] temporary_folder_of_another_user: "agent.state-dir" => |m| {
        m.claude("{}");
        m.as_administrator("install -d -o 77 ../tmp/claude-0");
        fails().naming("claude-0")
    };
    #[root] state_that_root_left_behind: "agent.state-dir" => |m| {
        m.as_administrator("useradd --create-home worker; chmod 755 ..; install -d -o worker ~worker/.codex; touch ~worker/.codex/state_5.sqlite");
        m.agent("codex", "0.177.4");
        m.profile(&format!("run = {{ user = 'worker', path = ['{}/bin'] }}", m.root().display()));
        fails().naming("state_5.sqlite").by_hand(|m| m.as_administrator("chown -R worker: ~worker/.codex"))
    };
    #[root] state_on_a_read_only_mount: "agent.state-dir" => |m| {
        m.opencode("{}");
        m.as_administrator("mkdir -p ../home/.cache; mount -t tmpfs -o ro none ../home/.cache");
        fails().naming("read-only").by_hand(|m| m.as_administrator("umount ../home/.cache"))
    };
}
