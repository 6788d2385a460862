//! The machine's clock is far from the provider's.

use std::time::Duration;

use crate::{
    Result,
    check::{
        Context, Excuse, Finding, Probe,
        provider::exchange::{self, Exchange},
    },
    text::human,
};

const NOTICEABLE: Duration = Duration::from_secs(60);
/// AWS refuses a signature that is older than this.
const HARMFUL: Duration = Duration::from_secs(15 * 60);

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    Ok(exchange::probes(cx, judge))
}

fn judge(_: &Context, exchange: &Exchange) -> Finding {
    let Some((theirs, ours)) = exchange.answer.as_ref().ok().and_then(|answer| answer.clocks) else {
        return Finding::skip("The provider did not say the time.");
    };
    let gap = ours.duration_since(theirs).unsigned_abs();
    if gap < NOTICEABLE {
        return Finding::pass("The clock agrees with the provider's.");
    }
    let side = if ours > theirs { "ahead of" } else { "behind" };
    let message =
        format!("The clock is {} {side} the provider's, so tokens and signatures may be refused.", human(gap));
    Finding::fail_if(gap >= HARMFUL, message)
        .advice("before the run, turn on time synchronisation: timedatectl set-ntp true")
        .excusable(Excuse::Machine)
}
