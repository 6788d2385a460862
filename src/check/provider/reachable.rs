//! The provider cannot be reached, or would refuse a turn.

use super::{
    Caller,
    answer::{Answer, Meaning},
    exchange::{self, Exchange},
};
use crate::{
    Result,
    agent::{Credential, Origin},
    check::{CheckId, Context, Finding, Probe},
    host::http::HttpErrorKind,
    text::{self, secret},
};

/// The advice for an answer that only a real turn could settle.
pub const IF_IT_WORKS: &str = "if real turns work, set checks.provider and checks.net to \"warn\"";

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let causes = [CheckId::AUTH_CREDENTIALS, CheckId::NET_PROXY, CheckId::NET_CERTIFICATES];
    let probe = |caller: Caller| match exchange::probe(cx, caller, judge) {
        Ok(probe) => causes.into_iter().fold(probe, |probe, cause| probe.explained_by(cause, caller.subject)),
        Err(reason) => Probe::judged(caller.subject, Finding::skip(reason)),
    };
    Ok(Caller::all(cx).map(probe).collect())
}

fn judge(cx: &Context, exchange: &Exchange) -> Finding {
    let origin = &exchange.endpoint.base.origin;
    let correct = format!("correct its address ({origin})");
    let answer = match &exchange.answer {
        Ok(answer) => answer,
        Err(failure) if failure.cause == HttpErrorKind::Unsupported => {
            return Finding::unknown(text::sentence(&failure.message)).advice(IF_IT_WORKS);
        }
        Err(failure) => {
            return Finding::fail(text::sentence(&failure.message)).advice(format!("start the provider, or {correct}"));
        }
    };
    let is_tried = is_credential_tried(exchange);
    match answer.meaning {
        Meaning::Served | Meaning::Incomplete => Finding::pass("The provider answers on the route of a turn."),
        Meaning::Limited => Finding::pass("The provider answers. Its limit is for `provider.rate-limit` to judge."),
        Meaning::Forbidden if !answer.is_from_api() => {
            Finding::unknown(says(answer, "or a firewall before it forbids preflight's request")).advice(IF_IT_WORKS)
        }
        Meaning::RefusedKey | Meaning::Forbidden if !is_tried => {
            Finding::pass("The provider answers. Only a key is ever tried, and never a login.")
        }
        Meaning::RefusedKey => judge_key(cx, exchange, answer),
        Meaning::RefusedRegion => Finding::fail(says(answer, "does not serve this machine's region"))
            .advice("run from a region that it serves"),
        Meaning::Forbidden => Finding::fail(says(answer, "forbids turns"))
            .advice("see whether it serves this machine's region and address, and whether the key may take turns"),
        Meaning::BadRequest => {
            Finding::fail(says(answer, "refuses every request alike")).advice(format!("replace the key, or {correct}"))
        }
        Meaning::NoRoute | Meaning::WebPage => judge_address(exchange, answer),
        // Only after these two does a client repeat its POST. A login may be spared the others.
        Meaning::Redirect if matches!(answer.status, 307 | 308) || !is_tried => {
            Finding::warn(says(answer, "points to another address, where preflight sends no key")).advice(correct)
        }
        Meaning::Redirect => Finding::fail(says(answer, "redirects a turn, which loses its body")).advice(correct),
        Meaning::Failing => Finding::fail(says(answer, "fails")).advice("wait for it, or mend the gateway"),
        Meaning::Unclear => Finding::unknown(says(answer, "answers an empty turn in a way that is not known"))
            .advice(format!("{correct}; or, {IF_IT_WORKS}")),
    }
}

fn says(answer: &Answer, what: &str) -> String {
    format!("The provider {what}, with HTTP {}.\n{}", answer.status, answer.error_text)
}

/// Whether the request carried all that the caller's own would. An agent with no key is for `auth.credentials` to judge.
fn is_credential_tried(Exchange { caller, endpoint, .. }: &Exchange) -> bool {
    match caller.account.credential {
        Credential::Key(_) => true,
        Credential::Login(_) => false,
        Credential::External(_) => endpoint.is_keyless,
        Credential::Missing { .. } => caller.agent.is_none(),
    }
}

fn judge_key(cx: &Context, Exchange { caller, endpoint, .. }: &Exchange, answer: &Answer) -> Finding {
    let Some(key) = caller.key() else {
        return match endpoint.headers.iter().chain(&endpoint.query).find(|(name, _)| secret::is_secret_name(name)) {
            Some((name, _)) => {
                Finding::fail(says(answer, &format!("refuses the key in {name}"))).advice("replace the key")
            }
            None => Finding::fail(says(answer, &format!("wants a key, and {} sends none", caller.name())))
                .advice(format!("name the key beside the address ({})", endpoint.base.origin)),
        };
    };
    let origin = &key.secret.origin;
    // A file's variable wins over the shell's, where the user is likelier to look.
    if let Origin::Key(_, path) = origin
        && let Some(name) = path.last()
        && cx.launch.env.non_empty(name).is_some_and(|other| other != key.secret.value.expose())
    {
        return Finding::fail(says(answer, &format!("refuses the key in {origin}, which hides the one in ${name}")))
            .advice(format!("replace that key, or take it out of {origin}"));
    }
    Finding::fail(says(answer, &format!("refuses the key in {origin}"))).advice("replace the key")
}

fn judge_address(Exchange { caller, endpoint, .. }: &Exchange, answer: &Answer) -> Finding {
    let (base, version, name) = (&endpoint.base, &endpoint.version, caller.name());
    let address = base.value.trim_end_matches('/');
    if !version.is_empty()
        && let Some(right) = address.strip_suffix(version)
    {
        let message = says(answer, &format!("has no {version}{version}, which {name} makes of this address"));
        return Finding::fail(message).fix(base.origin.change_to(right));
    }
    let route = format!("{version}{}", endpoint.api.turn_path());
    let what = match answer.meaning {
        Meaning::WebPage => format!("serves a web page at {route}, where {name} sends its turns"),
        _ => format!("has no {route}, where {name} sends its turns"),
    };
    let hint = if version.is_empty() && !address.contains("/v1") { ", which may lack /v1" } else { "" };
    Finding::fail(says(answer, &what))
        .advice(format!("correct its address ({}){hint}, or choose a provider that has this API", base.origin))
}
