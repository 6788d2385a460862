//! The browser of a server that is built on Puppeteer.

use regex::Regex;
use serde_json::Value;

use super::{
    browser::{Browser, Place},
    running::RunningServer,
};

/// `None` for any other server, and for one that launches no browser.
pub fn browser(server: &RunningServer) -> Option<Browser> {
    if server.is("chrome-devtools-mcp") {
        return of_devtools(server);
    }
    let names = ["@modelcontextprotocol/server-puppeteer", "mcp-server-puppeteer", "puppeteer-mcp-server"];
    names.iter().any(|name| server.is(name)).then(|| of_reference_server(server))
}

fn of_devtools(server: &RunningServer) -> Option<Browser> {
    if server.option(&["browser-url", "u", "ws-endpoint", "w", "auto-connect", "config"]).is_some() {
        return None;
    }
    let place = match (server.option(&["executable-path", "e"]), server.option(&["channel"])) {
        (Some(path), _) => Place::Named(path.into()),
        (None, None | Some("stable")) => Place::Channel("chrome".into()),
        (None, Some(channel)) => Place::Channel(format!("chrome-{channel}")),
    };
    let has_window = server.option(&["headless"]).is_none_or(|value| value == "false");
    let is_sandboxed = !server.mentions("--no-sandbox");
    Some(Browser {
        place,
        install: "install Google Chrome, or name a browser with --executablePath".into(),
        headless_advice: has_window.then_some("give the server --headless"),
        sandbox_advice: is_sandboxed.then_some("give the server --chromeArg=--no-sandbox, or run as another user"),
    })
}

fn of_reference_server(server: &RunningServer) -> Browser {
    const ADVICE: &str = "set DOCKER_CONTAINER=true for the server, which then needs no window and no sandbox";
    let options = server.env.get("PUPPETEER_LAUNCH_OPTIONS").unwrap_or_default();
    let in_container = server.env.non_empty("DOCKER_CONTAINER").is_some();
    let is_sandboxed = !in_container && !options.contains("--no-sandbox");
    let options: Value = serde_json::from_str(options).unwrap_or_default();
    let has_window = options.get("headless").map_or(!in_container, |headless| *headless == false);

    let version = pinned_version(server);
    let named = options["executablePath"].as_str().or(server.env.non_empty("PUPPETEER_EXECUTABLE_PATH"));
    let place = match named {
        Some(path) => Place::Named(path.into()),
        None => {
            let cache = server.env.non_empty("PUPPETEER_CACHE_DIR");
            let cache = cache.map_or_else(|| server.home().join(".cache/puppeteer"), |dir| server.dir.join(dir));
            Place::Downloaded(cache.join("chrome"), format!("linux*-{}/*/chrome", version.as_deref().unwrap_or("*")))
        }
    };
    let build = version.map_or("chrome".into(), |version| format!("chrome@{version}"));
    Browser {
        place,
        install: format!(
            "run `npx puppeteer browsers install {build}`, or set PUPPETEER_EXECUTABLE_PATH for the server"
        ),
        headless_advice: has_window.then_some(ADVICE),
        sandbox_advice: is_sandboxed.then_some(ADVICE),
    }
}

/// Each release of Puppeteer takes only its own build of Chrome.
fn pinned_version(server: &RunningServer) -> Option<String> {
    let source = server.read_dependency("puppeteer-core/lib/cjs/puppeteer/revisions.js")?;
    let version = Regex::new("chrome: '([0-9.]+)'").expect("it is constant");
    Some(version.captures(&source)?[1].into())
}
