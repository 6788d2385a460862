//! The rules, written once for every format. A fault counts only if the run never got past it.

mod log;
mod repetition;
mod setback;
mod staging;
mod tools;
mod verdict;

pub use self::log::Stdout;
use self::{log::Log, repetition::Repetition, tools::Tools};
use super::{
    Activity,
    event::{Call, Ending, Event, Severity},
    json::{Escaped, Json},
    sign::{CLIP, Sign, clip, remember},
    signature::Source,
    timeline::Timeline,
    work::Work,
};

/// All that is remembered of a run. Its size does not depend on the trace's.
#[derive(Default)]
pub struct Run {
    line: u64,
    activity: Activity,
    timeline: Timeline,
    tools: Tools,
    repetition: Repetition,
    log: Log,
    /// The last line that held an event.
    last_line: u64,
    /// Whether the model has produced anything at all.
    answered: bool,
    /// Whether it has since the latest prompt.
    answered_prompt: bool,
    /// What it has produced since its turn last came.
    spoke: Spoke,
    /// Its last reply, if that may tell of a denial that the format hides.
    last_reply: Option<(u64, String)>,
    hides_denials: bool,
    /// The agent's latest error since the model last produced anything, and the latest that has a known cause.
    error: Option<(Severity, Sign)>,
    explained: Option<(Severity, Sign)>,
    usage_line: u64,
    ending: Option<Ending>,
    doubts: Vec<Sign>,
    recovered: Vec<Sign>,
}

#[derive(Default, Clone, Copy, PartialEq, PartialOrd)]
enum Spoke {
    #[default]
    Nothing,
    Reasoning,
    Words,
}

impl Run {
    pub fn at_line(&mut self, line: u64) {
        self.line = line;
        if self.last_line == 0 {
            self.last_line = line;
        }
    }

    pub fn clock(&mut self, time: Json) {
        if let Some(Ok(time)) = time.is_some().then(|| time.word().parse()) {
            self.timeline.tick(time);
        }
    }

    pub fn session(&mut self, id: &str) {
        if self.activity.session.is_none() && !id.is_empty() {
            self.activity.session = Some(clip(id).into());
        }
    }

    pub fn model_call(&mut self) {
        *self.activity.model_calls.get_or_insert(0) += 1;
    }

    pub fn may_hide_denials(&mut self) {
        self.hides_denials = true;
    }

    /// What a call sets out to do, if it is still open.
    pub fn open_work(&self, call: &str) -> Option<Work> {
        self.tools.open_work(call)
    }

    pub fn ending(&self) -> Option<Ending> {
        self.ending
    }

    pub fn line(&self) -> u64 {
        self.line
    }

    /// Whether the model has produced anything since its turn last came.
    pub fn model_spoke(&self) -> bool {
        self.spoke != Spoke::Nothing
    }

    /// A lost turn whose cause shows in fields that only one format has.
    pub fn structural(&mut self, id: &'static str, evidence: &str) {
        self.explained = Some((Severity::Fatal, Sign::new(id, self.line, evidence)));
    }

    /// Something that only one format can show, and that fits a fair run too.
    pub fn doubt(&mut self, id: &'static str, line: u64, evidence: &str) {
        remember(&mut self.doubts, Sign::new(id, line, evidence).sure_if(false));
    }

    /// A tool's result that the format marks neither as a success nor as an error.
    pub fn unmarked_result(&mut self, text: &str) {
        if let Some(found) = Source::Relayed.find(text) {
            self.doubt(found.signature.id, self.line, found.line);
        }
    }

    pub fn torn_record(&mut self) {
        self.activity.damaged_lines += 1;
    }

    /// A line of plain text, on standard error or astray in the trace.
    pub fn log(&mut self, line: u64, text: &str, in_stderr: bool) {
        self.log.read(line, text, in_stderr);
        self.missing_at(line, text, in_stderr);
    }

    /// codex records no call of a tool that it does not have. It only complains, in its log or in a script's error.
    pub fn missing_tool(&mut self, complaint: &str) {
        self.missing_at(self.line, complaint, false);
    }

    fn missing_at(&mut self, line: u64, text: &str, in_stderr: bool) {
        if let Some((_, tool)) = text.split_once("mcp__")
            && let Some(found) = Source::Missing.find(text)
        {
            self.tools
                .missing(tool.split("__").next().unwrap_or(tool), Sign { in_stderr, ..Sign::matched(found, line) });
        }
    }

    pub fn see(&mut self, event: Event) {
        let line = self.line;
        if !matches!(event, Event::Usage(_)) {
            self.last_line = line;
        }
        match event {
            Event::Prompt(words) => {
                (self.spoke, self.ending) = (Spoke::Nothing, None);
                self.answered_prompt = false;
                self.repetition.prompt(words);
                self.timeline.add(line, &[if words.is_empty() { "start" } else { "prompt" }, words]);
            }
            Event::Reply(words) => self.reply(words),
            Event::Progress => self.produced(Spoke::Reasoning),
            Event::Call(call) => self.call(&call),
            Event::Result { id, failed, output } => self.result(id, failed, output),
            Event::Denied { id, tool } => self.tools.denied(id, tool, line),
            Event::Cut(how) => {
                let sign = Sign::new("model.output-cap", line, how);
                self.timeline.add(line, &["cut off:", how]);
                if !self.tools.cut(&sign) {
                    self.explained = Some((Severity::Fatal, sign));
                }
            }
            Event::Usage(tokens) => {
                *self.activity.tokens.get_or_insert_default() += tokens;
                self.usage_line = line;
            }
            Event::Server { name, state, detail } => self.tools.server(name, state, detail, line, &mut self.recovered),
            Event::Error(severity, words) => self.error(severity, words),
            Event::Stage(name) => {
                clip(name).clone_into(self.activity.stage.get_or_insert_default());
                self.timeline.add(line, &["entered", name]);
            }
            Event::End(ending) => self.end(ending),
        }
    }

    /// The provider works, so whatever went wrong with it before is over.
    fn produced(&mut self, what: Spoke) {
        (self.answered, self.ending, self.error) = (true, None, None);
        if !std::mem::replace(&mut self.answered_prompt, true) {
            self.activity.turns += 1;
        }
        self.log.forget_errors();
        if what > self.spoke {
            self.spoke = what;
        }
        if let Some((_, sign)) = self.explained.take() {
            remember(&mut self.recovered, sign);
        }
    }

    fn reply(&mut self, words: Json) {
        let text = words.text();
        let text = text.trim();
        if text.is_empty() {
            return;
        }
        self.produced(Spoke::Words);
        self.tools.replied();
        self.repetition.reply(text, self.line);
        self.timeline.add(self.line, &["reply", text]);
        if self.hides_denials {
            self.last_reply = Some((self.line, text.into()));
        }
    }

    fn call(&mut self, call: &Call) {
        match call.work {
            Work::Step => {}
            Work::Worker => (self.spoke, self.ending) = (Spoke::Nothing, None),
            _ => {
                self.produced(Spoke::Words);
                self.activity.tool_calls += 1;
            }
        }
        if call.work != Work::Step {
            self.timeline.add(self.line, &["call", call.tool, call.input]);
        }
        self.tools.call(call, self.line);
    }

    fn result(&mut self, id: &str, failed: bool, output: Escaped) {
        let Some(call) = self.tools.close(id) else { return };
        // What a command that only reads goes on to print is no evidence.
        let reads_both_ends = call.work != Work::Look || call.input.contains("git ");
        let text = failed.then(|| if reads_both_ends { output.ends() } else { output.head(CLIP) });
        match (&text, call.work) {
            (None, Work::Step) | (Some(_), Work::Worker) => {}
            (Some(_), Work::Step) if call.tool.is_empty() => {}
            (Some(text), _) => self.timeline.add(self.line, &[&call.tool, "failed:", text]),
            (None, _) => self.timeline.add(self.line, &[&call.tool, "done"]),
        }
        if !matches!(call.work, Work::Step | Work::Worker) {
            self.spoke = Spoke::Nothing;
            self.repetition.call(&call, failed, output.0, self.line);
        }
        self.tools.staging.read(output.0);
        if self.hides_denials {
            self.tools.shown_to_model(output.0);
        }
        match text {
            Some(text) => self.tools.failed(call, &text, self.line, &mut self.recovered),
            None => self.tools.succeeded(call, output, self.line, &mut self.recovered),
        }
    }

    fn error(&mut self, severity: Severity, words: &str) {
        self.log.notice(self.line, words, false);
        // After a signal, claude-code reports an error of its own that says nothing more.
        if severity == Severity::Warning || self.ending == Some(Ending::Interrupted) {
            return;
        }
        if severity != Severity::Passing {
            self.timeline.add(self.line, &["error:", words]);
            self.repetition.interrupt();
        }
        let line = self.line;
        let note = |latest: &mut Option<(Severity, Sign)>, sign| {
            if severity != Severity::Passing || latest.as_ref().is_none_or(|(old, _)| *old == severity) {
                *latest = Some((severity, sign));
            }
        };
        note(&mut self.error, Sign::new("", line, words));
        if let Some(sign) = Source::Error.find(words).map(|found| Sign::matched(found, line)) {
            // Words that come after a call that was cut off do not make up for it.
            if sign.id == "model.output-cap" && severity == Severity::Fatal {
                self.tools.cut(&sign);
            }
            note(&mut self.explained, sign);
        }
    }

    fn end(&mut self, ending: Ending) {
        if (self.ending, ending) == (Some(Ending::Interrupted), Ending::Failed) {
            return;
        }
        let name = match ending {
            Ending::Completed | Ending::Concluded => "finished",
            Ending::Exhausted => "reached its limit",
            Ending::Failed => "gave up",
            Ending::Interrupted => "interrupted",
            Ending::Unrecorded => "",
        };
        if !name.is_empty() && self.ending != Some(ending) {
            self.timeline.add(self.line, &[name]);
        }
        if ending == Ending::Completed {
            self.tools.abandon();
        }
        self.ending = Some(ending);
    }
}
