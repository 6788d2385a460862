//! The machine has no certificate authorities, or an agent's runtime lacks the one that signs its provider.

use std::path::{Path, PathBuf};

use crate::{
    Result,
    agent::Agent,
    change::shell,
    check::{
        CheckId, Context, Finding, Probe,
        provider::exchange::{self, Exchange, all_ca_variables},
    },
    host::{
        fs,
        http::{HttpError, HttpErrorKind, SYSTEM_BUNDLES},
    },
    text,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let mut probes = exchange::probes(cx, judge_provider);
    probes.push(Probe::new("system", || Ok(judge_system(cx))).explained_by_any(CheckId::PACKAGE));
    Ok(probes)
}

fn has_content(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| found.is_some_and(|found| found.is_dir() || found.len() > 0))
}

fn judge_system(cx: &Context) -> Finding {
    let env = &cx.launch.env;
    let mut named = all_ca_variables().into_iter().filter_map(|name| Some((name, env.non_empty(name)?)));
    if let Some((name, value)) = named.find(|(_, value)| !std::env::split_paths(value).any(|path| has_content(&path))) {
        let message =
            format!("${name} names {value}, which is missing or empty, so the programs that read it may trust nobody.");
        return Finding::fail_if(cx.agents().next().is_some(), message)
            .advice(format!("put the file there, or unset {name}"));
    }
    if env.non_empty("SSL_CERT_FILE").is_some() || SYSTEM_BUNDLES.iter().any(|bundle| has_content(Path::new(bundle))) {
        return Finding::pass("The machine has certificate authorities.");
    }
    Finding::warn("The machine has no certificate authorities, so git and curl fail over HTTPS as if offline.")
        .advice("install ca-certificates, or declare it under [packages]")
}

fn judge_provider(cx: &Context, agent: &dyn Agent, exchange: &Exchange) -> Finding {
    let message = match &exchange.answer {
        Err(HttpError { cause: HttpErrorKind::Certificate, message }) => text::sentence(message),
        Err(_) => return Finding::skip("The provider gave no answer."),
        Ok(_) => return Finding::pass("No certificate stands in the way of its provider."),
    };
    let variable = exchange.endpoint.authority_variables[0];
    if agent.env().get(variable).is_none()
        && let Some(file) = working_bundle(agent, exchange)
    {
        let line = format!("{} has the authority, and {} does not look there.", file.display(), agent.name());
        let fix = shell::give(&cx.launch.user, &[(variable, &file.to_string_lossy())]);
        return Finding::fail(message).append(&line).fix(fix.disposable());
    }
    Finding::fail(message).advice(format!("name a file with the signing authority's certificate in {variable}"))
}

/// A file that some other runtime on this machine trusts, and with which the handshake works. No key is sent.
fn working_bundle(agent: &dyn Agent, exchange: &Exchange) -> Option<PathBuf> {
    let named = all_ca_variables().into_iter().filter_map(|name| agent.env().non_empty(name));
    let files = named.chain(SYSTEM_BUNDLES).map(PathBuf::from);
    files.filter(|file| fs::is_file(file) == Ok(true)).find(|file| {
        exchange::request(agent, exchange.endpoint, exchange.endpoint.api.paths().0).is_ok_and(|mut request| {
            request.route.authorities = vec![file.clone()];
            request.get().is_ok()
        })
    })
}
