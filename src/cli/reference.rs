//! `preflight schema`, `completions` and `man`: descriptions of preflight for other programs.

use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, print};
use crate::{
    Result,
    error::ErrorContext,
    profile::{AgentName, Profile},
};

pub fn schema() -> Result<ExitCode> {
    finish(format!("{:#}\n", profile_schema()).as_bytes())
}

fn profile_schema() -> serde_json::Value {
    let mut schema = schemars::schema_for!(Profile).to_value();
    for agent in AgentName::ALL {
        let description = format!("Any key of {}.", agent.spec().settings_file);
        schema["properties"][agent.as_str()]["description"] = description.into();
    }
    schema
}

pub fn completions(shell: Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "preflight", &mut script);
    finish(&script)
}

/// One page, with a section for each command.
pub fn man() -> Result<ExitCode> {
    let (top, mut page) = (Cli::command(), Vec::new());
    clap_mangen::Man::new(top.clone())
        .render(&mut page)
        .and_then(|()| sections(&top, "", &mut page))
        .context(|| "cannot make the manual")?;
    finish(&page)
}

fn sections(parent: &clap::Command, above: &str, page: &mut Vec<u8>) -> std::io::Result<()> {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        let (name, mut options) = (format!("{above}{} ", command.get_name().to_uppercase()), Vec::new());
        clap_mangen::Man::new(command.clone()).render_options_section(&mut options)?;
        page.extend(
            String::from_utf8_lossy(&options).replacen(".SH OPTIONS", &format!(".SH \"{name}OPTIONS\""), 1).bytes(),
        );
        sections(command, &name, page)?;
    }
    Ok(())
}

fn finish(output: &[u8]) -> Result<ExitCode> {
    print(&String::from_utf8_lossy(output)).map(|()| ExitCode::SUCCESS)
}

#[test]
fn the_schema_names_every_table() {
    let schema = profile_schema();
    let tables = serde_json::to_value(Profile::default()).unwrap();
    assert!(tables.as_object().unwrap().keys().all(|table| schema["properties"].get(table).is_some()));
}
