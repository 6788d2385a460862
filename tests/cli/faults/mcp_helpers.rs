//! Servers that need a browser or a program only once they are called.

use serde_json::json;

use super::{fails, passes, warns};
use crate::support::Machine;

const WORKS: &str = "#!/bin/sh\n";

/// claude-code, with a server that is started by these words.
fn serving(machine: &Machine, words: &str) {
    let words: Vec<_> = words.split(' ').collect();
    machine.claude("{}");
    machine.server(words[0], "");
    machine
        .write("~/.claude.json", json!({"mcpServers": {"lab": {"command": words[0], "args": words[1..]}}}).to_string());
}

fn install_chrome(machine: &mut Machine) {
    machine.executable(machine.root().join("opt/google/chrome/chrome"), WORKS);
}

faults! {
    playwright_without_chrome: "mcp.helpers" => |m| {
        serving(m, "npx -y @playwright/mcp@0.0.88 --headless");
        m.profile("run.agents = ['claude']");
        fails().naming("opt/google/chrome/chrome").by_hand(install_chrome)
    };
    playwright_that_joins_a_browser: "mcp.helpers" => |m| {
        serving(m, "playwright-mcp --cdp-endpoint=http://127.0.0.1:1");
        passes()
    };
    browser_that_a_wrapper_chooses: "mcp.helpers" => |m| {
        serving(m, "lab");
        m.server("playwright-mcp", "");
        m.program("lab", "PLAYWRIGHT_BROWSERS_PATH=~/browsers exec playwright-mcp --browser firefox");
        warns().naming("~/browsers/firefox-*").by_hand(|m| drop(m.executable("~/browsers/firefox-1/firefox/firefox", WORKS)))
    };
    build_for_another_release_of_playwright: "mcp.helpers" => |m| {
        serving(m, "playwright-mcp --browser chromium");
        m.write(m.root().join("node_modules/playwright-core/browsers.json"), r#"{"browsers": [{"name": "chromium", "revision": "1259"}]}"#);
        let install = |m: &Machine, build: u32| m.executable(format!("~/.cache/ms-playwright/chromium-{build}/chrome-linux64/chrome"), WORKS);
        install(m, 1200);
        warns().naming("chromium-1259").by_hand(move |m| drop(install(m, 1259)))
    };
    chrome_without_a_library: "mcp.helpers" => |m| {
        serving(m, "chrome-devtools-mcp --headless");
        let broken = "#!/bin/sh\necho 'error while loading shared libraries: libnss3.so' >&2; exit 127";
        m.executable(m.root().join("opt/google/chrome/chrome"), broken);
        warns().naming("libnss3.so").by_hand(install_chrome)
    };
    window_without_a_display: "mcp.helpers" => |m| {
        serving(m, "npx chrome-devtools-mcp@1.17.0");
        install_chrome(m);
        warns().naming("DISPLAY").by_hand(|m| m.set("DISPLAY", ":0"))
    };
    #[root] sandbox_of_chrome_as_root: "mcp.helpers" => |m| {
        serving(m, "chrome-devtools-mcp --headless --executablePath /bin/true");
        warns().naming("as root").by_hand(|m| serving(m, "chrome-devtools-mcp --headless -e /bin/true --chromeArg=--no-sandbox"))
    };
    puppeteer_without_its_download: "mcp.helpers" => |m| {
        serving(m, "npx -y @modelcontextprotocol/server-puppeteer");
        m.set("DOCKER_CONTAINER", "true");
        let chrome = "~/.cache/puppeteer/chrome/linux-131.0.6778.204/chrome-linux64/chrome";
        warns().naming("~/.cache/puppeteer").by_hand(move |m| drop(m.executable(chrome, WORKS)))
    };
    kubectl_outside_the_servers_path: "mcp.helpers" => |m| {
        serving(m, "npx mcp-server-kubernetes");
        m.executable("~/.local/bin/kubectl", WORKS);
        m.profile("run.agents = ['claude']");
        fails().naming("~/.local/bin")
    };
    program_after_which_a_server_is_named: "mcp.helpers" => |m| {
        serving(m, "uvx mcp-pandoc");
        m.profile("run.agents = ['claude']");
        warns().naming("`pandoc`").by_hand(|m| drop(m.program("pandoc", "")))
    };
    program_in_the_name_of_a_folder: "mcp.helpers" => |m| {
        let checkout = m.write("~/playwright-mcp/README.md", "").with_file_name("");
        serving(m, &format!("mcp-server-filesystem /srv/ffmpeg /srv/digital-mcp-notes {}", checkout.display().to_string().trim_end_matches('/')));
        passes()
    };
}

#[test]
fn a_server_in_a_container_is_not_judged_by_this_machine() {
    let machine = Machine::new();
    serving(&machine, "docker run -i mcp/playwright-mcp");
    assert_eq!(machine.preflight(&["--only", "mcp.helpers", "--format", "json"]).status_of("mcp.helpers"), "skip");
}
