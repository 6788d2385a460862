//! The machine has no certificate authorities, or an agent's runtime lacks the one that signs its provider.

use std::path::{Path, PathBuf};

use crate::{
    Result,
    agent::Agent,
    change::shell,
    check::{
        CheckId, Context, Finding, Probe,
        provider::visit::{self, AUTHORITY_VARIABLES, Visit},
    },
    host::{
        fs,
        http::{HttpError, HttpErrorKind, SYSTEM_BUNDLES},
    },
    text,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let mut probes = visit::probes(cx, judge_provider);
    probes.push(Probe::new("system", || Ok(judge_system(cx))).explained_by_any(CheckId::PACKAGE));
    Ok(probes)
}

fn is_filled(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| found.is_some_and(|found| found.is_dir() || found.len() > 0))
}

fn judge_system(cx: &Context) -> Finding {
    let env = &cx.launch.env;
    let named = || AUTHORITY_VARIABLES.into_iter().filter_map(|name| Some((name, env.non_empty(name)?)));
    if let Some((name, value)) = named().find(|(_, value)| !std::env::split_paths(value).any(|path| is_filled(&path))) {
        let message =
            format!("${name} names {value}, which is missing or empty, so the programs that read it may trust nobody.");
        return Finding::fail_if(cx.agents().next().is_some(), message)
            .advice(format!("put the file there, or unset {name}"));
    }
    match env.non_empty("SSL_CERT_FILE").is_some() || SYSTEM_BUNDLES.iter().any(|bundle| is_filled(Path::new(bundle))) {
        true => Finding::pass("The machine has certificate authorities."),
        false => {
            Finding::warn("The machine has no certificate authorities, so git and curl fail over HTTPS as if offline.")
                .advice("install ca-certificates, or declare it under [packages]")
        }
    }
}

fn judge_provider(cx: &Context, agent: &dyn Agent, visit: &Visit) -> Finding {
    let message = match &visit.answer {
        Err(HttpError { cause: HttpErrorKind::Certificate, message }) => text::sentence(message),
        Err(_) => return Finding::skip("The provider gave no answer."),
        Ok(_) => return Finding::pass("No certificate stands in the way of its provider."),
    };
    let variable = visit.endpoint.authority_variables[0];
    match file_that_vouches(agent, visit).filter(|_| agent.env().get(variable).is_none()) {
        Some(file) => Finding::fail(format!(
            "{message}\n{} has the authority, and {} does not look there.",
            file.display(),
            agent.name()
        ))
        .fix(shell::give(&cx.launch.user, &[(variable, &file.to_string_lossy())]).disposable()),
        None => {
            Finding::fail(message).advice(format!("name a file with the signing authority's certificate in {variable}"))
        }
    }
}

/// A file that some other runtime on this machine trusts, and with which the handshake works. No key is sent.
fn file_that_vouches(agent: &dyn Agent, visit: &Visit) -> Option<PathBuf> {
    let named = AUTHORITY_VARIABLES.iter().filter_map(|name| agent.env().non_empty(name));
    let files = named.chain(SYSTEM_BUNDLES).map(PathBuf::from);
    files.filter(|file| fs::metadata(file).is_ok_and(|found| found.is_some_and(|found| found.is_file()))).find(|file| {
        visit::request(agent, visit.endpoint, visit.endpoint.protocol.paths().0).is_ok_and(|mut request| {
            request.route.authorities = vec![file.clone()];
            request.get().is_ok()
        })
    })
}
