//! What codex refuses in its configuration, and what it ignores.

use std::path::Path;

use super::{Codex, duplicates, sandbox};
use crate::{
    agent::{Layer, Origin, Problem, Shape, Spelling, problem::misplaced},
    change::{Desired, Edit, Fix, format::dotted},
    host::fs,
    text,
};

const REFUSES: &str = "codex will not start";

const BUILT_IN: [&str; 5] = ["openai", "ollama", "lmstudio", "amazon-bedrock", "amazon-bedrock-runtime"];

const SHAPES: &[(&str, Shape)] = &[
    ("model model_provider default_permissions model_instructions_file model_catalog_json", Shape::String),
    ("model_context_window model_auto_compact_token_limit model_providers.*.stream_idle_timeout_ms", Shape::Unsigned),
    ("model_providers.* mcp_servers mcp_servers.* mcp_servers.*.env projects.* features", Shape::Table),
    ("notify project_root_markers sandbox_workspace_write.writable_roots", Shape::Strings),
    ("sandbox_workspace_write.network_access allow_login_shell check_for_update_on_startup", Shape::Bool),
    ("sandbox_mode", Shape::OneOf(sandbox::MODES)),
    ("web_search", Shape::OneOf(&["disabled", "cached", "indexed", "live"])),
    ("projects.*.trust_level", Shape::OneOf(&["trusted", "untrusted"])),
    ("shell_environment_policy.inherit", Shape::OneOf(&["core", "all", "none"])),
    ("mcp_servers.*.command mcp_servers.*.cwd mcp_servers.*.url mcp_servers.*.env.*", Shape::String),
    ("mcp_servers.*.args mcp_servers.*.enabled_tools mcp_servers.*.disabled_tools", Shape::Strings),
    ("mcp_servers.*.env_vars", Shape::List),
    ("mcp_servers.*.enabled mcp_servers.*.required", Shape::Bool),
    ("mcp_servers.*.tool_timeout_sec mcp_servers.*.startup_timeout_sec", Shape::Number),
    ("mcp_servers.*.startup_timeout_ms", Shape::Unsigned),
    ("mcp_servers.*.default_tools_approval_mode", Shape::OneOf(&["auto", "prompt", "writes", "approve"])),
];
/// The settings that name a file which it reads as it starts.
const NAMED_FILES: [&str; 2] = ["model_instructions_file", "model_catalog_json"];
/// For a policy that is not a table.
const POLICY: &[(&str, Shape)] =
    &[("approval_policy", Shape::OneOf(&["untrusted", "on-failure", "on-request", "never"]))];

const TOP: Spelling = Spelling {
    known: "model model_provider model_reasoning_effort model_context_window approval_policy sandbox_mode notify \
            allow_login_shell check_for_update_on_startup mcp_optional_startup_grace_ms \
            model_providers mcp_servers projects sandbox_workspace_write shell_environment_policy",
    mistakes: &[
        ("mcp", "mcp_servers"),
        ("servers", "mcp_servers"),
        ("tool_timeout_sec", "tool_timeout_sec in each server's table"),
        ("startup_timeout_sec", "startup_timeout_sec in each server's table"),
    ],
};
const SERVER: Spelling = Spelling {
    known: "command args env env_vars cwd url bearer_token_env_var http_headers env_http_headers enabled required \
            tool_timeout_sec startup_timeout_sec startup_timeout_ms enabled_tools disabled_tools \
            default_tools_approval_mode",
    mistakes: &[
        ("tool_timeout_ms", "tool_timeout_sec"),
        ("tool_timeout", "tool_timeout_sec"),
        ("timeout", "tool_timeout_sec"),
        ("environment", "env"),
        ("headers", "http_headers"),
    ],
};

impl Codex {
    pub(super) fn validate(&self) -> Vec<Problem> {
        let files = self.settings.iter().chain([&self.requirements]).map(|layer| &**layer);
        let mut problems: Vec<_> = files.filter_map(unreadable).collect();
        if !problems.is_empty() {
            // With a file unread, any other problem could be a false one.
            return problems;
        }
        problems.extend(self.settings.iter().flat_map(|layer| Shape::mismatches(SHAPES, layer, &[], REFUSES)));
        problems.extend(self.settings.names(&["mcp_servers"]).flat_map(|name| self.server_problems(name)));
        problems.extend(self.provider_problems());
        let policy = self.settings.place(&["approval_policy"]);
        if !policy.tree["approval_policy"].is_object() {
            problems.extend(Shape::mismatches(POLICY, policy, &[], REFUSES));
        }
        problems.extend(TOP.ignored("codex", &self.settings, &[]));
        problems.extend(self.appended());
        problems.extend(self.ignored.iter().cloned());
        problems.extend(NAMED_FILES.into_iter().filter_map(|key| self.unusable_file(key)));
        if self.flags.has(&["--full-auto"]) && self.install.is_at_least(0, 177) {
            let problem = Problem::serious(REFUSES, &Origin::Flag("--full-auto".into()), "this flag is gone");
            problems.push(problem.fix(Fix::advice("pass --sandbox workspace-write instead")));
        }
        problems.extend(self.missing_files());
        problems
    }

    fn refused(&self, key: &[&str], cause: &str) -> Option<Problem> {
        Some(Problem::serious(REFUSES, &self.settings.get(key)?.origin, format!("{} {cause}", dotted(key))))
    }

    /// A key of the top level that was added at the end of the file, and so fell into the last table.
    fn appended(&self) -> Vec<Problem> {
        let each = |table| self.settings.names(&[table]).map(move |name| vec![table, name]);
        let envs = each("mcp_servers").map(|server| [&server[..], &["env"]].concat());
        let single =
            ["sandbox_workspace_write", "shell_environment_policy", "history", "notice"].map(|name| vec![name]);
        let tables =
            ["mcp_servers", "model_providers", "projects"].into_iter().flat_map(each).chain(envs).chain(single);
        let keys = tables
            .flat_map(|table| self.settings.names(&table).map(move |name| ([&table[..], &[name]].concat(), name)));
        let strays = keys.filter(|(_, name)| TOP.known.split(' ').any(|known| known == *name));
        strays.filter_map(|(key, name)| misplaced("codex", &self.settings, &key, &[name])).collect()
    }

    fn server_problems(&self, name: &str) -> Vec<Problem> {
        let key = ["mcp_servers", name];
        let Some(server) = self.settings.get(&key).filter(|server| server.value.is_object()) else { return Vec::new() };
        let (kind, foreign): (_, &[&str]) = match server.value.get("command") {
            Some(_) => {
                ("command", &["url", "bearer_token_env_var", "bearer_token", "http_headers", "env_http_headers"])
            }
            None if self.is_defined(name) => ("url", &["args", "env", "env_vars", "cwd", "bearer_token"]),
            None => return self.refused(&key, "has no command or url").into_iter().collect(),
        };
        let cause = format!("is not allowed in a server with a {kind}");
        let mut problems: Vec<_> =
            foreign.iter().filter_map(|field| self.refused(&[key[0], name, field], &cause)).collect();
        problems.extend(SERVER.ignored("codex", &self.settings, &key));
        if !self.is_enabled(name) {
            return problems;
        }
        let punctuation = if self.install.is_at_least(0, 143) { "_-:@/." } else { "_-" };
        let effect = format!("codex will leave out the server {name:?}");
        if !name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c)) {
            let cause = format!("a name may hold only letters, digits and {punctuation}");
            problems.push(Problem::serious(&effect, &server.origin, cause));
        } else if !self.is_allowed(name) {
            let list = &self.requirements.label;
            let problem =
                Problem::serious(&effect, &server.origin, format!("{list} does not list it as it is defined"));
            problems.push(problem.fix(Fix::advice(format!("have it added to mcp_servers in {list}"))));
        }
        problems
    }

    fn provider_problems(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        for name in self.settings.names(&["model_providers"]).filter(|name| !BUILT_IN.contains(name)) {
            let key = ["model_providers", name, "name"];
            if self.settings.get(&key).is_none() {
                let beside = self.settings.place_beside(&key, |tree| tree["model_providers"][name].is_object());
                problems
                    .extend(self.refused(&key[..2], "has no name").map(|problem| problem.fix(beside.set(&key, name))));
            }
        }
        let was_built_in = matches!(self.provider(), "oss" | "ollama-chat") && !self.install.is_at_least(0, 142);
        if !BUILT_IN.contains(&self.provider())
            && !was_built_in
            && self.settings.get(&["model_providers", self.provider()]).is_none()
        {
            problems.extend(self.refused(&["model_provider"], "names a provider that is not under model_providers"));
        }
        // Asking for the version may start the agent, so that is done only when it matters.
        let retired = self.retired_keys();
        if !retired.is_empty() && self.install.is_at_least(0, 142) {
            problems.extend(retired);
        }
        if self.settings.text(&["approval_policy"]) == Some("untrusted") && self.install.is_at_least(0, 177) {
            problems.extend(self.refused(&["approval_policy"], "can no longer be \"untrusted\""));
        }
        problems
    }

    /// The keys that 0.73 took, and 0.142 refuses.
    fn retired_keys(&self) -> Vec<Problem> {
        let mut problems =
            Vec::from_iter(self.refused(&["profile"], "is gone; pass -p NAME, which reads NAME.config.toml"));
        for name in &BUILT_IN[..3] {
            problems.extend(self.refused(&["model_providers", name], "is built in; give yours another name"));
        }
        for name in self.settings.names(&["model_providers"]) {
            let key = ["model_providers", name, "wire_api"];
            if self.settings.get(&key).is_some_and(|api| api.value != "responses") {
                problems.extend(self.refused(&key, "can only be \"responses\""));
            }
        }
        if let Some(name) = self.flags.value(&["-p", "--profile"]) {
            problems.extend(self.refused(&["profiles", name], "is gone; move its keys to NAME.config.toml"));
        }
        problems
    }

    /// A relative path starts beside the file that gives it.
    fn unusable_file(&self, key: &str) -> Option<Problem> {
        let name = self.launch.user.expand(Path::new(self.settings.text(&[key])?));
        let giver = self.settings.iter().rfind(|layer| layer.tree.get(key).is_some())?;
        let path = giver.path.as_deref().map_or(self.dir.as_path(), fs::dir_of).join(name);
        let fault = match fs::metadata(&path) {
            Ok(None) => "does not exist",
            Ok(Some(found)) if found.is_file() && found.len() == 0 => "is empty",
            _ => return None,
        };
        self.refused(&[key], &format!("names {}, which {fault}", self.launch.user.shorten(&path)))
    }

    fn missing_files(&self) -> Vec<Problem> {
        if self.launch.env.non_empty("CODEX_HOME").is_some() && !fs::is_visible(&self.home) {
            let home = self.home.to_string_lossy();
            let problem =
                Problem::serious(REFUSES, &Origin::Variable("CODEX_HOME".into()), format!("{home} does not exist"));
            let edit = Edit::new(&self.home, Desired::Dir { mode: Some(0o700) });
            return vec![problem.fix(Fix::safe(format!("make the folder {home}"), [edit]))];
        }
        let profile = self.flags.value(&["-p", "--profile"]).map(|name| self.home.join(format!("{name}.config.toml")));
        let missing = self.settings.iter().filter(|layer| layer.tree.is_null()).filter_map(|layer| {
            let path = layer.path.as_ref()?;
            let cause = match fs::read_link(path) {
                Some(target) => format!("it is a link to {}, which does not exist", target.display()),
                _ if profile.as_ref() == Some(path) => "the launcher's -p names it, and it does not exist".into(),
                _ => return None,
            };
            Some(Problem::minor("codex will run without a file", &layer.origin(&[]), cause))
        });
        missing.collect()
    }
}

fn unreadable(layer: &Layer) -> Option<Problem> {
    let problem = Problem::unreadable(REFUSES, layer)?;
    let body = text::without_bom(&layer.text);
    let Some(duplicates::Duplicate { key, lines: [first, second], .. }) = duplicates::first_in(body) else {
        return Some(problem);
    };
    let key = dotted(&key);
    let bom = layer.text.strip_suffix(body).unwrap_or_default();
    let fix = match duplicates::merged(body) {
        Some(merged) => layer.rewrite("merge the duplicates".into(), &format!("{bom}{merged}")),
        None => Fix::advice(format!("keep one {key} in {}", layer.label)),
    };
    let cause = format!("{key} is given on line {first}, and again on line {second}");
    Some(Problem::in_file(REFUSES, layer, cause).fix(fix))
}
