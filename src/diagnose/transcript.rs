//! The agent's own record of a session, which shows what its stream leaves out: denied commands, stop reasons and times.

use std::path::{Path, PathBuf};

use glob::Pattern;

use super::{Diagnosis, Format, Survey, Verdict};
use crate::host::{Env, watch};

impl Survey {
    /// Completes each run whose stream hides faults with the transcript in its agent's home, if that is there.
    pub fn consult_transcripts(&mut self, env: &Env, home: &Path) {
        for run in self.runs.iter_mut().filter(|run| run.verdict != Verdict::Infra && !run.has_transcript) {
            let Some(Ok(transcript)) = find(run, env, home).map(|path| super::file(&path, None)) else { continue };
            // The transcript of a session that was resumed holds other runs too.
            if transcript.format.is_transcript() && transcript.activity.turns <= run.activity.turns {
                supplement(run, transcript);
            }
        }
    }
}

fn find(run: &Diagnosis, env: &Env, home: &Path) -> Option<PathBuf> {
    let (variable, usual, place) = match run.format {
        Format::CodexExec => ("CODEX_HOME", ".codex", "sessions/*/*/*/rollout-*-"),
        Format::ClaudeJson => ("CLAUDE_CONFIG_DIR", ".claude", "projects/*/"),
        _ => return None,
    };
    let session = run.activity.session.as_deref()?;
    if !session.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-') {
        return None;
    }
    let folder = env.non_empty(variable).map_or_else(|| home.join(usual), PathBuf::from);
    let pattern = format!("{}/{place}{session}.jsonl", Pattern::escape(folder.to_str()?));
    watch::on("a listing", &folder, || glob::glob(&pattern).ok()?.flatten().find(|path| path.is_file()))
}

/// Adds to the diagnosis of a stream what the transcript of the same session shows.
pub fn supplement(stream: &mut Diagnosis, mut transcript: Diagnosis) {
    for sign in transcript.causes.iter_mut().chain(&mut transcript.suspects) {
        sign.file.get_or_insert_with(|| transcript.path.clone());
    }
    let only_hints_at_denials =
        !stream.suspects.is_empty() && stream.suspects.iter().all(|suspect| suspect.id == "agent.sandbox");
    let transcript_knows_better = match (stream.verdict, transcript.verdict) {
        (Verdict::Infra, _) => false,
        (_, Verdict::Infra) | (Verdict::Fair, Verdict::Fair) => true,
        // A transcript may stop short of an end that the stream shows.
        (Verdict::Fair, Verdict::Unknown) => transcript.suspects.iter().any(|suspect| suspect.id != "run.stall"),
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
