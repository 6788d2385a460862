//! The first step of `apply --push`: what this host needs to build the profile's tools. It changes nothing.

use super::Engine;
use crate::{
    Result,
    check::CheckId,
    fleet::{
        Task, WorkerRequest, WorkerResponse,
        push::{Gather, Need, Survey},
    },
    host::{fs, manifest::Compare, progress},
    profile::Platform,
    store::{Store, Toolset, transfer},
};

impl Task for Survey {
    const NAME: &'static str = "push-survey";
    type Detail = Need;

    fn perform(self, request: WorkerRequest) -> Result<WorkerResponse<Need>> {
        let engine = Engine::open(request)?;
        engine.validate_lock()?;
        let need = match engine.launch()?.toolset.as_deref() {
            Some(toolset) if engine.selects(CheckId::TOOL) => need(&engine, toolset)?,
            _ => Need::Nothing,
        };
        Ok(WorkerResponse::new(need))
    }
}

fn need(engine: &Engine, toolset: &Toolset) -> Result<Need> {
    let mut toolset = toolset.clone();
    if toolset.closure.is_none() {
        toolset.closure = toolset.pushed.clone();
    }
    // No archive would help in these cases, and the apply explains them.
    if toolset.store != Store::own(&engine.env) || toolset.require_libc(&engine.env).is_err() {
        return Ok(Need::Nothing);
    }
    let (Some(environment), Some(closure)) = (toolset.environment(), toolset.closure.clone()) else {
        return Ok(Need::Closure { platform: Platform::current()?, kept: toolset.pins_to_keep()? });
    };
    progress::say("looking for the archives that the store lacks");
    let compare = if engine.request.options.verify { Compare::Contents } else { Compare::Metadata };
    if fs::exists(&environment.dir())? && environment.drift(compare)?.is_empty() {
        return Ok(Need::Nothing);
    }
    let names = transfer::missing(&toolset.store, &closure);
    Ok(if names.is_empty() { Need::Nothing } else { Need::Archives(Gather { closure, names }) })
}
