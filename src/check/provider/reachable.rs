//! The provider cannot be reached, or refuses the key.

use super::visit::{self, Answer, Visit};
use crate::{
    Result,
    agent::{Agent, Protocol},
    check::{CheckId, Context, Finding, Probe},
    text,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let tried = visit::probes(cx, judge).into_iter().map(|probe| {
        let agent = probe.subject.clone();
        let causes = [CheckId::AUTH_CREDENTIALS, CheckId::NET_PROXY, CheckId::NET_CERTIFICATES];
        causes.into_iter().fold(probe, |probe, cause| probe.explained_by(cause, &agent))
    });
    let left_alone =
        |agent: &dyn Agent| Some(Probe::judged(agent.name(), Finding::skip(visit::endpoint(cx, agent).err()?)));
    Ok(tried.chain(cx.agents().filter_map(left_alone)).collect())
}

fn judge(_: &Context, agent: &dyn Agent, visit: &Visit) -> Finding {
    let base = &visit.endpoint.base;
    let correct = format!("start the provider, or correct its address ({})", base.origin);
    let answer @ Answer { status, words, .. } = match &visit.answer {
        Ok(answer) => answer,
        Err(failure) => return Finding::fail(text::sentence(&failure.message)).advice(correct),
    };
    let says = |what: &str| format!("The provider {what}, with HTTP {status}.\n{words}");
    match status {
        _ if answer.is_as_expected() => Finding::pass("The provider answers."),
        402 | 429 => Finding::pass("The provider answers. Its limit is for `provider.rate-limit` to judge."),
        _ if answer.refuses_key() && !visit.with_key => {
            Finding::pass("The provider answers. Only a key is ever tried, and never a login.")
        }
        // A key may be allowed turns, and not the list of models.
        _ if answer.refuses_key() => {
            Finding::fail_if(*status != 403 && !words.contains("scope"), says("refuses the key"))
                .advice("replace the key")
        }
        404 | 405 => {
            let doubled = base
                .value
                .trim_end_matches('/')
                .strip_suffix("/v1")
                .filter(|_| visit.endpoint.protocol == Protocol::Messages);
            match doubled {
                Some(right) => {
                    Finding::fail(says(&format!("has no /v1/v1, which {} makes of this address", agent.name())))
                        .fix(base.origin.change_to(right))
                }
                None => {
                    Finding::fail_if(visit.endpoint.protocol.paths().1.is_some(), says("has nothing at this address"))
                        .advice(correct)
                }
            }
        }
        300..=399 => Finding::warn(says("points to another address, where preflight sends no key")).advice(correct),
        500.. => Finding::fail(says("fails")).advice("wait for it, or mend the gateway"),
        _ => Finding::unknown(says("refuses a request that a working one accepts")).advice(correct),
    }
}
