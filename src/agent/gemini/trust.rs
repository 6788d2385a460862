//! Which folders gemini-cli trusts. Headless, it will not run in any other.

use std::path::Path;

use super::Gemini;
use crate::{
    agent::{Launch, Layer, Problem, Risk, layers::string_table},
    change::Fix,
    host::fs,
};

const VARIABLE: &str = "GEMINI_CLI_TRUST_WORKSPACE";
pub const LEVELS: &[&str] = &["TRUST_FOLDER", "TRUST_PARENT", "DO_NOT_TRUST"];

/// The variable that forbids trust, if one does.
fn forbidden_by(launch: &Launch) -> Option<&'static str> {
    let mut vetoes = [("GEMINI_RESTRICTED_MODE", "true"), (VARIABLE, "false")].into_iter();
    vetoes.find(|(name, value)| launch.env.get(name) == Some(value)).map(|(name, _)| name)
}

/// `settings` are those outside the workspace, the strongest first.
pub fn decide(launch: &Launch, settings: [&Layer; 3], folders: &Layer) -> bool {
    let enabled = settings.iter().find_map(|layer| layer.tree["security"]["folderTrust"]["enabled"].as_bool());
    let listed = || rule(&launch.workspace, folders).is_some_and(|(_, level)| level != "DO_NOT_TRUST");
    forbidden_by(launch).is_none() && (launch.env.get(VARIABLE) == Some("true") || enabled == Some(false) || listed())
}

/// The longest entry that covers a folder, and its level.
fn rule<'a>(folder: &Path, folders: &'a Layer) -> Option<(&'a str, &'a str)> {
    let folder = fs::canonical(folder);
    let covers = |(path, level): &(&str, &str)| {
        let path = Path::new(path);
        folder.starts_with(fs::canonical(if *level == "TRUST_PARENT" { fs::folder_of(path) } else { path }))
    };
    string_table(&folders.tree).filter(covers).max_by_key(|(path, _)| path.len())
}

impl Gemini {
    pub(super) fn trust_problem(&self) -> Option<Problem> {
        let (launch, shown) = (self.launch, self.launch.user.shorten(&self.launch.workspace));
        let own = self.distrusted.as_ref().filter(|layer| layer.exists());
        // The flag is read after the settings, and so comes too late for the project's.
        let (risk, message) = match (self.flags.has(&["--skip-trust"]), own) {
            _ if self.trusted => return None,
            (true, own) => (Risk::Slight, format!("gemini-cli will ignore {}, in spite of --skip-trust.", own?.label)),
            (false, _) => (
                Risk::IfUsed,
                format!("Without --skip-trust, gemini-cli exits with status 55: it does not trust {shown}."),
            ),
        };
        let folder = fs::canonical(&launch.workspace).to_string_lossy().into_owned();
        let has_variables =
            |folder: &Path| [".env", ".gemini/.env"].iter().any(|file| fs::is_visible(&folder.join(file)));
        let fix = match (forbidden_by(launch), rule(&launch.workspace, &self.folders)) {
            (Some(variable), _) => Fix::advice(format!("unset {variable}")),
            (_, Some((entry, _))) => Fix::advice(format!("change the entry for {entry} in {}", self.folders.label)),
            _ => launch
                .trusting(self.folders.set(&[&folder], LEVELS[0]), own.is_some() || has_variables(&launch.workspace)),
        };
        Some(Problem::new(risk, message, fix))
    }
}
