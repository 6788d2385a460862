//! The agent's own record of a session, which shows what its stream leaves out: denied commands, stop reasons and times.

use std::collections::HashMap;

use super::{
    diagnosis::{Diagnosis, Verdict},
    reading,
};
use crate::{agent::Launch, catalogue::CheckId};

/// An agent's record of its cost stands for its run if it covers this much of the tokens on the wire.
const LEAST_COUNTED_SHARE: f64 = 0.9;

/// Supplements each run whose format has a blind spot, if the transcript of its session is in its agent's home.
pub fn consult_transcripts<'a>(runs: impl IntoIterator<Item = &'a mut Diagnosis>, launch: &Launch) {
    let mut indexes = HashMap::new();
    for run in runs {
        if run.has_transcript || run.format.blind_spot.is_none() {
            continue;
        }
        let (Some(transcripts), Some(session)) = (run.format.transcripts(), &run.activity.session) else { continue };
        let home = || launch.workspace.join((transcripts.home)(&launch.env, &launch.user.home));
        let index = indexes.entry(transcripts.prefix).or_insert_with(|| transcripts.index(&home()));
        let read = index.find(session).and_then(|path| reading::file(path, None).ok()?.pop());
        if let Some(transcript) = read
            && transcript.format.is_transcript()
            && is_same_run(run, &transcript)
        {
            supplement(run, transcript);
        }
    }
}

/// Whether a stream and a transcript of its session hold the same turns. A session that was resumed has other runs too,
/// and a stream that was appended to has other sessions.
pub(super) fn is_same_run(stream: &Diagnosis, transcript: &Diagnosis) -> bool {
    transcript.activity.turns <= stream.activity.turns && stream.activity.later_sessions.is_empty()
}

/// Adds to the diagnosis of a run what its request log shows. Where there is no trace, the log is the better record.
pub fn add_requests(run: &mut Diagnosis, mut log: Diagnosis) {
    if run.is_from_stderr() && run.verdict != Verdict::Infra {
        log.files.append(&mut run.files);
        *run = log;
        return;
    }
    // An agent leaves some requests out of its own count, such as those for a title and those that it retried.
    if let Some(on_wire) = log.activity.tokens {
        // Its cost is far from all if it started another agent.
        let counted = run.activity.tokens.unwrap_or_default().total() as f64;
        run.activity.cost.take_if(|_| counted < on_wire.total() as f64 * LEAST_COUNTED_SHARE);
        run.activity.is_counted_in_part = false;
        run.activity.is_running_total = false;
        run.activity.tokens = log.activity.tokens;
        run.activity.models = std::mem::take(&mut log.activity.models);
    }
    run.activity.requests = std::mem::take(&mut log.activity.requests);
    let has_transcript = run.has_transcript;
    supplement(run, log);
    run.has_transcript = has_transcript;
}

/// Adds to the diagnosis of a stream what the transcript of the same session shows.
pub fn supplement(stream: &mut Diagnosis, mut transcript: Diagnosis) {
    transcript.name_files();
    let only_hints_at_denials =
        !stream.suspects.is_empty() && stream.suspects.iter().all(|suspect| suspect.id == CheckId::AGENT_SANDBOX);
    let transcript_knows_better = match (stream.verdict, transcript.verdict) {
        (Verdict::Infra, _) => false,
        (_, Verdict::Infra) | (Verdict::Fair, Verdict::Fair) => true,
        // A transcript may stop short of an end that the stream shows.
        (Verdict::Fair, Verdict::Unknown) => transcript.suspects.iter().any(|suspect| suspect.id != CheckId::RUN_STALL),
        (Verdict::Unknown, Verdict::Fair) => only_hints_at_denials,
        (Verdict::Unknown, Verdict::Unknown) => false,
    };
    if transcript_knows_better {
        stream.verdict = transcript.verdict;
        stream.summary = transcript.summary;
        stream.causes = transcript.causes;
        stream.suspects = transcript.suspects;
    }
    stream.has_transcript = true;
    stream.files.append(&mut transcript.files);
    for past in transcript.recovered {
        if stream.recovered.iter().chain(&stream.causes).all(|known| known.id != past.id) {
            stream.recovered.push(past);
        }
    }
    let (ours, theirs) = (&mut stream.activity, transcript.activity);
    ours.seconds = ours.seconds.or(theirs.seconds);
    ours.model_calls = ours.model_calls.or(theirs.model_calls);
    if ours.tokens.is_none() {
        (ours.tokens, ours.is_counted_in_part) = (theirs.tokens, theirs.is_counted_in_part);
    }
    ours.is_over_budget |= theirs.is_over_budget;
    ours.started = ours.started.or(theirs.started);
    ours.cost = ours.cost.or(theirs.cost);
    ours.model_seconds = ours.model_seconds.or(theirs.model_seconds);
    if ours.models.is_empty() {
        ours.models = theirs.models;
    }
}
