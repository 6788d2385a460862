//! The machine has no certificate authorities, or an agent's runtime lacks the one that signs its provider.

use std::path::{Path, PathBuf};

use crate::{
    Result,
    agent::ca_variables,
    change::{Fix, shell},
    check::{
        CheckId, Context, Finding, Probe,
        provider::{
            exchange::{self, Exchange},
            reachable::IF_IT_WORKS,
        },
    },
    host::{
        fs,
        http::{HttpError, HttpErrorKind, SYSTEM_BUNDLES},
    },
    text,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let mut probes = exchange::probes(cx, judge_provider);
    let system = Probe::new("system", || Ok(cx.as_user(|| judge_system(cx))));
    probes.push(system.explained_by_any(CheckId::PACKAGE).explained_by_any(CheckId::TOOL));
    Ok(probes)
}

/// The variables that name certificate authorities. Each runtime reads some of these, and none reads them all.
fn all_ca_variables() -> Vec<&'static str> {
    let of_other_tools = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "SSL_CERT_DIR"];
    ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"].into_iter().chain(ca_variables()).chain(of_other_tools).collect()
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

fn judge_provider(cx: &Context, exchange: &Exchange) -> Finding {
    let caller = exchange.caller;
    let Err(HttpError { cause, message }) = &exchange.answer else {
        return Finding::pass("No certificate stands in the way of its provider.");
    };
    let message = text::sentence(message);
    match cause {
        HttpErrorKind::Certificate => {}
        HttpErrorKind::ClientCertificate => {
            return Finding::fail(message)
                .advice(format!("give {} a certificate that the provider trusts", caller.name()));
        }
        HttpErrorKind::Unsupported => {
            let line = format!("preflight's TLS is not that of {}, which may get through.", caller.name());
            return Finding::unknown(message).append(&line).advice(IF_IT_WORKS);
        }
        _ => return Finding::skip("The provider gave no answer."),
    }
    let variable = caller.account.client.ca_variable;
    let Some(file) = working_bundle(exchange) else {
        return Finding::fail(message)
            .advice(format!("name a file with the signing authority's certificate in {variable}"));
    };
    let line = format!("{} has the authority, and {} does not look there.", file.display(), caller.name());
    let fix = match caller.env.get(variable) {
        Some(_) => Fix::advice(format!("add the authority to the file that {variable} names, and export that")),
        None => shell::give(&cx.launch.user, &[(variable, &file.to_string_lossy())]).disposable(),
    };
    Finding::fail(message).append(&line).fix(fix)
}

/// A file that some other runtime on this machine trusts, and with which the handshake works. No key is sent.
fn working_bundle(Exchange { caller, endpoint, .. }: &Exchange) -> Option<PathBuf> {
    let named = all_ca_variables().into_iter().filter_map(|name| caller.env.non_empty(name));
    let files = named.chain(SYSTEM_BUNDLES).map(PathBuf::from);
    files.filter(|file| fs::is_file(file) == Ok(true)).find(|file| {
        exchange::request(*caller, endpoint, "/models").is_ok_and(|mut request| {
            request.tls.authorities = vec![file.clone()];
            request.get().is_ok()
        })
    })
}
