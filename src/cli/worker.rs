//! `preflight worker TASK`, which only preflight itself starts.

use crate::{
    Result, bail,
    engine::{self, Task},
    fleet::worker::serve,
};

const fn entry<T: Task>() -> (&'static str, fn() -> !) {
    (T::NAME, serve::<T>)
}

const TASKS: &[(&str, fn() -> !)] = &[
    entry::<engine::Inspect>(),
    entry::<engine::Plan>(),
    entry::<engine::Apply>(),
    entry::<engine::Generations>(),
    entry::<engine::Rollback>(),
    entry::<engine::Init>(),
    entry::<engine::SaveProfile>(),
    entry::<engine::Pin>(),
    entry::<crate::converge::Converge>(),
    entry::<crate::run::Assess>(),
    entry::<crate::rehearse::Rehearse>(),
];

pub fn run(task: &str) -> Result<std::process::ExitCode> {
    match TASKS.iter().find(|(name, _)| *name == task) {
        Some((_, serve)) => serve(),
        None => bail!("a worker has no task named `{task}`"),
    }
}
