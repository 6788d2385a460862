//! Weighs what is left standing when the trace ends.

use super::{
    ModelOutput, RunState,
    log::{LoggedError, UntracedOutput},
};
use crate::{
    catalogue::CheckId,
    diagnose::{
        diagnosis::{Cause, Diagnosis, STDERR, Verdict},
        signature::TextOrigin,
        symptom::{Symptom, remember, safe_line},
    },
    trace::{CallKind, FormatKind, Severity, TraceFormat, TurnEnd},
};

/// How many characters of a session's id are kept.
const MAX_SESSION: usize = 80;

const EXHAUSTED: &str = "The model used up the turns or the budget that it was given.";

/// What the way in which a run ended says about it.
enum Conclusion {
    Fair(&'static str),
    Fault(Symptom),
    Unclear(String),
}

impl RunState {
    /// Judges a trace in a known format.
    pub fn judge(mut self, format: &'static TraceFormat, stderr: &str) -> Diagnosis {
        // Until a turn is completed, an agent prints only each message's opening count, which many gateways leave at zero.
        let zero_is_final = self.completed_turn || !matches!(format.kind, FormatKind::Output(_));
        self.activity.tokens = self.usage.total().filter(|tokens| zero_is_final || tokens.total() > 0);
        if matches!(format.kind, FormatKind::Output(_)) && self.activity.tokens.is_some() {
            self.activity.is_counted_in_part |= !self.usage.is_complete();
            self.activity.is_running_total = self.usage.has_running_total() && self.activity.later_sessions.is_empty();
        }
        let is_over = !matches!(self.turn_end, None | Some(TurnEnd::Interrupted));
        let mut symptoms: Vec<_> = self.tools.symptoms(is_over).chain(self.log.notices.iter().cloned()).collect();
        symptoms.extend(self.hidden_denial());
        // What the trace only hints at, standard error may spell out.
        if let Some(LoggedError { symptom: logged, .. }) = self.log.error() {
            for hint in symptoms.iter_mut().filter(|symptom| !symptom.sure && symptom.id == logged.id) {
                *hint = Symptom { sure: true, ..logged.clone() };
            }
        }
        let mut conclusion = self.conclusion(format);
        // A model that is denied its tools may well repeat itself or fall silent. That is no second fault.
        if !symptoms.iter().any(|symptom| symptom.sure)
            && self.explained.is_none()
            && self.turn_end != Some(TurnEnd::Failed)
        {
            let hides_retries = matches!(format.kind, FormatKind::Transcript { hides_retries: true, .. });
            let may_be_retries = hides_retries && self.turn_end == Some(TurnEnd::Unrecorded);
            symptoms.extend(self.repetition.symptom().map(|symptom| symptom.sure_if(!may_be_retries)));
        }
        let follows = |cause: &Symptom| match &conclusion {
            Conclusion::Fault(Symptom { id: CheckId::RUN_SILENT_TURN | CheckId::RUN_NEVER_STARTED, .. }) => cause.sure,
            Conclusion::Fault(Symptom { id: CheckId::RUN_STALL, .. }) => cause.sure && cause.id == CheckId::RUN_LOOP,
            _ => false,
        };
        if symptoms.iter().any(follows) {
            conclusion = Conclusion::Unclear(String::new());
        }
        if self.answered && self.activity.tokens.is_some_and(|tokens| tokens.total() == 0) && self.explained.is_none() {
            let evidence = "the model answered, but every count is zero";
            symptoms.push(Symptom::new(CheckId::RUN_ZERO_USAGE, self.usage_line, evidence));
        }
        symptoms.append(&mut self.suspects);
        if self.hides_denials && matches!(conclusion, Conclusion::Fair(_)) && symptoms.is_empty() {
            symptoms.extend(self.log.sandbox.take());
        }
        self.conclude(format, symptoms, conclusion, stderr)
    }

    /// Another session may be a second try, or other work. So what stood at the end of the one before stays a suspect.
    pub fn enter_session(&mut self, id: &str, format: &'static TraceFormat) {
        if id.is_empty() || self.current_session.as_deref() == Some(id) {
            return;
        }
        let is_first = self.current_session.replace(id.into()).is_none();
        let had_begun = self.answered || self.turn_end.is_some() || self.error.is_some();
        if is_first || !had_begun {
            return;
        }
        self.activity.later_sessions.insert(safe_line(id, MAX_SESSION));
        let mut standing: Vec<_> = self.tools.symptoms(true).chain(self.repetition.symptom()).collect();
        match self.conclusion(format) {
            Conclusion::Fair(_) => {}
            Conclusion::Fault(symptom) => standing.push(symptom),
            Conclusion::Unclear(_) => self.unsettled = Some("An earlier session in this file did not end well."),
        }
        for symptom in standing {
            let evidence = format!("in an earlier session: {}", symptom.evidence);
            remember(&mut self.suspects, Symptom { evidence, sure: false, ..symptom });
        }
    }

    /// Judges a run with no trace in a known format.
    pub fn judge_log(self, stdout: UntracedOutput, stderr: &str) -> Diagnosis {
        let no_output = stdout == UntracedOutput::Empty;
        let error = self.log.error().map(|error| Symptom { sure: error.is_fatal(stdout), ..error.symptom });
        let final_line = self.log.final_line().map(|symptom| symptom.sure_if(no_output));
        let conclusion = match (error, final_line) {
            _ if self.is_over_budget => Conclusion::Unclear("The run used up its budget, and has no trace.".into()),
            (Some(symptom), _) if symptom.sure => Conclusion::Fault(symptom),
            (_, Some(symptom)) | (Some(symptom), None) => Conclusion::Fault(symptom),
            (None, None) if no_output => {
                let empty = || Symptom::new(CheckId::RUN_NEVER_STARTED, 1, "the trace is empty").sure_if(false);
                Conclusion::Fault(self.log.reason_to_stop(CheckId::RUN_NEVER_STARTED).unwrap_or_else(empty))
            }
            (None, None) if stdout == UntracedOutput::Unread => {
                Conclusion::Unclear("The trace is in a format that is not read, and no known fault is named.".into())
            }
            (None, None) => Conclusion::Unclear("There is no trace, and the text names no known fault.".into()),
        };
        let notices =
            self.log.notices.iter().map(|notice| notice.clone().sure_if(stdout != UntracedOutput::Unread)).collect();
        self.conclude(&STDERR, notices, conclusion, stderr)
    }

    fn conclusion(&self, format: &'static TraceFormat) -> Conclusion {
        // The samples of one log share a budget, and so may the tasks of a sweep.
        let may_have_spent = self.activity.is_counted_in_part || self.activity.tokens.is_some_and(|it| it.total() > 0);
        let may_hide_answers = may_have_spent && self.activity.sample.is_none();
        if self.is_over_budget && !self.answered && !may_hide_answers {
            return Conclusion::Unclear("The budget was used up before the model's first answer.".into());
        }
        if self.is_over_budget {
            return Conclusion::Fair(EXHAUSTED);
        }
        let ended_well = matches!(self.turn_end, Some(TurnEnd::Completed | TurnEnd::Concluded | TurnEnd::Exhausted));
        let is_pipeline = matches!(format.kind, FormatKind::Pipeline { .. });
        let is_waiting = self.tools.last_open().is_some();
        let stands = |(severity, _): &&(Severity, Symptom)| match severity {
            Severity::Fatal => true,
            Severity::Retry => !ended_well,
            Severity::NonFatal | Severity::Warning => !(is_waiting || ended_well && self.answered),
        };
        if let Some((_, symptom)) = self.explained.as_ref().filter(stands) {
            return Conclusion::Fault(symptom.clone());
        }
        if let Some((severity, error)) = self.error.as_ref().filter(stands) {
            return self.logged().unwrap_or_else(|| self.unexplained(*severity, error));
        }
        if let Some(why) = self.unsettled {
            return Conclusion::Unclear(why.into());
        }
        let unclear = |why: String| self.logged().unwrap_or(Conclusion::Unclear(why));
        match self.turn_end {
            None | Some(TurnEnd::Interrupted) => self.stalled(),
            Some(TurnEnd::Unrecorded) if is_waiting => self.stalled(),
            Some(TurnEnd::Completed) => self.finished(),
            Some(TurnEnd::Failed) => unclear("The turn failed, and this file does not say why.".into()),
            _ if !self.answered && (ended_well || is_pipeline) => self.logged().unwrap_or_else(|| {
                let symptom = Symptom::new(CheckId::RUN_NEVER_STARTED, self.line, "no event comes from a model");
                Conclusion::Fault(symptom.sure_if(ended_well))
            }),
            Some(TurnEnd::Exhausted) => Conclusion::Fair(EXHAUSTED),
            Some(TurnEnd::Concluded) => Conclusion::Fair("The run reached its end, with no fault left standing."),
            Some(TurnEnd::Unrecorded) => unclear(match &self.activity.stage {
                Some(stage) => format!("The trace stops in the state {}, with no call open.", safe_line(stage, 80)),
                None => "The trace stops without saying how the run ended.".into(),
            }),
        }
    }

    fn finished(&self) -> Conclusion {
        if self.output == ModelOutput::TextOrCall {
            return Conclusion::Fair("The model finished its turn, with no fault left standing.");
        }
        // A model that has done its work sometimes has nothing to add.
        let symptom =
            Symptom::new(CheckId::RUN_SILENT_TURN, self.last_line, "the turn ended with neither text nor a tool call");
        Conclusion::Fault(symptom.sure_if(!self.tools.has_written))
    }

    /// The trace breaks off. A stall leaves that, but so does a run that is still going or that a deadline ended.
    fn stalled(&self) -> Conclusion {
        if let Some(error) = self.log.error().filter(|error| error.symptom.sure && !self.may_have_got_past(error)) {
            return Conclusion::Fault(error.symptom);
        }
        let (line, evidence) = match self.tools.last_open() {
            Some(call) if call.kind == CallKind::Worker && self.output == ModelOutput::Nothing => {
                (call.line, format!("the call of {} started, and nothing ever came from its model", call.tool))
            }
            Some(call) => (call.line, format!("the call of {} never ended: {}", call.tool, call.input)),
            None if self.answered => (self.last_line, "the trace ends while the model's next answer is due".into()),
            None => (self.last_line, "the trace ends before the model's first answer".into()),
        };
        Conclusion::Fault(Symptom::new(CheckId::RUN_STALL, line, &evidence).sure_if(false))
    }

    /// The run ended on an error that no signature knows.
    fn unexplained(&self, severity: Severity, error: &Symptom) -> Conclusion {
        let words = if error.evidence.is_empty() { "the agent gave up, and did not say why" } else { &error.evidence };
        if severity == Severity::Retry {
            Conclusion::Fault(Symptom::new(CheckId::PROVIDER_REACHABLE, error.line, words))
        } else if self.answered {
            Conclusion::Unclear(format!("Line {} has an error of no known kind: {}", error.line, safe_line(words, 200)))
        } else {
            Conclusion::Fault(Symptom::new(CheckId::RUN_NEVER_STARTED, error.line, words))
        }
    }

    /// Returns what standard error has to say about a run that is known to have gone wrong.
    fn logged(&self) -> Option<Conclusion> {
        let went_wrong = self.turn_end != Some(TurnEnd::Unrecorded) || !self.answered;
        let error = self.log.error()?;
        let sure = (error.symptom.sure || went_wrong) && !self.may_have_got_past(&error);
        Some(Conclusion::Fault(Symptom { sure, ..error.symptom }))
    }

    /// Standard error keeps no order with the trace, so the model may have answered after an error there.
    fn may_have_got_past(&self, error: &LoggedError) -> bool {
        let is_retrying = matches!(self.error, Some((Severity::Retry, _)));
        self.answered && !is_retrying && error.symptom.in_stderr && error.may_have_passed()
    }

    /// Returns the model's report of a denied command that the format left out.
    fn hidden_denial(&self) -> Option<Symptom> {
        if self.tools.may_quote_denial {
            return None;
        }
        let (line, reply) = self.last_reply.as_ref()?;
        let found = TextOrigin::Reply.find(reply)?;
        (found.signature.command.is_some() || !self.tools.has_written).then(|| Symptom::matched(found, *line))
    }

    fn conclude(
        mut self,
        format: &'static TraceFormat,
        mut symptoms: Vec<Symptom>,
        conclusion: Conclusion,
        stderr: &str,
    ) -> Diagnosis {
        let (verdict, summary) = match conclusion {
            Conclusion::Fair(why) => match format.blind_spot {
                Some(unseen) => (Verdict::Fair, format!("{why} This format does not show {unseen}.")),
                None => (Verdict::Fair, why.to_owned()),
            },
            Conclusion::Unclear(why) => (Verdict::Unknown, why),
            Conclusion::Fault(symptom) => {
                symptoms.push(symptom);
                (Verdict::Unknown, String::new())
            }
        };
        symptoms.sort_by_key(|symptom| (!symptom.sure, symptom.in_stderr, symptom.line));
        let mut standing = Vec::new();
        for symptom in symptoms {
            remember(&mut standing, symptom);
        }
        self.tools.recovered.retain(|past| standing.iter().all(|symptom| symptom.id != past.id));

        let cause = |symptom: &Symptom| Cause {
            id: symptom.id,
            file: symptom.in_stderr.then(|| stderr.into()),
            line: symptom.line,
            evidence: safe_line(&symptom.evidence, 240),
        };
        let causes: Vec<_> = standing.iter().filter(|symptom| symptom.sure).map(cause).collect();
        let suspects: Vec<_> = standing.iter().filter(|symptom| !symptom.sure).map(cause).collect();
        let (verdict, summary) = match (causes.first(), suspects.first()) {
            (Some(cause), _) => (Verdict::Infra, format!("{}.", cause.title())),
            (None, Some(suspect)) if suspect.id == CheckId::RUN_STALL => {
                (Verdict::Unknown, "The trace breaks off: the run stalled, was ended, or is still going.".into())
            }
            (None, Some(suspect)) => {
                (Verdict::Unknown, format!("There is a sign of {}, but it fits a fair run too.", suspect.id))
            }
            (None, None) => (verdict, summary),
        };
        let mut activity = self.activity;
        activity.is_over_budget |= self.is_over_budget;
        activity.started = self.timeline.began();
        activity.seconds = self.timeline.seconds();
        activity.session = activity.session.map(|session| safe_line(&session, MAX_SESSION));
        activity.stage = activity.stage.map(|stage| safe_line(&stage, 80));
        activity.timeline = self.timeline.entries();
        let recovered = self.tools.recovered.iter().map(cause).collect();
        Diagnosis {
            path: String::new(),
            format,
            verdict,
            summary,
            causes,
            suspects,
            recovered,
            activity,
            has_transcript: false,
            files: Vec::new(),
        }
    }
}
