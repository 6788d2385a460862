//! The submodules of a declared clone, and theirs, are at the commits that are recorded for them.

use std::path::Path;

use super::{DeclaredRepo, PUT_ASIDE, local_work};
use crate::{
    Result, bail,
    check::Finding,
    host::{
        clone::Cloner,
        submodule::{Checkout, Submodule},
        watch,
    },
    text,
};

/// A repository may have itself for a submodule, so there must be an end.
const MAX_DEPTH: usize = 16;

enum Problem {
    Missing,
    Occupied,
    Moved,
    /// It is at another commit, and has this work of its own.
    HasWork(&'static str),
    /// It is at the recorded commit, and a tracked file has changes.
    Dirty,
}

/// Lists the submodules below `dir` that are not as recorded. What is inside one that is not at its commit is not looked
/// at. Looking at every file is costly, so it is done only if `with_files`.
fn survey(git: &Cloner, dir: &Path, depth: usize, with_files: bool) -> Result<Vec<(Submodule, Problem)>> {
    let mut problems = Vec::new();
    for submodule in Submodule::list(git, dir)? {
        if depth == MAX_DEPTH {
            bail!("its submodules are nested deeper than the limit of {MAX_DEPTH}");
        }
        let dir = submodule.dir();
        let problem = match submodule.checkout()? {
            Checkout::Empty => Problem::Missing,
            Checkout::Occupied => Problem::Occupied,
            Checkout::Cloned(repository) => {
                let head = watch::on("a read", &dir, || repository.refname_to_id("HEAD"));
                if head.is_ok_and(|head| head.to_string() == submodule.commit) {
                    if with_files && git.has_changes(&dir)? {
                        problems.push((submodule, Problem::Dirty));
                    }
                    problems.extend(survey(git, &dir, depth + 1, with_files)?);
                    continue;
                }
                local_work::find(git, &dir, &repository)?.map_or(Problem::Moved, Problem::HasWork)
            }
        };
        problems.push((submodule, problem));
    }
    Ok(problems)
}

/// Returns the finding for a clone whose submodules are not all as recorded.
pub fn problem(wanted: &DeclaredRepo) -> Result<Option<Finding>> {
    let cx = wanted.cx;
    let problems = survey(&Cloner::new(&cx.launch.env), &wanted.path, 0, cx.options.locked)?;
    if problems.is_empty() {
        return Ok(None);
    }
    let describe = |(submodule, problem): &(Submodule, Problem)| {
        let moved = format!("is not at {:.12}, which is recorded for it", submodule.commit);
        let state = match problem {
            Problem::Missing => "is not checked out".into(),
            Problem::Occupied => "holds something that is not a clone".into(),
            Problem::Moved => moved,
            Problem::Dirty => "has changes that are not committed".into(),
            Problem::HasWork(work) => format!("{moved}. It has {work}, so it is left alone"),
        };
        format!("The submodule {} {state}.", cx.show(&submodule.dir()))
    };
    const SHOWN: usize = 5;
    let mut lines: Vec<_> = problems.iter().take(SHOWN).map(describe).collect();
    if problems.len() > SHOWN {
        lines.push(format!("That leaves {} unnamed.", text::count(problems.len() - SHOWN, "submodule")));
    }
    let message = lines.join("\n");
    let has = |is_it: fn(&Problem) -> bool| problems.iter().any(|(_, problem)| is_it(problem));
    Ok(Some(if has(|problem| matches!(problem, Problem::Missing | Problem::Moved)) {
        let fix = wanted.fix(format!("check out the submodules of {}", cx.show(&wanted.path)), check_out);
        Finding::fail(message).fix(cx.if_online(fix))
    } else if has(|problem| matches!(problem, Problem::Occupied)) {
        Finding::fail(message).advice("move it out of the way")
    } else {
        // Work in a submodule is what a run leaves.
        let is_moved = has(|problem| matches!(problem, Problem::HasWork(_)));
        Finding::fail_if(cx.options.locked && is_moved, message).advice(PUT_ASIDE)
    }))
}

fn check_out(wanted: &DeclaredRepo, git: &Cloner) -> Result<()> {
    wanted.cx.launch.actor.act(|| {
        // Each round brings the submodules of the next level to light.
        for _ in 0..MAX_DEPTH {
            let mut has_acted = false;
            for (submodule, problem) in survey(git, &wanted.path, 0, false)? {
                let done = match problem {
                    Problem::Missing => git.clone_submodule(&submodule),
                    Problem::Moved => git.move_submodule(&submodule),
                    Problem::Occupied | Problem::HasWork(_) | Problem::Dirty => continue,
                };
                done.map_err(|error| error.at(wanted.cx.show(&submodule.dir())))?;
                has_acted = true;
            }
            if !has_acted {
                break;
            }
        }
        Ok(())
    })
}
