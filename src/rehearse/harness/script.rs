//! What the scripted model says to a harness: run one command, and then finish as the harness expects.
//!
//! A harness may hold many conversations at once, so each request shows by its own content how far it has come.

use std::sync::LazyLock;

use regex::Regex;

use super::tools;
use crate::{
    api::{ModelReply, ModelRequest, ToolChoice, server::PendingRequest},
    rehearse::conversation::Conversation,
};

/// Stands in the command and in its output.
const MARK: &str = "scripted-command";
/// Only a shell turns these three spaces into one; a refusal that repeats the command does not.
pub const COMMAND: &str = "echo scripted-command   works";
const OUTPUT: &str = "scripted-command works";

/// Bounds a harness that forgets its history, and so always seems to be at the start.
const MAX_COMMANDS: usize = 50;
/// Some harnesses ask for a review, and accept only the second submission.
const MAX_SUBMISSIONS: usize = 2;

#[derive(Default)]
pub struct Script {
    /// How many times the model has asked for the command.
    pub commands: usize,
    pub has_worked: bool,
    /// The first result that lacked the command's output.
    pub failure: Option<String>,
    /// The command by which the prompt says to finish.
    closing_command: Option<String>,
}

impl Script {
    /// Whether the model asked for the command, and never got a result.
    pub fn was_left_waiting(&self) -> bool {
        self.commands > 0 && !self.has_worked && self.failure.is_none()
    }

    pub fn answer(&mut self, pending: PendingRequest, conversation: &mut Conversation) {
        let request = &pending.request;
        let body = request.body.to_string();
        if let Some(command) = closing_command(&body) {
            self.closing_command = Some(command.into());
        }
        let has_run = body.contains(MARK) || (request.has_stored_history() && !request.results.is_empty());
        if !has_run
            && self.commands < MAX_COMMANDS
            && let Some(reply) = run(request, COMMAND)
        {
            self.commands += 1;
            return conversation.answer(pending, reply);
        }
        // A request for a title or a summary may repeat the command without its result.
        let is_work = !request.results.is_empty() || run(request, COMMAND).is_some();
        if body.contains(OUTPUT) {
            self.has_worked = true;
        } else if has_run && self.commands > 0 && is_work && !(request.has_stored_history() && self.has_worked) {
            let result = request.results.last().cloned().or_else(|| request.user_messages().pop());
            self.failure.get_or_insert(result.unwrap_or_default());
        }
        match self.closing(request) {
            Some(reply) => conversation.dismiss_with(pending, reply),
            None => conversation.dismiss(pending),
        }
    }

    /// Returns the reply that ends the task, or `None` if it is enough to say that the work is done.
    fn closing(&self, request: &ModelRequest) -> Option<ModelReply> {
        let call = |call| ModelReply::Calls(vec![call]);
        let forced = match request.tool_choice() {
            ToolChoice::None => return None,
            ToolChoice::Named(name) => {
                return request.tools.iter().find(|tool| tool.name == name).map(tools::any_call).map(call);
            }
            ToolChoice::Any => request.tools.first().map(tools::any_call),
            ToolChoice::Auto => None,
        };
        let submissions = request.results.iter().skip_while(|result| !result.contains(OUTPUT)).skip(1).count();
        if submissions >= MAX_SUBMISSIONS && forced.is_none() {
            return None;
        }
        let by_command = || run(request, self.closing_command.as_ref()?);
        tools::finisher(request).map(call).or_else(by_command).or_else(|| forced.map(call))
    }
}

/// Returns the reply that runs `command`, if the request allows one.
pub fn run(request: &ModelRequest, command: &str) -> Option<ModelReply> {
    if request.tools.is_empty() {
        let language = command_fence(&request.body.to_string())?.to_owned();
        return Some(ModelReply::Text(format!("THOUGHT: This is a rehearsal.\n\n```{language}\n{command}\n```")));
    }
    let call = tools::shell(request, command)?;
    match request.tool_choice() {
        ToolChoice::None => None,
        ToolChoice::Named(name) if name != call.tool.name => None,
        _ => Some(ModelReply::Calls(vec![call])),
    }
}

/// mini-swe-agent and its kin end a task when a command prints a word that their prompt names.
fn closing_command(body: &str) -> Option<&str> {
    static ECHO: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"echo [A-Z_]*(SUBMIT|FINAL_OUTPUT|TASK_COMPLETE)[A-Z_]*").expect("the pattern is constant")
    });
    Some(ECHO.find(body)?.as_str())
}

/// Without tools, those harnesses take each command from a block of code. Returns the language that marks it.
fn command_fence(body: &str) -> Option<&str> {
    static FENCE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"```([a-z_]*bash[a-z_]*)\\n").expect("the pattern is constant"));
    closing_command(body)?;
    Some(FENCE.captures(body)?.get(1)?.as_str())
}
