//! How to ask for the same thing of each agent's own tools.

use std::path::Path;

use serde_json::{Value, json};

use crate::api::{ModelCall, ModelRequest, ToolDefinition, ToolKind};
use crate::rehearse::{example, probe::MARK};

/// The tools that the model may call.
#[derive(Default)]
pub struct Toolbox {
    pub tools: Vec<ToolDefinition>,
    /// In codex's code mode, the one that runs the JavaScript which calls all the others.
    script: Option<ToolDefinition>,
}

/// A script is otherwise left running after 30 s, and its output cut at 10,000 tokens.
const PRAGMA: &str = r#"// @exec: {"yield_time_ms": 3600000, "max_output_tokens": 100000}"#;

impl Toolbox {
    pub fn of(request: &ModelRequest) -> Self {
        let script = request.tool("exec").filter(|tool| tool.kind == ToolKind::Custom).cloned();
        Self { tools: request.tools.clone(), script }
    }

    /// The call that brings out the tools which the request left out, if it may have.
    pub fn search(&self) -> Option<ModelCall> {
        if let Some(script) = &self.script {
            let entry = format!(r#"[tool.name, tool.description.match(/{MARK} \d+ \w+\./)?.[0] ?? ""]"#);
            return Some(run(script, &format!(r#"text(ALL_TOOLS.map(tool => "\ntool:" + {entry}).join(""))"#)));
        }
        let search = self.tools.iter().find(|tool| tool.kind == ToolKind::Search || tool.name == "ToolSearch")?;
        let limit = if search.kind == ToolKind::Search { "limit" } else { "max_results" };
        Some(ModelCall { tool: search.clone(), input: json!({"query": MARK, limit: 1000}) })
    }

    /// Takes in what a [search](Self::search) found.
    pub fn learn(&mut self, next: &ModelRequest, result: &str) {
        let listed = result.lines().filter_map(|line| line.strip_prefix("tool:")?.split_once(','));
        let nested = |(name, mark): (&str, &str)| ToolDefinition {
            name: name.into(),
            description: mark.into(),
            ..ToolDefinition::default()
        };
        self.tools = if self.script.is_some() { listed.map(nested).collect() } else { next.tools.clone() };
    }

    pub fn marked(&self, mark: &str) -> Vec<ToolDefinition> {
        self.tools.iter().filter(|tool| tool.description.contains(mark)).cloned().collect()
    }

    /// With whatever else its schema requires.
    pub fn call(&self, tool: &ToolDefinition, given: Value) -> ModelCall {
        let input = match (example::of(&tool.schema), given) {
            (Value::Object(required), Value::Object(given)) => required.into_iter().chain(given).collect(),
            (_, given) => given,
        };
        match &self.script {
            Some(script) => run(script, &format!("const r = await tools.{}({input}); text(r?.output ?? r)", tool.name)),
            None => ModelCall { tool: tool.clone(), input },
        }
    }

    pub fn shell(&self, command: &str) -> Option<ModelCall> {
        self.tools.iter().find_map(|tool| {
            let given = match &*tool.name {
                "exec_command" => json!({"cmd": command, "yield_time_ms": 30_000}),
                "shell" => json!({"command": ["bash", "-lc", command]}),
                "Bash" | "bash" | "run_shell_command" | "shell_command" => json!({"command": command}),
                _ => return None,
            };
            Some(self.call(tool, given))
        })
    }

    /// Makes a new file in one call. `content` ends in a line end.
    pub fn write(&self, path: &Path, content: &str) -> Option<ModelCall> {
        let patch = || {
            let added: String = content.lines().map(|line| format!("+{line}\n")).collect();
            format!("*** Begin Patch\n*** Add File: {}\n{added}*** End Patch\n", path.display())
        };
        let direct = self.tools.iter().find_map(|tool| {
            let has = |argument| tool.schema["properties"].get(argument).is_some();
            let given = match &*tool.name {
                "Write" | "write_file" => json!({"file_path": path, "content": content}),
                "write" => json!({"filePath": path, "content": content}),
                "apply_patch" if has("patchText") => json!({"patchText": patch()}),
                "apply_patch" if has("input") => json!({"input": patch()}),
                "apply_patch" => json!(patch()),
                _ => return None,
            };
            Some(self.call(tool, given))
        });
        // For a model that it does not know, codex offers only a shell.
        let name = crate::text::shell_word(path.to_str()?);
        direct.or_else(|| self.shell(&format!("cat >{name} <<'END'\n{content}END")))
    }
}

fn run(script: &ToolDefinition, code: &str) -> ModelCall {
    ModelCall { tool: script.clone(), input: format!("{PRAGMA}\n{code}").into() }
}
