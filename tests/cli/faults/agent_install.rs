//! State folders and versions.

use super::{fails, passes, warns};
use crate::support::{Machine, tools};

/// Puts another codex at the end of PATH.
fn second_codex(machine: &mut Machine, version: &str) {
    machine.write("~/other/codex-package.json", format!("{{\"version\": \"{version}\"}}"));
    machine.executable("~/other/bin/codex", "#!/bin/sh\nexit 97");
    machine.set("PATH", format!("{}/bin:{}", machine.root().display(), machine.path("~/other/bin").display()));
}

/// Installs the package `tool`, with these fields in its manifest, and has the profile ask for its program.
fn npm_tool(machine: &mut Machine, fields: &str, program: &str) {
    machine.write("~/node_modules/tool/package.json", format!(r#"{{"name": "tool", "version": "1.0.0", {fields}}}"#));
    machine.write("~/node_modules/tool/dist/package.json", r#"{"type": "module"}"#);
    machine.link(&machine.executable("~/node_modules/tool/dist/tool", program));
    machine.profile("programs.tool = '*'");
}

faults! {
    placeholder_that_no_script_replaced: "npm.program" => |m| {
        npm_tool(m, r#""scripts": {"postinstall": "node install.js"}"#, "echo 'not installed' >&2\nexit 126\n");
        fails().naming("placeholder").by_hand(|m| drop(m.executable("~/node_modules/tool/dist/tool", "#!/bin/sh\n")))
    };
    script_without_node: "npm.program" => |m| {
        npm_tool(m, r#""engines": []"#, "#!/usr/bin/env node\n");
        fails().naming("`node`").by_hand(|m| drop(m.program("node", "")))
    };
    old_node_that_the_program_gets_by_with: "npm.program" => |m| {
        npm_tool(m, r#""engines": {"node": ">=20"}"#, "#!/usr/bin/env node\n");
        m.program("node", "echo v18.20.5");
        warns().naming("18.20.5").by_hand(|m| drop(m.program("node", "echo v20.0.0")))
    };
    #[root] gemini_on_node_18: "npm.program" => |m| {
        m.real_agent("agents", "gemini");
        m.link(&tools().join("node-18/bin/node"));
        m.profile("imports = ['gemini']");
        fails().naming("gets 18.").naming("ReferenceError").by_hand(|m| m.link(&tools().join("node/bin/node")))
    };
    #[root] agents_that_npm_installed_whole: "npm.program" => |m| {
        ["codex", "claude", "gemini", "opencode"].iter().for_each(|name| m.real_agent("agents", name));
        passes()
    };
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
