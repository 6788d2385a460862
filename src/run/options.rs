//! Parts an agent's command line into its task, and the options that may shape how the task goes.

use std::collections::BTreeMap;

use crate::{agent::Flags, profile::AgentName};

/// What is known of an agent's command line. Names are parted by spaces, and the spellings of one name by `|`.
///
/// An option that is not listed is taken to have every word up to the next option as its value. That may make a task
/// look like a condition, but it never hides a condition.
struct Syntax {
    subcommands: &'static str,
    /// Options that take no value.
    switches: &'static str,
    /// Options that take exactly one.
    single: &'static str,
    /// Those of both kinds that only give the task, name the session or say how to print, and the model and the
    /// folder, which are recorded as the agent resolves them.
    not_recorded: &'static str,
}

/// From the `--help` of claude-code 2.1.358, codex 0.177, gemini-cli 0.72 and opencode 1.19.
fn syntax(agent: AgentName) -> Syntax {
    match agent {
        AgentName::Claude => Syntax {
            subcommands: "",
            switches: "-p|--print -c|--continue --allow-dangerously-skip-permissions --bare --brief \
                       --dangerously-skip-permissions --disable-slash-commands --fork-session --include-hook-events \
                       --include-partial-messages --no-session-persistence --restricted --safe-mode \
                       --strict-mcp-config --verbose",
            single: "-n|--name --agent --agents --append-system-prompt --append-system-prompt-file --debug-file \
                     --effort --fallback-model --input-format --json-schema --max-budget-usd --max-turns --model \
                     --output-format --permission-mode --permission-prompt-tool --plugin-dir --session-id \
                     --setting-sources --settings --system-prompt --system-prompt-file",
            not_recorded: "--debug-file --include-hook-events --include-partial-messages --input-format --model \
                           --name --no-session-persistence --output-format --session-id --verbose",
        },
        AgentName::Codex => Syntax {
            subcommands: "e|exec fork resume review",
            switches: "--approve-for-me --yolo|--dangerously-bypass-approvals-and-sandbox --ephemeral --full-auto \
                       --dangerously-bypass-hook-trust --ignore-rules --ignore-user-config --json --last --oss \
                       --skip-git-repo-check --strict-config --trust --worktree",
            single: "-a|--ask-for-approval -c|--config -C|--cd -m|--model -o|--output-last-message -p|--profile \
                     -s|--sandbox --add-dir --color --disable --enable --local-provider --output-schema",
            not_recorded: "--cd --color --ephemeral --json --model --output-last-message --skip-git-repo-check",
        },
        AgentName::Gemini => Syntax {
            subcommands: "",
            switches: "-d|--debug -s|--sandbox -y|--yolo --skip-trust",
            single: "-m|--model -o|--output-format -p|--prompt --approval-mode --session-id",
            not_recorded: "--debug --model --output-format --prompt --session-id",
        },
        AgentName::Opencode => Syntax {
            subcommands: "run",
            switches: "-c|--continue --auto --dangerously-skip-permissions --fork --print-logs --pure --thinking --yolo",
            single: "-m|--model -s|--session --agent --attach --command --dir --format --log-level --port --title --variant",
            not_recorded: "--dir --format --log-level --model --port --print-logs --thinking --title",
        },
    }
}

/// Returns the last spelling of `word`, if `names` lists it.
pub fn listed(names: &'static str, word: &str) -> Option<&'static str> {
    names.split_whitespace().find(|name| name.split('|').any(|spelling| spelling == word))?.rsplit('|').next()
}

/// Returns what an agent's options put out of the receipt's sight.
pub fn unknown(agent: AgentName, flags: &Flags) -> Option<&'static str> {
    match agent {
        AgentName::Opencode if flags.value(&["--attach"]).is_some() => Some("the server that opencode attaches to"),
        AgentName::Opencode => None,
        _ if flags.has(&["-w", "--worktree"]) || flags.value(&["--worktree"]).is_some() => {
            Some("the worktree that the agent makes or chooses for itself")
        }
        _ => None,
    }
}

/// Returns the subcommands and options among `words`, each with its values.
pub fn of(agent: AgentName, words: &[String]) -> BTreeMap<String, Vec<String>> {
    let syntax = syntax(agent);
    let mut options = BTreeMap::<String, Vec<String>>::new();
    let mut words = words.iter().take_while(|word| *word != "--").peekable();
    while let Some(word) = words.next() {
        if !word.starts_with('-') || word == "-" {
            if let Some(subcommand) = listed(syntax.subcommands, word) {
                options.entry(subcommand.into()).or_default();
            }
            continue;
        }
        let (typed, joined) = match word.split_at_checked(2) {
            Some((short, value)) if !value.is_empty() && listed(syntax.single, short).is_some() => {
                (short, Some(value.strip_prefix('=').unwrap_or(value)))
            }
            _ => word.split_once('=').map_or((word.as_str(), None), |(name, value)| (name, Some(value))),
        };
        let (switch, single) = (listed(syntax.switches, typed), listed(syntax.single, typed));
        let values = options.entry(switch.or(single).unwrap_or(typed).into()).or_default();
        if let Some(value) = joined {
            values.push(value.into());
        } else if single.is_some() {
            values.extend(words.next().cloned());
        } else if switch.is_none() {
            values.extend(std::iter::from_fn(|| words.next_if(|word| !word.starts_with('-'))).cloned());
        }
    }
    options.retain(|name, _| listed(syntax.not_recorded, name).is_none());
    options
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use AgentName::{Claude, Codex, Gemini, Opencode};

    #[test]
    fn the_task_and_the_form_of_the_output_are_left_out() {
        for (agent, line, expected) in [
            (
                Codex,
                "e --json -s read-only -c a=1 --config=b=2 -m x -Cdir task",
                json!({"exec": [], "--sandbox": ["read-only"], "--config": ["a=1", "b=2"]}),
            ),
            (
                Claude,
                "-p task --max-turns 5 --allowedTools A B --verbose",
                json!({"--print": [], "--max-turns": ["5"], "--allowedTools": ["A", "B"]}),
            ),
            (Claude, "--new a b -- --task", json!({"--new": ["a", "b"]})),
            (Gemini, "-y -o json -p task", json!({"--yolo": []})),
            (Opencode, "run --format json fix the bug", json!({"run": []})),
        ] {
            assert_eq!(json!(of(agent, &shlex::split(line).unwrap())), expected, "{line}");
        }
    }
}
