//! Servers that are defined beside an agent's settings, in a file that it never reads.

use std::path::Path;

use itertools::Itertools;

use crate::{
    agent::{Agent, Fails, Layer, Owner, Problem},
    change::{Fix, Format},
    check::Context,
    host::fs,
    text,
};

/// What other MCP clients call their file, and what guides say to create.
const FILES: [&str; 6] =
    ["mcp.json", ".mcp.json", "mcp_servers.json", "mcp_config.json", "mcp-config.json", "config.json"];
const TABLES: [&str; 3] = ["mcpServers", "mcp_servers", "servers"];

pub fn problems(cx: &Context, agent: &dyn Agent) -> Vec<Problem> {
    let name = agent.name();
    let layers = agent.settings().iter().chain(agent.server_layers());
    let read = layers.filter_map(|layer| layer.path.as_deref()).collect_vec();
    // In any other directory, such a file may be meant for another program.
    let is_its_own = |dir: &&Path| {
        let is_named = dir.file_name().is_some_and(|it| it.to_string_lossy().trim_start_matches('.') == name.as_str());
        is_named && *dir != cx.launch.workspace && *dir != cx.launch.user.home
    };
    let dirs = read.iter().map(|path| fs::dir_of(path)).filter(is_its_own).unique();
    let own_files = [format!(".{name}.json"), format!("{name}_desktop_config.json")];
    let files = FILES.into_iter().chain(own_files.iter().map(String::as_str));
    let paths = dirs.cartesian_product(files).map(|(dir, file)| dir.join(file));
    paths.filter(|path| !read.contains(&path.as_path())).filter_map(|path| problem(cx, agent, &path)).collect()
}

fn problem(cx: &Context, agent: &dyn Agent, path: &Path) -> Option<Problem> {
    let file = Layer::file(cx.launch, path, Format::Json, Owner::User);
    let names = TABLES.iter().filter_map(|table| file.tree[table].as_object()).flat_map(|table| table.keys());
    let lost = names.filter(|name| agent.servers().iter().all(|server| server.name != **name)).collect_vec();
    if lost.is_empty() {
        return None;
    }
    let spec = agent.name().spec();
    let lost = text::some_of(&lost, 3);
    let message = format!("{} does not look for servers in {}, and so will not have {lost}.", spec.product, file.label);
    let place = agent.server_layers().first().unwrap_or(agent.settings().user());
    let advice = format!("move them to {} in {}", spec.driver.servers.key, place.label);
    Some(Problem::new(Fails::Never, message, Fix::advice(advice)))
}
