//! Weighs what is left standing when the trace ends.

use super::{Run, Spoke, Stdout, log::Complaint};
use crate::diagnose::{
    Cause, Diagnosis, Format, Verdict,
    event::{Ending, Severity},
    sign::{Sign, remember, shown},
    signature::Source,
    work::Work,
};

/// What the way in which a run ended says about it.
enum Finale {
    Fair(&'static str),
    Fault(Sign),
    Unclear(String),
}

impl Run {
    /// For a trace in a known format.
    pub fn judge(self, format: Format, stderr: &str) -> Diagnosis {
        let is_over = !matches!(self.ending, None | Some(Ending::Interrupted));
        let mut signs: Vec<_> = self.tools.signs(is_over).chain(self.log.notices().iter().cloned()).collect();
        signs.extend(self.hidden_denial());
        // What the trace only hints at, standard error may spell out.
        for sign in signs.iter_mut().filter(|sign| !sign.sure) {
            if let Some(logged) = self.log.error().filter(|logged| logged.sign.id == sign.id) {
                *sign = Sign { sure: true, ..logged.sign };
            }
        }
        let mut finale = self.finale(format);
        // A model that is denied its tools may well repeat itself or fall silent. That is no second fault.
        if !signs.iter().any(|sign| sign.sure) && self.explained.is_none() && self.ending != Some(Ending::Failed) {
            let may_be_retries = format == Format::CodexRollout && self.ending == Some(Ending::Unrecorded);
            signs.extend(self.repetition.sign().map(|sign| sign.sure_if(!may_be_retries)));
        }
        let follows = |cause: &Sign| match &finale {
            Finale::Fault(Sign { id: "run.silent-turn" | "run.never-started", .. }) => cause.sure,
            Finale::Fault(Sign { id: "run.stall", .. }) => cause.sure && cause.id == "run.loop",
            _ => false,
        };
        if signs.iter().any(follows) {
            finale = Finale::Unclear(String::new());
        }
        if self.answered && self.activity.tokens.is_some_and(|tokens| tokens.total() == 0) && self.explained.is_none() {
            signs.push(Sign::new("run.zero-usage", self.usage_line, "the model answered, but every count is zero"));
        }
        signs.extend(self.doubts.iter().cloned());
        if self.hides_denials && matches!(finale, Finale::Fair(_)) && signs.is_empty() {
            signs.extend(self.log.sandbox());
        }
        self.conclude(format, signs, finale, stderr)
    }

    /// For a run with no trace in a known format.
    pub fn judge_log(self, stdout: Stdout, stderr: &str) -> Diagnosis {
        let no_output = stdout == Stdout::Empty;
        let error = self.log.error().map(|error| Sign { sure: error.is_fatal(stdout), ..error.sign });
        let last_words = self.log.last_words().map(|sign| sign.sure_if(no_output));
        let finale = match (error, last_words) {
            (Some(sign), _) if sign.sure => Finale::Fault(sign),
            (_, Some(sign)) | (Some(sign), None) => Finale::Fault(sign),
            (None, None) if no_output => {
                let empty = || Sign::new("run.never-started", 1, "the trace is empty").sure_if(false);
                Finale::Fault(self.log.reason_to_stop("run.never-started").unwrap_or_else(empty))
            }
            (None, None) if stdout == Stdout::Unread => {
                Finale::Unclear("The trace is in a format that is not read, and no known fault is named.".into())
            }
            (None, None) => Finale::Unclear("There is no trace, and the text names no known fault.".into()),
        };
        let notices =
            self.log.notices().iter().map(|notice| notice.clone().sure_if(stdout != Stdout::Unread)).collect();
        self.conclude(Format::Stderr, notices, finale, stderr)
    }

    fn finale(&self, format: Format) -> Finale {
        let ended_well = matches!(self.ending, Some(Ending::Completed | Ending::Concluded | Ending::Exhausted));
        let is_waiting = self.tools.last_open().is_some();
        let stands = |(severity, _): &&(Severity, Sign)| match severity {
            Severity::Fatal => true,
            Severity::Retry => !ended_well,
            Severity::Passing | Severity::Warning => !(is_waiting || ended_well && self.answered),
        };
        if let Some((_, sign)) = self.explained.as_ref().filter(stands) {
            return Finale::Fault(sign.clone());
        }
        if let Some((severity, error)) = self.error.as_ref().filter(stands) {
            return self.logged().unwrap_or_else(|| self.unexplained(*severity, error));
        }
        let unclear = |why: String| self.logged().unwrap_or(Finale::Unclear(why));
        match self.ending {
            None | Some(Ending::Interrupted) => self.stalled(),
            Some(Ending::Unrecorded) if is_waiting => self.stalled(),
            Some(Ending::Completed) => self.finished(),
            Some(Ending::Failed) => unclear("The turn failed, and this file does not say why.".into()),
            _ if !self.answered && (ended_well || format == Format::Kitsoki) => self.logged().unwrap_or_else(|| {
                let sign = Sign::new("run.never-started", self.line, "no event comes from a model");
                Finale::Fault(sign.sure_if(ended_well))
            }),
            Some(Ending::Exhausted) => Finale::Fair("The model used up the turns or the budget that it was given."),
            Some(Ending::Concluded) => Finale::Fair("The run reached its end, with no fault left standing."),
            Some(Ending::Unrecorded) => unclear(match &self.activity.stage {
                Some(stage) => format!("The trace stops in the state {}, with no call open.", shown(stage, 80)),
                None => "The trace stops without saying how the run ended.".into(),
            }),
        }
    }

    fn finished(&self) -> Finale {
        if self.spoke == Spoke::Words {
            return Finale::Fair("The model finished its turn, with no fault left standing.");
        }
        // A model that has done its work sometimes has nothing to add.
        let sign = Sign::new("run.silent-turn", self.last_line, "the turn ended with neither text nor a tool call");
        Finale::Fault(sign.sure_if(!self.tools.has_written()))
    }

    /// The trace breaks off. A stall leaves that, but so does a run that is still going or that a deadline ended.
    fn stalled(&self) -> Finale {
        if let Some(error) = self.log.error().filter(|error| error.sign.sure && !self.may_have_got_past(error)) {
            return Finale::Fault(error.sign);
        }
        let (line, evidence) = match self.tools.last_open() {
            Some(call) if call.work == Work::Worker && self.spoke == Spoke::Nothing => {
                (call.line, format!("the call of {} started, and nothing ever came from its model", call.tool))
            }
            Some(call) => (call.line, format!("the call of {} never ended: {}", call.tool, call.input)),
            None if self.answered => (self.last_line, "the trace ends while the model's next answer is due".into()),
            None => (self.last_line, "the trace ends before the model's first answer".into()),
        };
        Finale::Fault(Sign::new("run.stall", line, &evidence).sure_if(false))
    }

    /// The run ended on an error that no signature knows.
    fn unexplained(&self, severity: Severity, error: &Sign) -> Finale {
        let words = if error.evidence.is_empty() { "the agent gave up, and did not say why" } else { &error.evidence };
        if severity == Severity::Retry {
            Finale::Fault(Sign::new("provider.reachable", error.line, words))
        } else if self.answered {
            Finale::Unclear(format!("Line {} has an error of no known kind: {}", error.line, shown(words, 200)))
        } else {
            Finale::Fault(Sign::new("run.never-started", error.line, words))
        }
    }

    /// What standard error has to say about a run that is known to have gone wrong.
    fn logged(&self) -> Option<Finale> {
        let went_wrong = self.ending != Some(Ending::Unrecorded) || !self.answered;
        let error = self.log.error()?;
        let sure = (error.sign.sure || went_wrong) && !self.may_have_got_past(&error);
        Some(Finale::Fault(Sign { sure, ..error.sign }))
    }

    /// Standard error keeps no order with the trace, so the model may have answered after an error there.
    fn may_have_got_past(&self, error: &Complaint) -> bool {
        let is_retrying = matches!(self.error, Some((Severity::Retry, _)));
        self.answered && !is_retrying && error.sign.in_stderr && error.may_have_passed()
    }

    /// The model's report of a denied command that the format left out.
    fn hidden_denial(&self) -> Option<Sign> {
        let (line, reply) = self.last_reply.as_ref().filter(|_| !self.tools.may_quote_denial())?;
        let found = Source::Reply.find(reply)?;
        (found.signature.command.is_some() || !self.tools.has_written()).then(|| Sign::matched(found, *line))
    }

    fn conclude(mut self, format: Format, mut signs: Vec<Sign>, finale: Finale, stderr: &str) -> Diagnosis {
        let (verdict, summary) = match finale {
            Finale::Fair(why) => match format.blind_spot() {
                Some(unseen) => (Verdict::Fair, format!("{why} This format does not show {unseen}.")),
                None => (Verdict::Fair, why.to_owned()),
            },
            Finale::Unclear(why) => (Verdict::Unknown, why),
            Finale::Fault(sign) => {
                signs.push(sign);
                (Verdict::Unknown, String::new())
            }
        };
        signs.sort_by_key(|sign| (!sign.sure, sign.in_stderr, sign.line));
        let mut standing = Vec::new();
        signs.into_iter().for_each(|sign| remember(&mut standing, sign));
        self.recovered.retain(|past| standing.iter().all(|sign| sign.id != past.id));

        let cause = |sign: &Sign| Cause {
            id: sign.id.into(),
            file: sign.in_stderr.then(|| stderr.into()),
            line: sign.line,
            evidence: shown(&sign.evidence, 240),
        };
        let causes: Vec<_> = standing.iter().filter(|sign| sign.sure).map(cause).collect();
        let suspects: Vec<_> = standing.iter().filter(|sign| !sign.sure).map(cause).collect();
        let (verdict, summary) = match (causes.first(), suspects.first()) {
            (Some(cause), _) => (Verdict::Infra, format!("{}.", cause.title())),
            (None, Some(suspect)) if suspect.id == "run.stall" => {
                (Verdict::Unknown, "The trace breaks off: the run stalled, was ended, or is still going.".into())
            }
            (None, Some(suspect)) => {
                (Verdict::Unknown, format!("There is a sign of {}, but it fits a fair run too.", suspect.id))
            }
            (None, None) => (verdict, summary),
        };
        let mut activity = self.activity;
        activity.seconds = self.timeline.seconds();
        activity.session = activity.session.map(|session| shown(&session, 80));
        activity.stage = activity.stage.map(|stage| shown(&stage, 80));
        activity.timeline = self.timeline.moments();
        let recovered = self.recovered.iter().map(cause).collect();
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
        }
    }
}
