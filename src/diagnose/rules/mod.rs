//! The rules, written once for every format. A fault counts only if the run never got past it.

mod call;
mod command;
mod failure;
mod log;
mod noise;
mod repetition;
mod self_inflicted;
mod tools;
mod verdict;

pub use self::log::UntracedOutput;
use self::{log::TextLog, repetition::Repetition, tools::ToolTracker};
use super::{
    diagnosis::RunActivity,
    signature::TextOrigin,
    symptom::{MAX_EVIDENCE, Symptom, clip, remember, safe_line},
    timeline::Timeline,
};
use crate::{
    catalogue::CheckId,
    meter::BUDGET_SPENT,
    trace::{CallKind, Escaped, Event, EventSink, Severity, Tokens, TurnEnd},
    usage::Ledger,
};

/// How many models of one run are told apart.
const MAX_MODELS: usize = 32;

/// All that is remembered of a run. Its size does not depend on the run's length, but for a log's requests.
#[derive(Default)]
pub struct RunState {
    line: u64,
    activity: RunActivity,
    timeline: Timeline,
    tools: ToolTracker,
    repetition: Repetition,
    log: TextLog,
    /// The session of the latest record, if several may have been appended to one file.
    current_session: Option<String>,
    /// The last line that held a step of the run.
    last_line: u64,
    /// Whether the model has produced anything at all.
    answered: bool,
    /// Whether the latest prompt is among the `turns` of `activity`.
    is_turn_counted: bool,
    /// What it has produced since its turn last came.
    output: ModelOutput,
    /// Its last reply, if that may tell of a denial that the format hides.
    last_reply: Option<(u64, String)>,
    hides_denials: bool,
    /// The agent's latest error since the model last produced anything, and the latest that has a known cause.
    error: Option<(Severity, Symptom)>,
    explained: Option<(Severity, Symptom)>,
    usage: Ledger,
    usage_line: u64,
    /// Whether any turn was completed.
    completed_turn: bool,
    turn_end: Option<TurnEnd>,
    /// Whether the meter has refused a request over `--budget`, which an agent takes for a provider's error.
    is_over_budget: bool,
    /// Why the trace cannot show the run to be fair, if its reader says.
    unsettled: Option<&'static str>,
    suspects: Vec<Symptom>,
}

#[derive(Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ModelOutput {
    #[default]
    Nothing,
    Reasoning,
    TextOrCall,
}

impl EventSink for RunState {
    fn emit(&mut self, event: Event) {
        let line = self.line;
        let is_step = matches!(
            event,
            Event::Prompt(_)
                | Event::Reply(_)
                | Event::Answer { .. }
                | Event::Progress
                | Event::Command { .. }
                | Event::Call { .. }
                | Event::Result { .. }
                | Event::Returned { .. }
                | Event::Denied { .. }
                | Event::Truncated(_)
                | Event::Server { .. }
                | Event::Error(..)
                | Event::Stage(_)
                | Event::End(_)
        );
        if is_step {
            self.last_line = line;
        }
        match event {
            Event::Time(Some(time)) => self.timeline.tick(time),
            Event::Session(id) if self.activity.session.is_none() && !id.is_empty() => {
                self.activity.session = Some(clip(id).into())
            }
            Event::ModelCall => *self.activity.model_calls.get_or_insert(0) += 1,
            Event::Usage(usage) => {
                self.usage.add(usage);
                self.usage_line = line;
            }
            Event::Model { name, tokens } => self.model(name, tokens),
            Event::Cost(dollars) if dollars.is_finite() && dollars >= 0.0 => {
                *self.activity.cost.get_or_insert(0.0) += dollars
            }
            Event::ModelTime(time) => *self.activity.model_seconds.get_or_insert(0.0) += time.as_secs_f64(),
            Event::OverBudget => self.activity.is_over_budget = true,
            Event::Uncounted => self.activity.is_counted_in_part = true,
            Event::Task(id) if !id.is_empty() => self.activity.task = Some(clip(id).into()),
            Event::Request(request) => self.activity.requests.push(request),
            Event::UnmarkedResult(text) => {
                if let Some(found) = TextOrigin::Relayed.find(text) {
                    remember(&mut self.suspects, Symptom::matched(found, line).sure_if(false));
                }
            }
            Event::Suspect { id, evidence } => {
                let line = self.tools.last_open().map_or(line, |call| call.line);
                remember(&mut self.suspects, Symptom::new(id, line, evidence).sure_if(false));
            }
            Event::Fault { id, evidence } => {
                self.is_over_budget |= evidence.contains(BUDGET_SPENT);
                self.explained = Some((Severity::Fatal, Symptom::new(id, line, evidence)));
            }
            Event::Doubt { id, evidence } => {
                self.explained.get_or_insert((Severity::Fatal, Symptom::new(id, line, evidence).sure_if(false)));
            }
            Event::MissingTool(error) => self.missing_at(line, error, false),
            Event::MayHideDenials => self.hides_denials = true,
            Event::Prompt(words) => {
                self.start_turn();
                self.is_turn_counted = false;
                // The turn before was cut short, and never summed up.
                self.activity.is_counted_in_part |=
                    self.current_session.as_ref().is_some_and(|session| self.usage.has_open_turn(session));
                self.repetition.prompt(words);
                self.timeline.add(line, &[if words.is_empty() { "start" } else { "prompt" }, words]);
            }
            Event::Reply(words) => self.reply(words.trim()),
            Event::Answer { model, is_call, ends_faults } => {
                self.answered = true;
                self.activity.tool_calls += u64::from(is_call);
                self.timeline.add(line, &[if is_call { "call by" } else { "reply by" }, model]);
                if ends_faults {
                    self.produced(ModelOutput::TextOrCall);
                }
            }
            Event::Progress => self.produced(ModelOutput::Reasoning),
            Event::Command { id, tool, line: input } => self.call(id, tool, command::classify(input), input),
            Event::Call { id, tool, kind, input } => self.call(id, tool, kind, input),
            Event::Result { id, failed, output } => self.result(id, Some(failed), output),
            Event::Returned { id, output } => self.result(id, None, output),
            Event::Denied { id, tool } => self.tools.denied(id, tool, line),
            Event::Truncated(how) => {
                let symptom = Symptom::new(CheckId::MODEL_OUTPUT_CAP, line, how);
                self.timeline.add(line, &["cut off:", how]);
                if !self.tools.truncated(&symptom) {
                    self.explained = Some((Severity::Fatal, symptom));
                }
            }
            Event::Server { name, state, detail } => self.tools.server(name, state, detail, line),
            Event::Error(severity, words) => self.error(severity, words),
            Event::Stage(name) => {
                self.activity.stage = Some(clip(name).into());
                self.timeline.add(line, &["entered", name]);
            }
            Event::End(turn_end) => self.end(turn_end),
            Event::Unsettled(why) => self.unsettled = Some(why),
            Event::RunOver { sample } => self.activity.sample = sample.map(|name| safe_line(name, 200)),
            Event::Time(None)
            | Event::At(_)
            | Event::Session(_)
            | Event::Cost(_)
            | Event::Task(_)
            | Event::TaskTotal(_)
            | Event::RateLimited(_) => {}
        }
    }

    fn open_call(&self, id: &str) -> Option<CallKind> {
        self.tools.open_call(id)
    }

    fn turn_end(&self) -> Option<TurnEnd> {
        self.turn_end
    }

    fn model_spoke(&self) -> bool {
        self.output != ModelOutput::Nothing
    }
}

impl RunState {
    pub fn at_line(&mut self, line: u64) {
        self.line = line;
        if self.last_line == 0 {
            self.last_line = line;
        }
    }

    pub fn torn_record(&mut self) {
        self.activity.damaged_lines += 1;
    }

    /// Reads a line of plain text, on standard error or astray in the trace.
    pub fn log(&mut self, line: u64, text: &str, in_stderr: bool) {
        self.is_over_budget |= text.contains(BUDGET_SPENT);
        self.log.read(line, text, in_stderr);
        self.missing_at(line, text, in_stderr);
    }

    /// Some agents record no call of a tool that they do not have, and only complain of it in words.
    fn missing_at(&mut self, line: u64, text: &str, in_stderr: bool) {
        if let Some((_, tool)) = text.split_once("mcp__")
            && let Some(found) = TextOrigin::Missing.find(text)
        {
            let server = tool.split("__").next().unwrap_or(tool);
            self.tools.missing(server, Symptom { in_stderr, ..Symptom::matched(found, line) });
        }
    }

    fn model(&mut self, name: &str, tokens: Tokens) {
        let (models, name) = (&mut self.activity.models, clip(name));
        if let Some(known) = models.get_mut(name) {
            *known = *known + tokens;
        } else if !name.is_empty() && models.len() < MAX_MODELS {
            models.insert(name.into(), tokens);
        }
    }

    fn start_turn(&mut self) {
        self.output = ModelOutput::Nothing;
        self.turn_end = None;
    }

    fn count_turn(&mut self) {
        self.activity.turns += u64::from(!std::mem::replace(&mut self.is_turn_counted, true));
    }

    /// Notes output from the model. The provider works, so whatever went wrong with it before is over.
    fn produced(&mut self, what: ModelOutput) {
        self.answered = true;
        self.turn_end = None;
        self.error = None;
        self.count_turn();
        self.log.forget_errors();
        self.output = self.output.max(what);
        if let Some((_, symptom)) = self.explained.take() {
            remember(&mut self.tools.recovered, symptom);
        }
    }

    fn reply(&mut self, text: &str) {
        if text.is_empty() {
            return;
        }
        self.produced(ModelOutput::TextOrCall);
        self.tools.replied();
        self.repetition.reply(text, self.line);
        self.timeline.add(self.line, &["reply", text]);
        if self.hides_denials {
            self.last_reply = Some((self.line, text.into()));
        }
    }

    fn call(&mut self, id: &str, tool: &str, kind: CallKind, input: &str) {
        match kind {
            CallKind::Step => {}
            CallKind::Worker => self.start_turn(),
            _ => {
                self.produced(ModelOutput::TextOrCall);
                self.activity.tool_calls += 1;
            }
        }
        if kind != CallKind::Step {
            self.timeline.add(self.line, &["call", tool, input]);
        }
        self.tools.call(id, tool, kind, input, self.line);
    }

    /// `failed` is `None` where a command's status is not recorded.
    fn result(&mut self, id: &str, failed: Option<bool>, output: Escaped) {
        let Some(call) = self.tools.close(id) else { return };
        let has_status = failed.is_some();
        let failed = failed == Some(true);
        // What a command that only reads goes on to print is no evidence.
        let reads_both_ends = call.kind != CallKind::Read || call.input.contains("git ");
        let text = failed.then(|| if reads_both_ends { output.ends() } else { output.head(MAX_EVIDENCE) });
        match (&text, call.kind) {
            (None, CallKind::Step) | (Some(_), CallKind::Worker) => {}
            (Some(_), CallKind::Step) if call.tool.is_empty() => {}
            (Some(text), _) => self.timeline.add(self.line, &[&call.tool, "failed:", text]),
            (None, _) => self.timeline.add(self.line, &[&call.tool, "done"]),
        }
        if !matches!(call.kind, CallKind::Step | CallKind::Worker) {
            self.output = ModelOutput::Nothing;
            self.repetition.call(&call, failed, output.0, self.line);
        }
        self.tools.self_inflicted.read(output.0);
        if self.hides_denials {
            self.tools.shown_to_model(output.0);
        }
        match text {
            Some(text) => self.tools.failed(call, &text, self.line),
            None if has_status => self.tools.succeeded(call, output, self.line),
            None => self.tools.returned(call, output, self.line),
        }
    }

    fn error(&mut self, severity: Severity, words: &str) {
        self.is_over_budget |= words.contains(BUDGET_SPENT);
        self.log.notice(self.line, words, false);
        // After a signal, an agent may report an error of its own that says nothing more.
        if severity == Severity::Warning || self.turn_end == Some(TurnEnd::Interrupted) {
            return;
        }
        if severity == Severity::Fatal {
            self.count_turn();
        }
        if severity != Severity::NonFatal {
            self.timeline.add(self.line, &["error:", words]);
            self.repetition.interrupt();
        }
        let line = self.line;
        let note = |latest: &mut Option<(Severity, Symptom)>, symptom| {
            if severity != Severity::NonFatal || latest.as_ref().is_none_or(|(old, _)| *old == severity) {
                *latest = Some((severity, symptom));
            }
        };
        note(&mut self.error, Symptom::new(CheckId::default(), line, words));
        if let Some(symptom) = TextOrigin::Error.find(words).map(|found| Symptom::matched(found, line)) {
            // Words that come after a call that was cut off do not make up for it.
            if symptom.id == CheckId::MODEL_OUTPUT_CAP && severity == Severity::Fatal {
                self.tools.truncated(&symptom);
            }
            note(&mut self.explained, symptom);
        }
    }

    fn end(&mut self, turn_end: TurnEnd) {
        if (self.turn_end, turn_end) == (Some(TurnEnd::Interrupted), TurnEnd::Failed) {
            return;
        }
        let name = match turn_end {
            TurnEnd::Completed | TurnEnd::Concluded => "finished",
            TurnEnd::Exhausted => "reached its limit",
            TurnEnd::Failed => "gave up",
            TurnEnd::Interrupted => "interrupted",
            TurnEnd::Unrecorded => "",
        };
        if !name.is_empty() && self.turn_end != Some(turn_end) {
            self.timeline.add(self.line, &[name]);
        }
        if matches!(turn_end, TurnEnd::Completed | TurnEnd::Failed) {
            self.count_turn();
        }
        if turn_end == TurnEnd::Completed {
            self.completed_turn = true;
            self.tools.abandon();
        }
        self.turn_end = Some(turn_end);
    }
}
