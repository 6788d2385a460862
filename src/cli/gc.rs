//! `preflight gc`

use std::process::ExitCode;

use bytesize::ByteSize;

use super::{Options, hosts};
use crate::{
    Result,
    engine::{Gc, GcOutcome},
    fleet::WorkerResponse,
    text::{self, printable},
};

pub fn run(task: &Gc, options: &Options) -> Result<ExitCode> {
    hosts::list(task, options, |answer| describe(answer, options.verbose))
}

fn describe(answer: &WorkerResponse<GcOutcome>, verbose: bool) -> String {
    let GcOutcome { dry_run, removed, freed_bytes } = &answer.detail;
    let generations: Vec<_> = removed.generations.iter().map(u32::to_string).collect();
    let kinds = [
        ("generation", &generations),
        ("blob", &removed.blobs),
        ("import", &removed.imports),
        ("environment", &removed.store.environments),
        ("tool", &removed.store.tools),
        ("package", &removed.store.packages),
        ("download", &removed.store.downloads),
        ("resolution", &removed.store.resolutions),
        ("leftover", &removed.store.leftovers),
    ];
    let (mut lines, mut counts) = (Vec::new(), Vec::new());
    for (kind, names) in kinds.into_iter().filter(|(_, names)| !names.is_empty()) {
        counts.push(text::count(names.len(), kind));
        // The names of the others are hashes, of which there may be hundreds.
        if verbose || (*dry_run && ["generation", "environment", "tool"].contains(&kind)) {
            lines.extend(names.iter().map(|name| format!("{kind} {name}")));
        }
    }
    lines.extend(answer.changes.notes.iter().cloned());
    let size = ByteSize(*freed_bytes).display().iec();
    lines.push(match (counts.is_empty(), dry_run) {
        (true, _) => "There is nothing to remove.".into(),
        (false, true) => format!("Would remove {}, and free {size}.", text::list(counts)),
        (false, false) => format!("Removed {}, and freed {size}.", text::list(counts)),
    });
    printable(&(lines.join("\n") + "\n"))
}
