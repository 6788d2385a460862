//! The agent's own record of a session, which shows what its stream leaves out: denied commands, stop reasons and times.

use super::{
    diagnosis::{Diagnosis, Verdict},
    reading,
};
use crate::{agent::Launch, catalogue::CheckId};

/// Supplements a run whose format has a blind spot, if the transcript of its session is in its agent's home.
pub fn consult(run: &mut Diagnosis, launch: &Launch) {
    if run.verdict == Verdict::Infra || run.has_transcript || run.format.blind_spot.is_none() {
        return;
    }
    let (Some(transcripts), Some(session)) = (run.format.transcripts(), &run.activity.session) else { return };
    let home = launch.workspace.join((transcripts.home)(&launch.env, &launch.user.home));
    let Some(path) = transcripts.find(&home, session) else { return };
    let Some(transcript) = reading::file(&path, None).ok().and_then(|mut runs| runs.pop()) else { return };
    // The transcript of a session that was resumed holds other runs too.
    if transcript.format.is_transcript() && transcript.activity.turns <= run.activity.turns {
        supplement(run, transcript);
    }
}

/// Adds to the diagnosis of a run what its request log shows. Where there is no trace, the log is the better record.
pub fn add_requests(run: &mut Diagnosis, log: Diagnosis) {
    if run.is_from_stderr() && run.verdict != Verdict::Infra {
        *run = log;
        return;
    }
    let has_transcript = run.has_transcript;
    supplement(run, log);
    run.has_transcript = has_transcript;
}

/// Adds to the diagnosis of a stream what the transcript of the same session shows.
pub fn supplement(stream: &mut Diagnosis, mut transcript: Diagnosis) {
    for cause in transcript.causes.iter_mut().chain(&mut transcript.suspects) {
        cause.file.get_or_insert_with(|| transcript.path.clone());
    }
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
    let (ours, theirs) = (&mut stream.activity, transcript.activity);
    ours.seconds = ours.seconds.or(theirs.seconds);
    ours.model_calls = ours.model_calls.or(theirs.model_calls);
    ours.tokens = ours.tokens.or(theirs.tokens);
}
