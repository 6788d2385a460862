//! The conversation outgrows the context that the model is really served with.

use super::served::{self, ServedContext};
use crate::{
    Result,
    agent::{Agent, Window, WindowSource},
    check::{Context, Finding, Probe, settings},
};

/// What a first turn needs beyond the agent's own instructions.
const LEAST_ROOM: u64 = 4096;

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let stated = cx.profile.stated(&settings::model_context::WINDOW)?.filter(|window| *window > 0);
    let probe = |agent: &'static dyn Agent| {
        let window = agent.model().window?;
        let observe = move || {
            let served = match &window.base_url {
                Some(base_url) if !cx.options.offline => served::ask(base_url, &window.model, agent.env()),
                _ => None,
            };
            Ok(judge(agent, &window, served, stated))
        };
        Some(Probe::new(agent.name(), observe).of_agent(agent.name()))
    };
    Ok(cx.agents().filter_map(probe).collect())
}

fn judge(agent: &dyn Agent, window: &Window, served: Option<ServedContext>, stated: Option<u64>) -> Finding {
    let name = agent.name();
    let Window { model, first_request, .. } = window;
    let least = stated.unwrap_or(0).max(first_request + LEAST_ROOM);
    match served {
        Some(ServedContext { tokens: Some(tokens), server, advice }) if tokens < least => {
            let need = match stated {
                Some(stated) if tokens < stated => format!("the profile counts on {stated}"),
                _ => format!("{name}'s own instructions take about {first_request}"),
            };
            return Finding::fail(format!("{server} serves {model} with a context of {tokens} tokens, and {need}."))
                .advice(advice);
        }
        Some(ServedContext { tokens: None, server, advice }) if stated.is_none() => {
            let message = format!(
                "{server} may give {model} as few as 4096 tokens, and cuts a longer prompt in silence. It tells only once the model is loaded."
            );
            return Finding::warn(message).advice(advice);
        }
        _ => {}
    }
    let (believed, belief) = match &window.size {
        WindowSource::Known => return Finding::pass(format!("{name} knows the model's context.")),
        WindowSource::Configured(set) => (set.value, format!("is told of {} tokens ({})", set.value, set.origin)),
        WindowSource::Assumed(Some(guess)) => (*guess, format!("does not know {model}, and assumes {guess} tokens")),
        WindowSource::Assumed(None) => (u64::MAX, format!("does not know {model}, and assumes no limit")),
    };
    match stated.or(served.and_then(|served| served.tokens)) {
        Some(real) if real < believed => {
            let message = format!(
                "A long run will overflow the context of {real} tokens before it is compacted: {name} {belief}."
            );
            Finding::fail_if(stated.is_some(), message).fix((window.set_size)(real))
        }
        None if matches!(window.size, WindowSource::Assumed(_)) => {
            Finding::warn(format!("A long run may overflow the context before it is compacted: {name} {belief}."))
                .advice("give the model's context in checks.\"model.context\".window, and apply")
        }
        _ => Finding::pass(format!("{name} {belief}.")),
    }
}
