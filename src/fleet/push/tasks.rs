//! The steps of a push: two that a host's worker does, and two that a worker on this machine does.

use std::{collections::BTreeSet, io};

use serde::{Deserialize, Serialize};

use crate::{
    Result,
    fleet::{Nothing, Task, WorkerRequest, WorkerResponse},
    host::Env,
    profile::{Closure, Platform, Tools},
    store::{
        self, BuildOptions, Builder, Store,
        transfer::{self, Download},
    },
};

/// Asks a host what it needs to build the profile's tools. The engine answers it.
#[derive(Serialize, Deserialize)]
pub struct Survey;

#[derive(Default, Serialize, Deserialize)]
pub enum Need {
    #[default]
    Nothing,
    /// No lock pins the tools for its platform, and it has not built them before.
    Closure {
        platform: Platform,
        kept: Closure,
    },
    Archives(Gather),
}

/// Chooses a closure for a host, on this machine.
#[derive(Serialize, Deserialize)]
pub struct Resolve {
    pub tools: Tools,
    pub platform: Platform,
    pub kept: Closure,
}

impl Task for Resolve {
    const NAME: &'static str = "push-resolve";
    type Detail = Closure;

    fn perform(self, request: WorkerRequest) -> Result<WorkerResponse<Closure>> {
        self.kept.validate()?;
        store::resolve(&builder(&request)?, &self.tools, self.platform, &self.kept).map(WorkerResponse::new)
    }
}

/// Fetches some of a closure's archives into this machine's store.
#[derive(Serialize, Deserialize)]
pub struct Gather {
    pub closure: Closure,
    pub names: BTreeSet<String>,
}

impl Task for Gather {
    const NAME: &'static str = "push-gather";
    type Detail = Vec<Download>;

    fn perform(self, request: WorkerRequest) -> Result<WorkerResponse<Vec<Download>>> {
        // It comes from a host.
        self.closure.validate()?;
        transfer::gather(&builder(&request)?, &self.closure, &self.names).map(WorkerResponse::new)
    }
}

/// Has a host keep the archives that follow the request.
#[derive(Serialize, Deserialize)]
pub struct Receive(pub Vec<Download>);

impl Task for Receive {
    const NAME: &'static str = "push-receive";
    const READS_INPUT: bool = true;
    type Detail = Nothing;

    fn perform(self, request: WorkerRequest) -> Result<WorkerResponse> {
        transfer::receive(&builder(&request)?, &self.0, io::stdin().lock())?;
        Ok(WorkerResponse::new(Nothing {}))
    }
}

/// It goes by this machine's own settings, since a profile's mirror or proxy is for its hosts.
fn builder(request: &WorkerRequest) -> Result<Builder> {
    let env = Env::current();
    Builder::new(Store::own(&env), env, BuildOptions { offline: request.options.offline, verify: false })
}
