//! Works out how to start an agent in a rehearsal, with the help of its driver.

use std::{collections::BTreeMap, path::PathBuf};

use super::{
    job::JobSetup,
    redirect::Redirect,
    scenario::{AgentSetup, Backend, ProxiedServer},
    scrub,
};
use crate::{
    Result,
    agent::{
        self, Agent, Transport,
        driver::{DriverInput, SettingEdit},
    },
    check::Context,
    host::fs,
    profile::AgentName,
};

/// Returns how to start an agent, and adds to `overrides` the files that must read differently for it.
pub fn agent(name: AgentName, cx: &Context, overrides: &mut BTreeMap<PathBuf, String>) -> Result<AgentSetup> {
    let spec = name.spec();
    let launch = cx.launch;
    let words = launchers_arguments(name, cx);
    let agent = &*agent::load(cx.install(name), launch, name.flags(&words));

    let redirect = Redirect::new(name, agent.servers());
    let servers: Vec<_> = agent.servers().iter().map(proxied).collect();
    let arguments: Vec<_> = words.iter().map(|word| redirect.argument(word)).collect();
    let from_flags = agent.settings().iter().filter(|layer| layer.path.is_none());
    let input = DriverInput {
        agent,
        install: cx.install(name),
        launch,
        flags: name.flags(&arguments),
        arguments,
        url: &redirect.mocks.url,
        flag_edits: from_flags.flat_map(|layer| redirect.edits(&layer.tree)).collect(),
    };
    let mut output = (spec.driver.prepare)(&input);

    if let Some((variable, format)) = spec.driver.settings_variable {
        let real = launch.env.non_empty(variable).unwrap_or("{}");
        let edited = redirect.document(real, format, &std::mem::take(&mut output.settings));
        output.env.insert(variable.into(), edited.unwrap_or_default());
    }
    override_settings(agent, &redirect, &output.settings, overrides)?;
    overrides.extend(output.logins.into_iter().filter(|(path, _)| fs::is_visible(path)));
    overrides.extend(agent.storage().dirs.into_iter().filter_map(|dir| scrub::file(dir.join(".env"))));
    let dir = input.flags.value(spec.command_line.dir_options).unwrap_or_default();
    Ok(AgentSetup {
        agent: name,
        program: launch.programs.get(&name).cloned().unwrap_or_else(|| name.as_str().into()),
        arguments: output.arguments,
        is_flag_assumed: assumed_flag(name, cx).is_some(),
        env: output.env,
        dir: launch.workspace.join(dir).components().collect(),
        servers,
        job: JobSetup::new(agent, cx),
        unsupported: output.unsupported.map(str::to_owned),
        fallback_files: output.fallback_files,
    })
}

/// Returns the flags with which the run starts an agent, without those of any one task.
pub fn launchers_arguments(name: AgentName, cx: &Context) -> Vec<String> {
    match cx.profile.run.flags.get(&name) {
        Some(words) => name.flags(words).rehearsed(),
        None => Vec::from_iter(assumed_flag(name, cx).map(String::from)),
    }
}

/// Returns the flag that a headless run is taken to pass, if neither the profile nor the settings say how it is started.
pub fn assumed_flag(name: AgentName, cx: &Context) -> Option<&'static str> {
    let skip = name.spec().driver.skip_approvals.as_ref()?;
    let is_decided = skip.unless_set.iter().any(|key| cx.agent(name).settings().get(key).is_some());
    (!is_decided && !cx.profile.run.flags.contains_key(&name)).then_some(skip.flag)
}

/// Redirects each file of the agent's configuration, since any of them may win, and makes `added` in the user's own.
fn override_settings(
    agent: &dyn Agent,
    redirect: &Redirect,
    added: &[SettingEdit],
    overrides: &mut BTreeMap<PathBuf, String>,
) -> Result<()> {
    let layers = agent.settings().iter().chain(agent.server_layers());
    let files: BTreeMap<_, _> = layers.filter_map(|layer| Some((layer.path.clone()?, layer.format))).collect();
    for (path, format) in files {
        let added = if agent.settings().user().path.as_ref() == Some(&path) { added } else { &[] };
        // A file that cannot be read is left for the agent to fail on.
        let Ok(real) = fs::read_text(&path) else { continue };
        if real.is_none() && added.is_empty() {
            continue;
        }
        let real = real.unwrap_or_default();
        let edited = redirect.document(&real, format, added).map_err(|error| error.at(path.display()))?;
        if edited != real {
            overrides.insert(path, edited);
        }
    }
    Ok(())
}

fn proxied(server: &agent::Server) -> ProxiedServer {
    let backend = match &server.transport {
        Transport::Http { .. } => Backend::Skipped("it is reached over the network".into()),
        _ if !server.trusted => {
            Backend::Skipped("it is the project's, and run.workspace does not vouch for that".into())
        }
        Transport::Stdio { command, args, .. } => {
            let arguments = args.iter().map(|word| scrub::value("", word).unwrap_or_else(|| word.clone()));
            Backend::Command { program: command.clone(), arguments: arguments.collect() }
        }
    };
    ProxiedServer { name: server.name.clone(), backend, child_agent: None }
}
