//! The provider cannot be reached, or refuses the key.

use super::exchange::{self, Exchange, ProviderResponse};
use crate::{
    Result,
    agent::Agent,
    api::Api,
    check::{CheckId, Context, Finding, Probe},
    text,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let causes = [CheckId::AUTH_CREDENTIALS, CheckId::NET_PROXY, CheckId::NET_CERTIFICATES];
    let probe = |agent: &'static dyn Agent| match exchange::probe(cx, agent, judge) {
        Ok(probe) => causes.into_iter().fold(probe, |probe, cause| probe.explained_by(cause, agent.name())),
        Err(reason) => Probe::judged(agent.name(), Finding::skip(reason)),
    };
    Ok(cx.agents().map(probe).collect())
}

fn judge(_: &Context, agent: &dyn Agent, exchange: &Exchange) -> Finding {
    let base = &exchange.endpoint.base;
    let correct = format!("start the provider, or correct its address ({})", base.origin);
    let answer @ ProviderResponse { status, error_text, .. } = match &exchange.answer {
        Ok(answer) => answer,
        Err(failure) => return Finding::fail(text::sentence(&failure.message)).advice(correct),
    };
    let says = |what: &str| format!("The provider {what}, with HTTP {status}.\n{error_text}");
    match status {
        _ if answer.is_as_expected() => Finding::pass("The provider answers."),
        402 | 429 => Finding::pass("The provider answers. Its limit is for `provider.rate-limit` to judge."),
        _ if answer.refuses_key() && !exchange.with_key => {
            Finding::pass("The provider answers. Only a key is ever tried, and never a login.")
        }
        // A key may be allowed turns, and not the list of models.
        _ if answer.refuses_key() => {
            Finding::fail_if(*status != 403 && !error_text.contains("scope"), says("refuses the key"))
                .advice("replace the key")
        }
        404 | 405 => {
            if exchange.endpoint.api == Api::Messages
                && let Some(right) = base.value.trim_end_matches('/').strip_suffix("/v1")
            {
                let message = says(&format!("has no /v1/v1, which {} makes of this address", agent.name()));
                return Finding::fail(message).fix(base.origin.change_to(right));
            }
            Finding::fail_if(exchange.endpoint.api.paths().1.is_some(), says("has nothing at this address"))
                .advice(correct)
        }
        300..=399 => Finding::warn(says("points to another address, where preflight sends no key")).advice(correct),
        500.. => Finding::fail(says("fails")).advice("wait for it, or mend the gateway"),
        _ => Finding::unknown(says("refuses a request that a working one accepts")).advice(correct),
    }
}
