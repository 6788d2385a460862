//! Makes the scripted model's calls, in the form that the agent's tools take.

use std::path::Path;

use serde_json::Value;

use crate::{
    agent::driver::{CodeMode, Driver, ToolUse},
    api::{ModelCall, ModelRequest, ToolDefinition, ToolKind},
    rehearse::{example, mailbox::MARK},
    text::shell_word,
};

pub struct Toolbox {
    driver: &'static Driver,
    /// The tools that the model may call.
    pub tools: Vec<ToolDefinition>,
    /// If the agent is in code mode, that mode and the tool which runs its scripts.
    scripting: Option<(&'static CodeMode, ToolDefinition)>,
}

impl Toolbox {
    pub fn new(driver: &'static Driver, tools: Vec<ToolDefinition>) -> Self {
        let scripting = driver.code_mode.as_ref().and_then(|mode| {
            let runner = tools.iter().find(|tool| tool.name == mode.tool && tool.kind == ToolKind::Custom)?;
            Some((mode, runner.clone()))
        });
        Self { driver, tools, scripting }
    }

    /// Returns the call that finds the tools which the request left out, or `None` if it holds all that the job calls.
    pub fn search(&self, has_servers: bool) -> Option<ModelCall> {
        if let Some((mode, runner)) = &self.scripting {
            return Some(ModelCall { tool: runner.clone(), input: (mode.list)(&format!(r"{MARK} \d+ \w+\.")).into() });
        }
        if has_servers { self.call_for(ToolUse::Search { query: MARK, limit: 1000 }) } else { None }
    }

    /// Takes in the `result` of a [search](Self::search), and the request that carried it.
    pub fn learn(&mut self, request: &ModelRequest, result: &str) {
        let listed = result.lines().filter_map(|line| line.strip_prefix("tool:")?.split_once(','));
        let listed = listed.map(|(name, mark)| ToolDefinition {
            name: name.into(),
            description: mark.into(),
            ..ToolDefinition::default()
        });
        self.tools = if self.scripting.is_some() { listed.collect() } else { request.tools.clone() };
    }

    pub fn marked(&self, mark: &str) -> Vec<ToolDefinition> {
        self.tools.iter().filter(|tool| tool.description.contains(mark)).cloned().collect()
    }

    /// Returns a call of `tool` with the `given` input, and whatever else its schema requires.
    pub fn call(&self, tool: &ToolDefinition, given: Value) -> ModelCall {
        let input = match (example::of(&tool.schema), given) {
            (Value::Object(required), Value::Object(given)) => required.into_iter().chain(given).collect(),
            (_, given) => given,
        };
        match &self.scripting {
            Some((mode, runner)) => ModelCall { tool: runner.clone(), input: (mode.call)(&tool.name, &input).into() },
            None => ModelCall { tool: tool.clone(), input },
        }
    }

    pub fn shell(&self, command: &str) -> Option<ModelCall> {
        self.call_for(ToolUse::Shell(command))
    }

    /// Returns one call that makes a new file, through the shell if no other tool can. `content` ends in a line end.
    pub fn write(&self, path: &Path, content: &str) -> Option<ModelCall> {
        self.call_for(ToolUse::Write { path, content }).or_else(|| self.write_by_shell(path, content))
    }

    pub fn write_by_shell(&self, path: &Path, content: &str) -> Option<ModelCall> {
        self.shell(&format!("cat >{} <<'END'\n{content}END", shell_word(path.to_str()?)))
    }

    pub fn call_for(&self, wanted: ToolUse) -> Option<ModelCall> {
        self.tools.iter().find_map(|tool| Some(self.call(tool, (self.driver.tool_input)(tool, wanted)?)))
    }
}
