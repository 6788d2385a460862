//! The provider is turning requests away already.

use std::time::Duration;

use super::{
    answer::{Answer, Meaning},
    exchange::{self, Exchange},
};
use crate::{
    Result,
    check::{Context, Finding, Probe},
    text::human,
};

/// The longest `Retry-After` that every agent waits out. Some do not retry at all without one: see the check's page.
const MAX_RETRY_WAIT: Duration = Duration::from_secs(60);

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    Ok(exchange::probes(cx, judge))
}

fn judge(_: &Context, exchange: &Exchange) -> Finding {
    match &exchange.answer {
        Ok(Answer { meaning: Meaning::Limited, status, error_text, retry_after, .. }) => {
            let wait = retry_after.map(|wait| format!(" for another {}", human(wait))).unwrap_or_default();
            let message = format!("The provider turns requests away{wait}, with HTTP {status}.\n{error_text}");
            Finding::fail_if(retry_after.is_none_or(|wait| wait > MAX_RETRY_WAIT), message)
                .advice("wait, raise the account's limit, or share it through `preflight run --quota`")
        }
        Ok(answer) if answer.is_as_expected() => Finding::pass("The provider is not turning requests away."),
        Ok(Answer { status, .. }) => Finding::skip(format!(
            "HTTP {status} shows nothing of its limits; `provider.reachable` judges that answer."
        )),
        Err(_) => Finding::skip("The provider gave no answer."),
    }
}
