//! The browser of a server that is built on Playwright.

use serde_json::Value;

use super::{
    browser::{Browser, Place},
    running::RunningServer,
};
use crate::text::shell_word;

/// With one of these, @playwright/mcp joins a browser that runs already, or takes its choice from a file.
const OTHER_WAYS: [&str; 4] = ["cdp-endpoint", "endpoint", "extension", "config"];

/// `None` for any other server, and for one that launches no browser.
pub fn browser(server: &RunningServer) -> Option<Browser> {
    if server.is("fetcher-mcp") {
        return downloaded(server, "chromium-headless-shell");
    }
    if !["@playwright/mcp", "playwright-mcp", "mcp-server-playwright", "run-mcp-server"].iter().any(|it| server.is(it))
    {
        return None;
    }
    let setting = |name: &str| {
        let variable = format!("PLAYWRIGHT_MCP_{}", name.to_ascii_uppercase().replace('-', "_"));
        server.option(&[name]).or(server.env.non_empty(&variable))
    };
    if OTHER_WAYS.into_iter().any(|name| setting(name).is_some()) {
        return None;
    }
    let name = setting("browser").unwrap_or("chrome");
    // As of 0.0.88 it does without a window where it has no display, and sandboxes only an installed Chrome or Edge.
    let is_channel = name.starts_with("chrome") && name != "chrome-for-testing" || name.starts_with("msedge");
    let is_sandboxed = is_channel && setting("no-sandbox").is_none() && setting("sandbox") != Some("false");
    let (place, install) = match setting("executable-path") {
        Some(path) => (Place::Named(path.into()), "install it there, or correct --executable-path".into()),
        None if is_channel => (Place::Channel(name.into()), format!("run `npx playwright install {name}`")),
        None => return downloaded(server, if name == "chrome-for-testing" { "chromium" } else { name }),
    };
    let sandbox_advice = is_sandboxed.then_some("give the server --no-sandbox, or run as another user");
    Some(Browser { place, install, headless_advice: None, sandbox_advice })
}

/// Each release of Playwright takes only its own build of a browser.
fn downloaded(server: &RunningServer, name: &str) -> Option<Browser> {
    let program = match name {
        "chromium" => "chrome-linux*/chrome",
        "chromium-headless-shell" => "chrome-*/*headless?shell",
        "firefox" => "firefox/firefox",
        "webkit" => "pw_run.sh",
        _ => return None,
    };
    let dir = match server.env.non_empty("PLAYWRIGHT_BROWSERS_PATH") {
        // The browsers are then inside the package.
        Some("0") => return None,
        Some(dir) => server.dir.join(dir),
        None => server.env.xdg("CACHE", &server.home(), ".cache").join("ms-playwright"),
    };
    let json = |file: &str| serde_json::from_str::<Value>(&server.read_dependency(file)?).ok();
    let builds = json("playwright-core/browsers.json").unwrap_or_default();
    let build = builds["browsers"].as_array().and_then(|builds| builds.iter().find(|build| build["name"] == name));
    // Some systems get an older build, in a directory of another name.
    let revision = build.filter(|build| build["revisionOverrides"].is_null()).and_then(|it| it["revision"].as_str());
    let pattern = format!("{}-{}/{program}", name.replace('-', "_"), revision.unwrap_or("*"));
    let manifest = json("playwright-core/package.json").unwrap_or_default();
    let version = manifest["version"].as_str().map(|version| format!("@{version}")).unwrap_or_default();
    let install = format!("run `npx {} install --with-deps {name}`", shell_word(format!("playwright{version}")));
    Some(Browser { place: Place::Downloaded(dir, pattern), install, headless_advice: None, sandbox_advice: None })
}
