use std::{collections::BTreeMap, io::IsTerminal, path::PathBuf, process::ExitCode, time::Duration};

use super::Options;
use crate::{
    Error, Result,
    agent::Launch,
    bail,
    diagnose::{self, Skipped, Survey},
    engine,
    host::{
        Env,
        background::{Background, Timeouts},
    },
    profile::{Profile, Selection},
    report,
};

#[derive(clap::Args)]
pub struct Args {
    /// Traces of agents and harnesses, plain or gzipped, and folders of them; `-` is standard input
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The run's standard error [default: the file beside the trace that is named like it]
    #[arg(long, value_name = "FILE")]
    stderr: Option<PathBuf>,
}

/// A busy disk may keep one read waiting for far longer than a check would allow.
pub(super) const TIMEOUTS: Timeouts = Timeouts { stall: Duration::from_secs(30), ..Timeouts::NONE };

impl Args {
    pub fn run(self, options: &Options) -> Result<ExitCode> {
        if options.is_remote() {
            return Err(Error::new("`diagnose` reads traces on this machine only")
                .hint("pipe one in: ssh HOST cat TRACE | preflight diagnose -"));
        }
        let selection = options.selection();
        let reading = Background::spawn(move || -> Result<Survey> {
            // A trace may hold a secret of any shape.
            engine::remember_secrets(&selection)?;
            let mut survey = self.survey()?;
            if let Some(launch) = launch(&selection) {
                launch.actor.act(|| {
                    diagnose::consult_transcripts(&mut survey.runs, &launch);
                    Ok(())
                })?;
            }
            Ok(survey)
        })?;
        let survey = reading.wait_with(TIMEOUTS)??;
        if survey.runs.is_empty() {
            return Err(without_runs(&survey.skipped, "there is no file to diagnose").hint(diagnose::recording_hint()));
        }
        super::print(&report::diagnosis::render(&survey, options.format(), options.verbose, super::width()))?;
        Ok(ExitCode::SUCCESS)
    }

    fn survey(&self) -> Result<Survey> {
        match (self.paths.as_slice(), self.stderr.as_deref()) {
            ([], Some(stderr)) => Ok(Survey { runs: vec![diagnose::stderr(stderr)?], skipped: Vec::new() }),
            ([], None) if std::io::stdin().is_terminal() => bail!("name a trace or a folder, or pipe a trace in"),
            ([], None) => diagnose::survey(&["-".into()], None, |_| true),
            (paths, Some(_)) if paths.len() > 1 || paths[0].is_dir() => {
                Err(Error::new("--stderr goes with one trace").hint("beside RUN.jsonl, RUN.stderr is found unasked"))
            }
            (paths, stderr) => diagnose::survey(paths, stderr, |_| true),
        }
    }
}

/// Returns how the runs were started, which says whose transcripts are theirs: the run's user's, or failing that the caller's.
pub(super) fn launch(selection: &Selection) -> Option<Launch> {
    let env = Env::current();
    let selected = selection.resolve(&env.state_dir());
    let of_profile = selected.and_then(|selected| Launch::new(&selected.resolved.profile, &env, BTreeMap::new()));
    of_profile.or_else(|_| Launch::new(&Profile::default(), &env, BTreeMap::new())).ok()
}

/// Returns the error for files that hold no run: why each was skipped, or `otherwise` if there are none.
pub(super) fn without_runs(skipped: &[Skipped], otherwise: &str) -> Error {
    let named: Vec<_> = skipped.iter().take(10).map(|file| format!("{}: {}", file.path, file.reason)).collect();
    Error::new(if named.is_empty() { otherwise.into() } else { named.join("\n") })
}
