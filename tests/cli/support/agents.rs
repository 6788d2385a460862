//! Agents and MCP servers for a scratch machine.

use std::path::PathBuf;

use super::{Machine, tools};

/// Answers the handshake, with one tool that is not read-only. It needs no other program.
pub const SERVER: &str = r#"while read -r line; do
  id=${line#*'"id":'}; id=${id%%[,\}]*}
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"lab","version":"1"}}' ;;
    *'"tools/list"'*) result='{"tools":[{"name":"work","description":"Works","inputSchema":{"type":"object"}}]}' ;;
    *'"id":'*) printf '{"jsonrpc":"2.0","id":%s,"error":{"code":-32601,"message":"unknown"}}\n' "$id"; continue ;;
    *) continue ;;
  esac
  printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$result"
done"#;

impl Machine {
    /// Lays out an agent as npm does. The program only fails: checks read an agent's files, and must not start it.
    pub fn agent(&self, name: &str, version: &str) {
        let package = match name {
            "codex" => "@openai/codex",
            "claude" => "@anthropic-ai/claude-code",
            "gemini" => "@google/gemini-cli",
            _ => "opencode-ai",
        };
        let folder = self.root().join("lib/node_modules").join(package);
        self.write(folder.join("package.json"), format!(r#"{{"name": "{package}", "version": "{version}"}}"#));
        self.link(&self.executable(folder.join("bin").join(name), "#!/bin/sh\nexit 97\n"));
    }

    /// codex, with this in its config.toml.
    pub fn codex(&self, config: &str) {
        self.agent("codex", "0.177.4");
        self.write("~/.codex/config.toml", config);
    }

    /// claude-code, with this in its settings.json.
    pub fn claude(&self, settings: &str) {
        self.agent("claude", "2.1.358");
        self.write("~/.claude/settings.json", settings);
    }

    /// gemini-cli, with this in its settings.json.
    pub fn gemini(&self, settings: &str) {
        self.agent("gemini", "0.72.0");
        self.write("~/.gemini/settings.json", settings);
    }

    /// opencode, with this in its opencode.json.
    pub fn opencode(&self, config: &str) {
        self.agent("opencode", "1.19.5");
        self.write("~/.config/opencode/opencode.json", config);
    }

    /// Puts a server on PATH that runs `first`, a shell script, and then answers.
    pub fn server(&self, name: &str, first: &str) -> PathBuf {
        self.program(name, &format!("{first}\n{SERVER}"))
    }

    /// Puts a real agent on PATH, from a folder that `.ci/tools` fills, such as `agents`.
    pub fn real_agent(&self, folder: &str, name: &str) {
        assert!(std::env::var_os("PREFLIGHT_TEST_INSIDE").is_some(), "a real agent runs only inside `throwaway`");
        self.link(&which::which("node").unwrap());
        self.link(&tools().join(folder).join("bin").join(name));
        // It would download ripgrep, so it borrows codex's.
        if name == "opencode" {
            let pattern = tools().join("agents/lib/node_modules/@openai/**/rg");
            self.link(&glob::glob(pattern.to_str().unwrap()).unwrap().next().unwrap().unwrap());
        }
    }

    pub fn git_identity(&self) {
        self.write("~/.gitconfig", "[user]\n\tname = Tester\n\temail = tester@example.com\n");
    }

    /// Keeps git from making up an address on a machine whose name has a domain.
    pub fn no_git_identity(&self) {
        self.write("~/.gitconfig", "[user]\n\tuseConfigOnly = true\n");
    }
}
