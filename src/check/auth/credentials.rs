//! The agent finds no key, a damaged one, or not the one that was meant.

use crate::{
    Result,
    agent::{Account, Agent, Credential, Key},
    change::Fix,
    check::{
        CheckId, Context, Excuse, Finding, Probe,
        provider::Caller,
        settings::{self, Billing},
    },
    host::Env,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let billing = cx.profile.setting(&settings::auth_credentials::BILLING)?;
    let from_harness = cx.profile.setting(&settings::auth_credentials::FROM_HARNESS)?;
    let probe = |agent: &dyn Agent| {
        let finding = match from_harness.contains(&agent.name()) {
            true => Finding::pass("The profile says that its harness gives it a key."),
            false => judge(cx, agent, super::account(cx, agent), billing),
        };
        Probe::judged(agent.name(), finding).of_agent(agent.name()).explained_by_any(CheckId::SECRET)
    };
    let mut probes: Vec<_> = cx.agents().map(probe).collect();
    for caller in Caller::declared(cx) {
        let finding = match &caller.account.credential {
            Credential::Key(key) => judge_key(cx, key, caller.account, billing),
            Credential::Missing { reason, fix, .. } => refused(true, reason, fix),
            _ => Finding::pass("The profile gives it no key."),
        };
        probes.push(Probe::judged(caller.subject, finding).explained_by_any(CheckId::SECRET));
    }
    // A harness may read other keys too.
    let is_judged =
        |value: &str| Caller::all(cx).filter_map(|caller| caller.key()).any(|key| key.secret.value.expose() == value);
    for (name, value) in
        cx.launch.env.iter().filter(|(name, _)| name.ends_with("_API_KEY") || name.ends_with("_AUTH_TOKEN"))
    {
        if let Some(flaw) = flaw(value)
            && !is_judged(value)
        {
            let finding = Finding::warn(format!("It {flaw}, which many clients report as a connection error."));
            probes.push(Probe::judged(format!("${name}"), finding.advice("take that character out")));
        }
    }
    Ok(probes)
}

fn judge(cx: &Context, agent: &dyn Agent, account: &Account, billing: Billing) -> Finding {
    let name = agent.name();
    match &account.credential {
        Credential::Missing { .. } if let Some(server) = supplier(cx, agent) => {
            Finding::pass(format!("It gets its key as a worker behind {server}."))
        }
        Credential::Missing { reason, asked_for, fix } => refused(*asked_for || cx.relies_on(name), reason, fix),
        Credential::External(how) => Finding::pass(format!("It {how}.")),
        Credential::Login(login) if billing == Billing::Key => Finding::fail(format!(
            "It would use the login in {}, and the profile says to pay by key.",
            cx.show(&login.file)
        ))
        .advice("declare its key under [secrets]"),
        Credential::Login(login) => Finding::pass(format!("It has a login in {}.", cx.show(&login.file))),
        Credential::Key(key) => judge_key(cx, key, account, billing),
    }
}

fn refused(is_needed: bool, reason: &str, fix: &Fix) -> Finding {
    Finding::fail_if(is_needed, format!("Every request would be refused: {reason}."))
        .fix(fix.clone())
        .excusable(Excuse::Login)
}

fn judge_key(cx: &Context, key: &Key, account: &Account, billing: Billing) -> Finding {
    let text = key.secret.value.expose();
    let origin = &key.secret.origin;
    if let Some(flaw) = flaw(text) {
        let sent = if key.trimmed { text.trim() } else { text.trim_matches(' ') };
        let is_sendable = sent.bytes().all(|byte| byte.is_ascii_graphic());
        return Finding::fail_if(!is_sendable, format!("The key in {origin} {flaw}, and may not reach the provider."))
            .advice("take that character out; a file saved with CRLF is the usual cause");
    }
    match (&account.displaced, billing) {
        (Some(login), Billing::Any | Billing::Subscription) => {
            let message = format!("The key in {origin} is billed, in place of the subscription in {}.", cx.show(login));
            let advice = "remove the key, or set checks.\"auth.credentials\".billing = \"key\"";
            Finding::fail_if(billing == Billing::Subscription, message).advice(advice)
        }
        _ => Finding::pass("It has a key."),
    }
}

/// Describes the first character that no valid key has, without quoting any of the key.
fn flaw(key: &str) -> Option<String> {
    let (index, found) = key.chars().enumerate().find(|(_, c)| !c.is_ascii_graphic())?;
    let kind = match found {
        '\r' => "a carriage return",
        '\n' => "a line end",
        ' ' | '\t' => "a space",
        _ => "an invisible or non-ASCII character",
    };
    Some(match index {
        0 => format!("starts with {kind}"),
        _ if key.chars().skip(index).all(char::is_whitespace) => format!("ends in {kind}"),
        _ => format!("has {kind} at character {}", index + 1),
    })
}

/// Another agent's server that is handed a key for this one.
pub(super) fn supplier(cx: &Context, agent: &dyn Agent) -> Option<String> {
    let mut others = cx.servers().map(|(_, server)| server).filter(|server| server.agent != agent.name());
    let keys = agent.name().spec().key_variables;
    let supplies =
        |env: &Env| keys.iter().any(|name| env.non_empty(name).is_some() && cx.launch.env.get(name).is_none());
    others.find(|server| supplies(&server.env)).map(|server| server.subject())
}
