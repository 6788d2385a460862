//! Asks a provider once, by its caller's own route, for all the checks of the network.

use std::time::Duration;

use super::{
    Caller,
    answer::{Answer, Meaning, Question},
    shared,
};
use crate::{
    agent::Endpoint,
    api::Api,
    check::{Cache, Context, Excuse, Finding, Probe},
    host::{
        http::{HttpError, HttpRequest},
        parallel,
    },
    text::secret,
};

pub const TIMEOUT: Duration = Duration::from_secs(5);

/// The requests to one provider, and what came of them.
pub struct Exchange {
    pub caller: Caller,
    pub endpoint: &'static Endpoint,
    pub answer: Result<Answer, HttpError>,
}

type Judge = fn(&Context, &Exchange) -> Finding;

/// Returns a probe for each provider that may be contacted.
pub fn probes(cx: &'static Context, judge: Judge) -> Vec<Probe> {
    Caller::all(cx).filter_map(|caller| probe(cx, caller, judge).ok()).collect()
}

/// Returns the probe of a caller's provider, or the reason why that must not be contacted.
///
/// Its check must be the machine's, since runs share their answers in preflight's own state directory. The requests and
/// `judge` have only the rights of the run's user.
pub fn probe(cx: &'static Context, caller: Caller, judge: Judge) -> Result<Probe, &'static str> {
    static EXCHANGES: Cache<Exchange, &'static str> = Cache::new();
    let endpoint = caller.contactable(cx)?;
    let observe = move || {
        let exchange = cx.cached(&EXCHANGES, caller.subject, || Exchange {
            caller,
            endpoint,
            answer: answer(cx, caller, endpoint),
        });
        Ok(cx.as_user(|| judge(cx, exchange)).excusable(Excuse::Provider))
    };
    Ok(caller.configured(Probe::new(caller.subject, observe)))
}

/// Builds a request for `path` that has no key, and takes the caller's proxy and certificate authorities.
pub fn request(caller: Caller, endpoint: &Endpoint, path: &str) -> Result<HttpRequest, HttpError> {
    let mut request = HttpRequest::as_sent_by(&caller.account.client, &endpoint.base.value, caller.env)?;
    request.url.set_path(&format!("{}{}{path}", request.url.path().trim_end_matches('/'), endpoint.version));
    Ok(request.timeout(TIMEOUT))
}

/// Adds all that a turn would carry. With `in_place_of_keys`, that text is sent for each credential.
fn signed(
    mut request: HttpRequest,
    caller: Caller,
    endpoint: &Endpoint,
    in_place_of_keys: Option<&str>,
) -> HttpRequest {
    request = request.header("content-type", "application/json");
    if endpoint.api == Api::Messages {
        request = request.header("anthropic-version", "2023-06-01");
    }
    let key = caller.key().map(|key| (key.header.to_owned(), key.header_value()));
    for (name, value) in key.iter().chain(&endpoint.headers) {
        request = match in_place_of_keys {
            Some(other) if value.starts_with("Bearer ") => request.header(name, &format!("Bearer {other}")),
            Some(other) if secret::is_secret_name(name) => request.header(name, other),
            _ => request.header(name, value),
        };
    }
    for (name, value) in &endpoint.query {
        secret::remember_if_named(name, value);
        request.url.query_pairs_mut().append_pair(name, value);
    }
    request
}

fn answer(cx: &Context, caller: Caller, endpoint: &Endpoint) -> Result<Answer, HttpError> {
    let turn = request(caller, endpoint, endpoint.api.turn_path())?;
    let models = request(caller, endpoint, "/models")?;
    // A turn with no model and no messages is refused before it costs anything.
    let ask = |question, in_place_of_keys| {
        let response = match question {
            Question::EmptyTurn => signed(turn.clone(), caller, endpoint, in_place_of_keys).send("POST", Some(b"{}")),
            Question::Models => signed(models.clone(), caller, endpoint, in_place_of_keys).get(),
        };
        response.map(|response| Answer::read(question, response))
    };
    let ask_both = || {
        let mut answers = parallel::map(&[Question::EmptyTurn, Question::Models], 2, |&question| ask(question, None));
        let (models, turn) = (answers.remove(1).ok(), answers.remove(0)?);
        let turn_checks_key =
            || ask(Question::EmptyTurn, Some("not-a-key")).is_ok_and(|answer| answer.meaning == Meaning::RefusedKey);
        Ok(Answer::decisive(turn, models, turn_checks_key))
    };
    if !cx.options.run_provides_env {
        return cx.as_user(ask_both);
    }
    let fingerprint = cx.as_user(|| signed(turn.clone(), caller, endpoint, None).fingerprint());
    shared::answer(cx, &fingerprint, || cx.as_user(ask_both))
}
