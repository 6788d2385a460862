//! `.claude.json`, most of which can be a history that no check needs.

use serde_json::{Map, Value};

use crate::{Result, change::Format};

/// Parses the file, without the projects' histories. Of a project other than `own`, only the servers are taken,
/// whose keys must be masked wherever they show.
pub fn parse(text: &str, own: &str) -> Result<Value> {
    let file = Format::Json.open(text)?;
    let table = |key: &[&str], is_wanted: &dyn Fn(&str) -> bool| -> Map<String, Value> {
        let names = file.names(key).unwrap_or_default().into_iter().filter(|name| is_wanted(name));
        names.filter_map(|name| Some((name.to_owned(), file.get(&[key, &[name]].concat())?.clone()))).collect()
    };
    let project = |path: &str| {
        let is_wanted = |name: &str| if path == own { name != "history" } else { name == "mcpServers" };
        (path.to_owned(), Value::Object(table(&["projects", path], &is_wanted)))
    };
    let mut state = table(&[], &|name| name != "projects");
    if let Some(paths) = file.names(&["projects"]) {
        state.insert("projects".into(), paths.into_iter().map(project).collect());
    }
    Ok(state.into())
}
