//! `preflight report`

use std::{path::PathBuf, process::ExitCode};

use clap::ValueEnum;
use itertools::Itertools;

use super::{Options, options::names_of};
use crate::{
    Error, Result, bail,
    bakeoff::{Bakeoff, Settings},
    diagnose::Verdict,
    engine,
    host::{Env, background::Background, stdio::say},
    report::bakeoff::{self, BakeoffFormat},
};

#[derive(clap::Args)]
pub struct Args {
    /// Receipts, traces and folders of them
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// The form of the report
    #[arg(long, default_value = "text", value_parser = names_of::<BakeoffFormat>())]
    format: String,
    /// Print only the runs to repeat, one a line
    #[arg(long)]
    repeat: bool,
    /// Group runs that differ in this condition, such as the commit that each task starts from
    #[arg(long = "ignore", value_name = "CONDITION,…", value_delimiter = ',')]
    ignored: Vec<String>,
}

impl Args {
    pub fn run(self, options: &Options) -> Result<ExitCode> {
        if options.is_remote() {
            return Err(Error::new("`report` reads files on this machine only").hint("copy the runs' folder here"));
        }
        let Ok(format) = BakeoffFormat::from_str(&self.format, false) else {
            bail!("`report` has the formats text, json, csv, markdown and html");
        };
        if self.repeat && format != BakeoffFormat::Text {
            return Err(Error::new("--repeat prints a plain list, and takes no --format")
                .hint("in the other formats, the runs to repeat are those with the verdict `infra`"));
        }
        let Self { paths, repeat, ignored, .. } = self;
        let selection = options.selection();
        let reading = Background::spawn(move || {
            // A trace or a label may hold a secret of any shape.
            engine::remember_secrets(&selection)?;
            let state_dir = Env::current().state_dir();
            let prices = match selection.resolve(&state_dir) {
                Ok(selected) => {
                    if selected.source_changed {
                        say(
                            "the profile has changed since it was applied; for its prices as they are now, name it with -p",
                        );
                    }
                    selected.resolved.profile.prices
                }
                Err(error) => {
                    say(&format!("no prices are taken from a profile: {error}"));
                    Default::default()
                }
            };
            let launch = super::diagnose::launch(&selection);
            Bakeoff::read(
                &paths,
                &Settings { prices: &prices, ignored: &ignored, state_dir: &state_dir, launch: launch.as_ref() },
            )
        })?;
        let bakeoff = reading.wait_with(super::diagnose::TIMEOUTS)??;
        if bakeoff.runs.is_empty() {
            return Err(super::diagnose::without_runs(&bakeoff.skipped, "there is no file to report on")
                .hint("record a run with `preflight run --receipt FILE -- CMD`"));
        }
        // These two have no room for a file that was left out, which may be a run's.
        if repeat || format == BakeoffFormat::Csv {
            for file in bakeoff.skipped.iter().filter(|file| file.matters || options.verbose) {
                say(&format!("skipped {}: {}", file.path, file.reason));
            }
        }
        if repeat {
            print_repeats(&bakeoff)?;
        } else {
            let print = if format == BakeoffFormat::Text { super::print } else { super::print_plain };
            print(&bakeoff::render(&bakeoff, format, options.verbose, super::width()))?;
        }
        // Freeing many runs one by one takes longer than printing them.
        std::mem::forget(bakeoff);
        Ok(ExitCode::SUCCESS)
    }
}

/// A script acts on these paths, so one that cannot be printed as it is makes an error.
fn print_repeats(bakeoff: &Bakeoff) -> Result<()> {
    if bakeoff.totals.unknown > 0 {
        let runs = crate::text::count(bakeoff.totals.unknown, "run");
        say(&format!("this leaves out {runs} that cannot be judged; the report names them"));
    }
    if let Some(run) = bakeoff.with_verdict(Verdict::Infra).find(|run| !run.is_path_exact) {
        let why = "its path holds a secret, a control character or bytes that are not UTF-8";
        return Err(
            Error::new(format!("cannot list {}: {why}", run.path)).hint("rename the run's files, or their folder")
        );
    }
    let paths = bakeoff.with_verdict(Verdict::Infra).map(|run| format!("{}\n", run.path));
    super::print_plain(&paths.dedup().collect::<String>())
}
