//! The state file of Kitsoki's limiter, which outlives the run that damaged it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use crate::{
    Result,
    agent::Transport,
    change::{Fix, Stage},
    check::{Context, Finding, Probe, Status, settings},
    host::{Rights, fs},
    kitsoki::{KitsokiConfig, StateFile},
    text,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let mut probes = Vec::new();
    let mut files = BTreeMap::new();
    for dir in working_dirs(cx)? {
        let config = KitsokiConfig::read(&dir).unwrap_or_else(|error| {
            probes.push(Probe::judged(cx.show(&dir), Finding::of_error(Status::Unknown, error)));
            KitsokiConfig::default()
        });
        probes.extend(config.oversized_reserves().map(|(profile, message)| {
            let finding = Finding::warn(message).advice("lower reserve_tokens, or raise tokens_per_window");
            Probe::judged(format!("kitsoki/{profile}"), finding)
        }));
        for path in config.state_paths().map(|path| dir.join(path).components().collect::<PathBuf>()) {
            let file = StateFile { path: path.clone(), config: config.clone() };
            if file.exists()? {
                files.entry(path).or_insert(file);
            }
        }
    }
    probes.extend(files.into_values().map(|file| Probe::new(cx.show(&file.path), move || judge(cx, file))));
    Ok(probes)
}

/// Kitsoki finds its configuration and its state from its working directory.
fn working_dirs(cx: &Context) -> Result<BTreeSet<PathBuf>> {
    let named: Vec<PathBuf> = cx.profile.stated(&settings::quota_state::KITSOKI_FOLDERS)?.unwrap_or_default();
    let of_servers =
        cx.servers().filter(|(_, server)| server.trusted).filter_map(|(_, server)| match &server.transport {
            Transport::Stdio { command, dir, .. } if server.name.contains("kitsoki") || command.contains("kitsoki") => {
                Some(dir.clone())
            }
            _ => None,
        });
    let dirs = (named.iter().map(|dir| cx.launch.user.expand(dir)))
        .chain(cx.launch.env.non_empty("KITSOKI_ROOT").map(PathBuf::from))
        .chain(of_servers)
        .chain([PathBuf::new()]);
    Ok(dirs.map(|dir| fs::canonical(&cx.launch.workspace.join(dir))).collect())
}

fn judge(cx: &Context, file: StateFile) -> Result<Finding> {
    let bytes = fs::read(&file.path)?.unwrap_or_default();
    let faults = file.inspect(&bytes).faults;
    if faults.is_empty() {
        return Ok(Finding::pass("Kitsoki's limiter can admit calls."));
    }
    let messages: Vec<_> = faults.iter().take(5).map(|fault| fault.message.as_str()).collect();
    let mut message = messages.join("\n");
    if faults.len() > 5 {
        message += &format!("\nIt has {}.", text::count(faults.len() - 5, "more fault"));
    }
    let finding = Finding::fail_if(faults.iter().any(|fault| fault.in_use), message);
    if !file.is_kitsokis(&bytes) {
        return Ok(finding.advice("correct state_path in Kitsoki's configuration, or remove the file"));
    }
    let summary = format!("repair {}, keeping its sound entries", cx.show(&file.path));
    Ok(finding.fix(Fix::perform(summary, Stage::Files, Rights::User, move || file.repair())))
}
