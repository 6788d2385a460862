//! What gemini-cli 0.72 adds to its environment, and what it keeps from its servers.

use std::path::{Path, PathBuf};

use crate::{
    agent::{Launch, Layers, dotenv, tree::strings},
    host::{Env, fs},
    text::is_among,
};

/// All that a `.env` file may set in a directory that is not trusted.
const SIGN_IN: [&str; 4] = ["GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"];
/// What only a `.env` file under `.gemini` may set, by default.
const OWN_ONLY: [&str; 4] =
    ["DEBUG", "DEBUG_MODE", "GEMINI_CLI_IDE_SERVER_STDIO_COMMAND", "GEMINI_CLI_IDE_SERVER_STDIO_ARGS"];

const ALWAYS_PASSED: &str = "PATH TEMP TMP HOME LANG SHELL TMPDIR USER LOGNAME TERM COLORTERM ADDITIONAL_CONTEXT \
    AVAILABLE_LABELS BRANCH_NAME DESCRIPTION EVENT_NAME GITHUB_ENV IS_PULL_REQUEST ISSUES_TO_TRIAGE ISSUE_BODY \
    ISSUE_NUMBER ISSUE_TITLE PULL_REQUEST_NUMBER REPOSITORY TITLE TRIGGERING_ACTOR";
const NEVER_PASSED: &str = "CLIENT_ID DB_URI CONNECTION_STRING AWS_DEFAULT_REGION AZURE_CLIENT_ID AZURE_TENANT_ID \
    SLACK_WEBHOOK_URL TWILIO_ACCOUNT_SID DATABASE_URL GOOGLE_CLOUD_PROJECT GOOGLE_CLOUD_ACCOUNT FIREBASE_PROJECT_ID";
/// A name that holds one of these anywhere is withheld, as `GIT_AUTHOR_NAME` is.
const SECRET_WORDS: &str = "TOKEN SECRET PASSWORD PASSWD KEY AUTH CREDENTIAL CREDS PRIVATE CERT";
/// The prefixes, in upper case, by which it recognises a value as a key.
const SECRET_STARTS: &str = "-----BEGIN GHP_ GHO_ GHU_ GHS_ GHR_ GITHUB_PAT_ AIZASY AKIA EYJ SK_LIVE_ SK_TEST_ RK_LIVE_ RK_TEST_ XOXA- XOXB- XOXP- XOXR-";
/// A server's own `env` may not set these, though it inherits them.
const UNSETTABLE: &str = "NODE_OPTIONS NODE_CLI_FLAGS _FORCE_NODE_OPTIONS NODE_PATH ELECTRON_RUN_AS_NODE PYTHONPATH \
    PYTHONSTARTUP RUBYOPT RUBYLIB PERL5OPT PERL5LIB PERL5DB LD_PRELOAD LD_AUDIT LD_DEBUG LD_PROFILE LD_LIBRARY_PATH \
    BASH_ENV ENV JAVA_TOOL_OPTIONS _JAVA_OPTIONS CLASSPATH DOTNET_STARTUP_HOOKS CORECLR_PROFILER_PATH \
    CORECLR_ENABLE_PROFILING";

pub fn is_unsettable(name: &str) -> bool {
    is_among(UNSETTABLE, name)
}

/// Lists the `.env` files that it finds, the nearest first. It reads only that one.
pub fn dotenv_files<'a>(
    launch: &'a Launch,
    home: &'a Path,
    trusted: bool,
    only_home: bool,
) -> impl Iterator<Item = PathBuf> {
    let files = launch.workspace.ancestors().chain([home]).flat_map(move |dir| {
        [trusted.then(|| dir.join(".gemini/.env")), (!only_home || dir == home).then(|| dir.join(".env"))]
    });
    files.flatten().filter(|file| fs::is_visible(file))
}

/// The file is read by the `dotenv` that 0.72 bundles, and the shell's values override it.
pub fn with_dotenv(launch: &Launch, nearest: Option<&Path>, trusted: bool) -> Env {
    let mut env = launch.env.clone();
    let Some(nearest) = nearest else { return env };
    let is_its_own = nearest.to_string_lossy().contains(".gemini");
    for (name, mut value) in dotenv::read_as_node(launch, nearest) {
        let is_allowed =
            (trusted || SIGN_IN.contains(&name.as_str())) && (is_its_own || !OWN_ONLY.contains(&name.as_str()));
        if !is_allowed || launch.env.get(&name).is_some() {
            continue;
        }
        if !trusted {
            value.retain(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        }
        env.set(name, value);
    }
    env
}

/// What a server inherits.
pub fn for_servers(env: &Env, settings: &Layers) -> Env {
    let on_github = env.non_empty("GITHUB_SHA").is_some() || env.get("SURFACE") == Some("Github");
    let lists = &settings.merged["security"]["environmentVariableRedaction"];
    let passes = |name: &str| {
        let upper = name.to_ascii_uppercase();
        let listed = |list: &str| strings(&lists[list]).any(|listed| listed.eq_ignore_ascii_case(name));
        if upper.starts_with("GEMINI_CLI_") {
            return true;
        }
        if env.get(name).is_some_and(looks_secret) {
            return false;
        }
        if upper.starts_with("GIT_CONFIG_") || listed("allowed") {
            return true;
        }
        let is_withheld =
            on_github || is_among(NEVER_PASSED, name) || SECRET_WORDS.split(' ').any(|word| upper.contains(word));
        !listed("blocked") && (is_among(ALWAYS_PASSED, name) || !is_withheld)
    };
    env.filtered(passes).with("GEMINI_CLI", "1")
}

/// Whether a value is a key, or an address with a password in it, such as a proxy's.
fn looks_secret(value: &str) -> bool {
    let value = value.to_ascii_uppercase();
    let has_login = |rest: &str| rest.split_once('@').is_some_and(|(login, _)| login.contains(':'));
    (value.len() >= 20 && SECRET_STARTS.split(' ').any(|start| value.starts_with(start)))
        || ["HTTP://", "HTTPS://", "FTP://", "SMTP://"]
            .iter()
            .any(|scheme| value.split_once(scheme).is_some_and(|(_, rest)| has_login(rest)))
}
