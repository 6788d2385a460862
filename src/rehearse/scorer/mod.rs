//! Runs the scorer on trees whose grade is known. Graders may need Docker, so this happens on the real machine.

mod backup;
mod phrases;
mod sources;
mod verdict;

use std::time::Duration;

use derive_more::Display;

use backup::Backup;

use crate::{
    Result, bail,
    check::{
        CheckId, Context, Finding,
        scorer::{REHEARSING, VerdictPaths},
    },
    fleet::shutdown,
    host::{Command, command::Exit},
    profile::Scorer,
};

pub const IDS: [CheckId; 2] = [CheckId::SCORER_EXIT_CODE, CheckId::SCORER_ORACLE];

#[derive(Clone, Copy, PartialEq, Display)]
#[display(rename_all = "lowercase")]
enum Case {
    Baseline,
    Reference,
    #[display("alternative {_0}")]
    Alternative(usize),
}

/// How one run of the scorer went.
struct CaseResult {
    exit: Exit,
    output_tail: String,
    /// Whether the tree passed, or why that is not known. `None` if the profile does not say where to look.
    verdict: Option<Result<bool>>,
}

fn cases(scorer: &Scorer) -> Vec<(Case, &str)> {
    let mut cases = Vec::new();
    cases.extend(scorer.baseline.as_deref().map(|command| (Case::Baseline, command)));
    cases.extend(scorer.reference.as_deref().map(|command| (Case::Reference, command)));
    cases.extend(scorer.alternatives.iter().zip(1..).map(|(command, number)| (Case::Alternative(number), &**command)));
    cases
}

pub fn rehearse(scorer: &Scorer, cx: &Context) -> Result<Vec<Finding>> {
    let mut backup = VerdictPaths::find(cx)?.map(Backup::take).transpose()?;
    let mut grades = Vec::new();
    let cases = cases(scorer);
    for &(case, command) in &cases {
        if shutdown::is_requested() {
            bail!("the rehearsal was interrupted");
        }
        grades.push((case, grade(scorer, command, backup.as_ref(), cx)?));
    }
    if let Some(backup) = &mut backup {
        backup.restore()?;
    }
    let mut findings: Vec<_> =
        grades.iter().map(|(case, grade)| judge_exit(grade).of(CheckId::SCORER_EXIT_CODE, case)).collect();
    findings.extend(judge_verdicts(&grades));
    let commands: Vec<_> = cases.into_iter().map(|(_, command)| command).collect();
    findings.extend(sources::review(scorer, &commands.join(" "), cx)?);
    Ok(findings)
}

fn grade(scorer: &Scorer, command: &str, backup: Option<&Backup>, cx: &Context) -> Result<CaseResult> {
    let file = backup.map(|backup| backup.paths.file.as_path());
    let before = file.map(verdict::settled_stamp).transpose()?.flatten();
    let timeout = scorer.timeout.map_or(Duration::from_secs(600), |timeout| timeout.0);
    let env = cx.launch.env.clone().with(REHEARSING, "1");
    let command = match backup {
        Some(backup) => backup.command(command, &env),
        None => Command::shell(command, &env),
    };
    let output = command.dir(&cx.launch.workspace).timeout(timeout).run()?;
    let verdict = scorer.verdict.as_ref().map(|verdict| match file {
        Some(file) => verdict::from_file(verdict, file, before),
        None => verdict::from_output(verdict, &output.text()),
    });
    let exit = match output.exit {
        // This is how a shell reports that its command was killed.
        Exit::Exited(status @ 129..=159) => Exit::Signalled(status - 128),
        exit => exit,
    };
    Ok(CaseResult { exit, output_tail: output.stderr_tail(), verdict })
}

impl CaseResult {
    fn passed(&self) -> Option<bool> {
        match (&self.verdict, self.exit) {
            (Some(verdict), Exit::Exited(_)) => verdict.clone().ok(),
            // A shell exits 126 or 127 when it cannot run the command, and 128 and up after a signal.
            (None, Exit::Exited(status @ ..126)) => Some(status == 0),
            _ => None,
        }
    }
}

fn judge_exit(grade: &CaseResult) -> Finding {
    let exit = grade.exit;
    let fail = |message: String| Finding::fail(message).append(&grade.output_tail);
    match (grade.passed(), &grade.verdict) {
        (Some(_), _) if exit == Exit::Exited(0) => Finding::pass("The grade finished, and exited 0."),
        (Some(_), _) => fail(format!(
            "The scorer {exit} after a finished grade, so a harness takes it for a crash and may retry it."
        ))
        .advice("exit 0 whenever the grade is finished, write the verdict as data, and name it in scorer.verdict"),
        (None, Some(Err(why))) if matches!(exit, Exit::Exited(_)) => {
            fail(format!("The scorer {exit} and left no fresh verdict: {why}."))
                .advice("write a new verdict for every finished grade, pass or fail; `set -e` often skips that")
        }
        _ => fail(format!("The scorer {exit}."))
            .advice("make the command run to its end on this host, or raise scorer.timeout"),
    }
}

fn judge_verdicts(grades: &[(Case, CaseResult)]) -> Vec<Finding> {
    let reference_fails = grades.iter().any(|(case, grade)| *case == Case::Reference && grade.passed() == Some(false));
    let undeclared = grades.iter().all(|(_, grade)| grade.verdict.is_none() && grade.passed() == Some(true));
    if undeclared {
        let message = "Every case exited 0, and the profile does not say where the verdict is.";
        let advice = r#"set scorer.verdict, as in { file = "result.json", pointer = "/passed" }"#;
        return vec![Finding::unknown(message).of(CheckId::SCORER_ORACLE, "verdict").advice(advice)];
    }
    let judge = |(case, grade): &(Case, CaseResult)| {
        let fail = |message: &str| Finding::fail(message).append(&grade.output_tail);
        let finding = match (case, grade.passed()) {
            (_, None) => Finding::skip("There is no verdict to judge."),
            (Case::Baseline, Some(false)) => Finding::pass("It fails, as it must."),
            (Case::Baseline, Some(true)) => fail("The untouched tree passes, so a model that does nothing would too.")
                .advice("add a test that fails without the fix, and see that the scorer collects it"),
            (_, Some(true)) => Finding::pass("It passes, as it must."),
            (Case::Reference, _) => fail("The known fix fails here, so every model would too.")
                .advice("install what the tests need beforehand, and run the command by hand until it passes"),
            _ if reference_fails => Finding::skip("The reference fails too."),
            _ => fail("A correct fix in other words fails, so the tests demand more than the behaviour.")
                .advice("test what the fix does, not how the reference words it"),
        };
        finding.of(CheckId::SCORER_ORACLE, case)
    };
    grades.iter().map(judge).collect()
}
