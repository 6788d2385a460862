//! What gemini-cli refuses in its configuration, and what it ignores.

use super::{Gemini, trust};
use crate::agent::{Layer, Problem, Shape, Spelling};

const REFUSES: &str = "gemini-cli will not start";

/// A wrong type elsewhere draws only a warning.
const SERVER: &[(&str, Shape)] =
    &[("", Shape::Table), ("command url env.* headers.*", Shape::String), ("args", Shape::List)];

const TOP: Spelling = Spelling {
    known: "mcpServers",
    mistakes: &[("mcp.servers", "mcpServers"), ("mcp.mcpServers", "mcpServers"), ("servers", "mcpServers")],
};
const SERVER_KEYS: Spelling = Spelling {
    known: "command args env cwd url httpUrl headers timeout trust includeTools excludeTools",
    mistakes: &[("environment", "env")],
};

impl Gemini {
    pub(super) fn validate(&self) -> Vec<Problem> {
        let files = self.settings.iter().chain(&self.distrusted).chain([&self.dirs]);
        let mut problems: Vec<_> = files.filter_map(|layer| unreadable(REFUSES, layer)).collect();
        problems.extend(self.skipped.iter().cloned());
        problems.extend(unreadable("gemini-cli will run without any server", &self.switches));
        problems.extend(Shape::mismatches(&[("*", Shape::OneOf(trust::LEVELS))], &self.dirs, &[], REFUSES));
        for name in self.settings.names(&["mcpServers"]).filter(|name| self.is_enabled(name)) {
            let key = ["mcpServers", name];
            let layer = self.layer_of(name);
            let table = self.table(name);
            let effect = format!("gemini-cli will run without the server {name:?}");
            problems.extend(Shape::mismatches(SERVER, layer, &key, &effect));
            problems.extend(SERVER_KEYS.ignored("gemini-cli", &self.settings, &key));
            if table.is_object() && ["command", "url", "httpUrl"].iter().all(|field| table[field].is_null()) {
                problems.push(Problem::serious(&effect, &layer.origin(&key), "it has no command or url"));
            }
        }
        problems.extend(TOP.ignored("gemini-cli", &self.settings, &[]));
        problems
    }
}

/// It hands the text to `JSON.parse`, which takes neither a byte-order mark nor an empty file.
fn unreadable(effect: &str, layer: &Layer) -> Option<Problem> {
    let cause = match &*layer.text {
        _ if layer.tree.is_null() => return Problem::unreadable(effect, layer),
        text if text.starts_with('\u{feff}') => "it starts with a byte-order mark",
        text if !text.contains('{') => "it is empty, and must hold at least {}",
        _ => return None,
    };
    Some(Problem::in_file(effect, layer, cause))
}
