//! The settings that a machine is composed of, as each agent's file beside this one lists them.

use std::{collections::BTreeMap, fs, path::PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{Machine, agents::SERVER, tools};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parts {
    /// The test's own command, in which `"$@"` stands for the launcher's flags.
    pub command: String,
    /// The table of settings whose variables reach the agent's shell. One is set in each file, to show that it was read.
    pub variables: Option<String>,
    /// Compositions on which `check` was once wrong, or nearly so.
    pub known: Vec<String>,
    /// Each layer's file.
    layers: BTreeMap<String, String>,
    /// Every composition has this. Its settings are the user's.
    base: Part,
    /// Each lets the agent do the job, so a composition usually starts with one.
    grants: BTreeMap<String, Part>,
    parts: BTreeMap<String, Part>,
    /// Each is likely to break the run by itself, so most compositions have none.
    faults: BTreeMap<String, Part>,
}

/// In any text, `$URL` is the model's address, `$TOP` the top of the repository and `$TOOLS` the folder of test tools.
#[derive(Deserialize, Default, Clone)]
#[serde(deny_unknown_fields, default)]
pub struct Part {
    settings: Option<Value>,
    /// The layers in which `settings` may be put. By default, any.
    layers: Vec<String>,
    pub flags: Vec<String>,
    env: BTreeMap<String, String>,
    files: BTreeMap<String, String>,
    /// Run as root at the top of the repository, once the files are written.
    script: Option<String>,
    /// The folder of the repository in which the agent starts.
    dir: Option<String>,
    /// It is not root who runs the agent.
    unprivileged: bool,
    /// It defines the server `lab`.
    pub server: bool,
    /// It leaves out files or servers on purpose.
    pub leaves_out: bool,
}

/// A machine that has been composed.
pub struct Composed {
    pub machine: Machine,
    /// Where the agent starts.
    pub dir: PathBuf,
    pub parts: Vec<Part>,
    /// The layers that were written.
    pub layers: Vec<String>,
}

impl Parts {
    pub fn of(agent: &str) -> Self {
        let path = format!("{}/tests/cli/agents/composed/{agent}.toml", env!("CARGO_MANIFEST_DIR"));
        toml_edit::de::from_str(&fs::read_to_string(path).unwrap()).unwrap()
    }

    /// Returns a composition: the names of parts, each with `@LAYER` if it has settings.
    pub fn draw(&self, seed: u64) -> String {
        let mut random = fastrand::Rng::with_seed(seed);
        let tables = [
            (&self.grants, usize::from(random.u8(..8) > 0)),
            (&self.parts, random.usize(1..=4)),
            (&self.faults, usize::from(random.u8(..3) == 0)),
        ];
        let mut words = Vec::new();
        for (table, count) in tables {
            for (name, part) in random.choose_multiple(table, count) {
                let any = Vec::from_iter(self.layers.keys().cloned());
                let layer = random.choice(if part.layers.is_empty() { &any } else { &part.layers }).unwrap();
                words.push(if part.settings.is_some() { format!("{name}@{layer}") } else { name.clone() });
            }
        }
        words.join(" ")
    }

    /// Builds the machine. It takes over the real `/etc`, where the agent looks.
    pub fn compose(&self, agent: &str, composition: &str, url: &str) -> Composed {
        let mut machine = Machine::new();
        machine.real_agent("agents", agent);
        machine.as_administrator(
            "rm -rf /etc/{codex,claude-code,gemini-cli,opencode}; while umount /proc/timer_list; do :; done",
        );
        machine.env.remove("PREFLIGHT_SYSCONFDIR");
        machine.git_identity();
        machine.sh("git init -q; git commit -qm first --allow-empty").expect(0);
        let answer = r#"    *'"tools/call"'*) result='{"content":[{"type":"text","text":"WORKED"}]}' ;;"#;
        machine.program("lab", &SERVER.replace("  case $line in", &format!("  case $line in\n{answer}")));
        let top = machine.root().join("work");
        let fill = |text: &str| {
            text.replace("$URL", url)
                .replace("$TOP", top.to_str().unwrap())
                .replace("$TOOLS", tools().to_str().unwrap())
        };

        let mut parts = vec![self.base.clone()];
        let mut trees = BTreeMap::<&str, Value>::new();
        trees.extend(self.base.settings.clone().map(|settings| ("user", settings)));
        for word in composition.split_whitespace() {
            let (name, layer) = word.split_once('@').unwrap_or((word, ""));
            let part = [&self.grants, &self.parts, &self.faults].into_iter().find_map(|table| table.get(name));
            let part = part.unwrap_or_else(|| panic!("no part is named {name}"));
            if let Some(settings) = &part.settings {
                merge(trees.entry(layer).or_default(), settings);
            }
            parts.push(part.clone());
        }
        for (layer, tree) in &mut trees {
            if let Some(table) = &self.variables {
                merge(
                    tree,
                    &table.rsplit('.').fold(json!({format!("T_{layer}"): "read"}), |inner, key| json!({key: inner})),
                );
            }
            let path = &self.layers[*layer];
            let text = if path.ends_with(".toml") {
                toml_edit::ser::to_string_pretty(tree).unwrap()
            } else {
                format!("{tree:#}")
            };
            machine.write(path, fill(&text));
        }
        for part in &mut parts {
            part.files.iter().for_each(|(path, text)| drop(machine.write(path, fill(text))));
            part.env.iter().for_each(|(name, value)| machine.set(name, fill(value)));
            part.flags.iter_mut().for_each(|flag| *flag = fill(flag));
        }
        parts.iter().flat_map(|part| &part.script).for_each(|script| machine.as_administrator(&fill(script)));

        let dir = top.join(parts.iter().find_map(|part| part.dir.as_deref()).unwrap_or(""));
        let dir = PathBuf::from_iter(dir.components());
        fs::create_dir_all(&dir).unwrap();
        let flags = json!(Vec::from_iter(parts.iter().flat_map(|part| &part.flags)));
        machine.profile(&format!(
            "run = {{ workspace = {dir:?}, work = 'commit', agents = ['{agent}'], flags.{agent} = {flags} }}"
        ));
        let mut user = "";
        if parts.iter().any(|part| part.unprivileged) {
            machine.as_administrator("id worker || useradd worker; usermod -d \"$HOME\" worker; chown -R worker: ..");
            user = "/usr/bin/setpriv --reuid worker --regid worker --clear-groups";
        }
        machine.through = Some(format!("cd {dir:?}; exec {user} \"$@\""));
        Composed { machine, dir, parts, layers: trees.into_keys().map(str::to_owned).collect() }
    }
}

fn merge(below: &mut Value, above: &Value) {
    match (below, above) {
        (Value::Object(below), Value::Object(above)) => {
            above.iter().for_each(|(name, value)| merge(below.entry(name).or_insert(Value::Null), value));
        }
        (below, above) => *below = above.clone(),
    }
}
