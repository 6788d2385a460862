//! The flags that commands share.

use clap::{Args, ValueEnum, builder::PossibleValuesParser};

use crate::{
    Result, catalogue,
    check::CheckOptions,
    fleet::WorkerRequest,
    profile::{LoadOptions, Selection},
    report::ReportFormat,
    text::shell_word,
};

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Shared options")]
pub struct Options {
    /// A built-in name or a path [default: the one last applied, or else auto]
    #[arg(short, long, global = true, value_name = "NAME|PATH", env = "PREFLIGHT_PROFILE", hide_env_values = true)]
    pub profile: Option<String>,
    /// Set a variable of the profile
    #[arg(long = "var", global = true, value_name = "NAME=VALUE", value_parser = crate::text::assignment)]
    pub vars: Vec<(String, String)>,
    /// Only these checks, by id or area
    #[arg(long, global = true, value_name = "ID,…", value_delimiter = ',')]
    pub only: Vec<String>,
    /// Not these checks, by id or area
    #[arg(long, global = true, value_name = "ID,…", value_delimiter = ',')]
    pub skip: Vec<String>,
    /// Allow fixes that loosen a guard, and fix warnings too
    #[arg(long, global = true)]
    pub disposable: bool,
    /// Contact no address
    #[arg(long, global = true)]
    pub offline: bool,
    /// Refuse a missing or stale preflight.lock, and any version but those that it pins
    #[arg(long, global = true)]
    pub locked: bool,
    /// Hash the files of the profile's tools and apt packages
    #[arg(long, global = true)]
    pub verify: bool,
    /// The form of the report
    // It is kept as its name, since `report` has other formats under the same option.
    #[arg(long, global = true, default_value = "text", value_parser = names_of::<ReportFormat>())]
    pub(super) format: String,
    /// Show passes too
    #[arg(short, long, global = true)]
    pub verbose: bool,
    #[command(flatten)]
    pub hosts: super::hosts::HostArgs,
    /// The command is an apply that installs preflight, or the plan of one.
    #[arg(skip)]
    pub install: bool,
}

/// Accepts the names of `T`'s values.
pub fn names_of<T: ValueEnum>() -> PossibleValuesParser {
    PossibleValuesParser::new(T::value_variants().iter().filter_map(T::to_possible_value))
}

impl Options {
    pub fn format(&self) -> ReportFormat {
        ReportFormat::from_str(&self.format, false).unwrap_or_default()
    }

    pub fn request(&self) -> Result<WorkerRequest> {
        self.only.iter().chain(&self.skip).try_for_each(|name| catalogue::known(name))?;
        let idle_stdin = !self.is_remote() && crate::run::IdleInput::find().is_some();
        let options = CheckOptions {
            disposable: self.disposable,
            offline: self.offline,
            locked: self.locked,
            verify: self.verify,
            idle_stdin,
            streams: if self.is_remote() { Vec::new() } else { crate::run::redirected_streams() },
            ..CheckOptions::default()
        };
        Ok(WorkerRequest {
            selection: self.selection(),
            install: self.install,
            only: self.only.clone(),
            skip: self.skip.clone(),
            options,
            ..WorkerRequest::default()
        })
    }

    pub fn is_remote(&self) -> bool {
        self.hosts.are_named()
    }

    /// How to start preflight on a host, so that it finds the profile that an apply with these flags has left there.
    pub fn program_on_host(&self) -> &'static str {
        if self.hosts.uses_sudo() { "sudo preflight" } else { "preflight" }
    }

    /// `preflight apply`, with the flags that chose the profile, the hosts and the checks.
    pub fn apply_command(&self) -> String {
        let from_variable = |profile: &&String| std::env::var("PREFLIGHT_PROFILE").as_ref() == Ok(*profile);
        let profile = self.profile.iter().filter(|profile| !from_variable(profile));
        let profile: String = profile.map(|profile| format!(" -p {}", shell_word(profile))).collect();
        let var = |(name, value): &(String, String)| format!(" --var {}", shell_word(format!("{name}={value}")));
        let vars: String = self.vars.iter().map(var).collect();
        let terms: String = self.terms().iter().map(|word| format!(" {}", shell_word(word))).collect();
        let command = format!("preflight apply{profile}{vars}{}{terms}", self.hosts.as_typed());
        if command.contains("--var") { crate::text::secret::redact(&command) } else { command }
    }

    /// The flags that say which checks and fixes may run, as words for another preflight.
    pub fn terms(&self) -> Vec<String> {
        let lists = [("--only", &self.only), ("--skip", &self.skip)].into_iter().filter(|(_, names)| !names.is_empty());
        let switches = [
            ("--disposable", self.disposable),
            ("--offline", self.offline),
            ("--locked", self.locked),
            ("--verify", self.verify),
        ];
        let lists = lists.flat_map(|(flag, names)| [flag.into(), names.join(",")]);
        lists.chain(switches.into_iter().filter(|(_, given)| *given).map(|(flag, _)| flag.into())).collect()
    }

    pub fn selection(&self) -> Selection {
        let vars = self.vars.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect();
        Selection {
            reference: self.profile.clone().filter(|reference| !reference.is_empty()),
            vars,
            loading: LoadOptions { offline: self.offline, locked: self.locked, update: None },
            ..Selection::default()
        }
    }
}
