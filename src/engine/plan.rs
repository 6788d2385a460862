//! `check` and `plan`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Engine,
    apply::MAX_PASSES,
    change_set::{ChangeSet, due_changes},
    validate,
};
use crate::{
    Result,
    change::{Draft, Stage},
    check::{Check, CheckId},
    fleet::{Changes, Nothing, Task, WorkerRequest, WorkerResponse},
    profile::AgentName,
    text,
};

/// Whether a check is in an area that judges the agents' settings, which a plan's own edits may change.
fn reads_agents_settings(id: CheckId) -> bool {
    let one_of_each = [CheckId::SETTING, CheckId::AGENT_CONFIG, CheckId::MCP_STARTS, CheckId::MODEL_CONTEXT];
    one_of_each.iter().any(|other| other.area() == id.area())
        || AgentName::ALL.iter().any(|agent| id.is_in(agent.as_str()))
}

/// `preflight check`.
#[derive(Serialize, Deserialize)]
pub struct Inspect;

impl Task for Inspect {
    const NAME: &'static str = "check";
    type Detail = Nothing;

    fn perform(self, request: WorkerRequest) -> Result<WorkerResponse> {
        let engine = Engine::open(request)?;
        Ok(engine.answer(&engine.inspect()?, Nothing {}))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Plan;

impl Task for Plan {
    const NAME: &'static str = "plan";
    type Detail = Nothing;

    fn perform(self, request: WorkerRequest) -> Result<WorkerResponse> {
        let engine = Engine::open(request)?;
        let inspection = engine.inspect()?;
        let journal = engine.journal();
        validate::declarations(&inspection)?;
        let mut pending = ChangeSet::of(due_changes(&inspection));
        let mut draft = Draft::new(&inspection.cx.launch.actor);
        let failures = pending.draft(&mut draft, &journal)?;
        // A server that this plan defines has faults of its own, which show once the agents read the draft.
        let mut seen = BTreeMap::new();
        for _ in 0..MAX_PASSES {
            let mut launch = engine.launch()?;
            launch.drafted = draft.contents();
            let has_agents = || launch.user_exists && inspection.cx.agents().next().is_some();
            if launch.drafted == seen || inspection.cut_short || !has_agents() {
                break;
            }
            seen.clone_from(&launch.drafted);
            let mut preview =
                engine.run_checks(engine.context(launch), Check::all().filter(|check| reads_agents_settings(check.id)));
            validate::fixes(&mut preview);
            ChangeSet::of(due_changes(&preview)).draft(&mut draft, &journal)?;
        }
        let mut answer = engine.answer(&inspection, Nothing {});
        let mut notes = std::mem::take(&mut answer.changes.notes);
        let secrets = journal.secrets();
        notes.extend(draft.notes(&secrets));
        notes.extend(engine.left_in_place());
        notes.extend(engine.plan_install());
        for (result, error) in failures {
            notes.push(text::safe(&format!("The fix of `{}` would fail: {error}.", result.finding.label())));
        }
        if pending.actions.keys().any(|(stage, ..)| *stage < Stage::Services && *stage != Stage::Files) {
            notes.push("What these bring is checked in turn, and may call for more changes.".into());
        }
        let actions = pending.actions.keys().map(|(.., summary)| text::safe(summary)).collect();
        answer.changes = Changes { files: draft.diffs(&secrets)?, actions, notes, ..Changes::default() };
        Ok(answer)
    }
}
