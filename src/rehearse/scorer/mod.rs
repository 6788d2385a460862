//! Runs the scorer on trees whose grade is known. Graders may need Docker, so this happens on the real machine.

mod backup;
mod phrases;
mod sources;
mod verdict;

use std::time::Duration;

use backup::Backup;

use crate::{
    Result, bail,
    check::{
        CheckId, Context, Finding, Status,
        scorer::{REHEARSING, VerdictPaths},
    },
    engine::shutdown,
    host::{Command, command::Ending},
    profile::Scorer,
};

const EXIT_CODE: CheckId = CheckId::SCORER_EXIT_CODE;
const ORACLE: CheckId = CheckId::SCORER_ORACLE;
pub const IDS: [CheckId; 2] = [EXIT_CODE, ORACLE];

#[derive(Clone, Copy, PartialEq)]
enum Case {
    Baseline,
    Reference,
    Alternative(usize),
}

impl Case {
    fn name(self) -> String {
        match self {
            Self::Baseline => "baseline".into(),
            Self::Reference => "reference".into(),
            Self::Alternative(number) => format!("alternative {number}"),
        }
    }
}

/// One run of the scorer.
struct Grade {
    ending: Ending,
    words: String,
    /// Whether the tree passed, or why that is not known. `None` if the profile does not say where to look.
    verdict: Option<Result<bool>>,
}

fn cases(scorer: &Scorer) -> impl Iterator<Item = (Case, &String)> {
    let alternatives =
        scorer.alternatives.iter().zip(1..).map(|(command, number)| (Case::Alternative(number), command));
    let baseline = scorer.baseline.iter().map(|command| (Case::Baseline, command));
    baseline.chain(scorer.reference.iter().map(|command| (Case::Reference, command))).chain(alternatives)
}

pub fn rehearse(scorer: &Scorer, cx: &Context) -> Result<Vec<Finding>> {
    let mut backup = VerdictPaths::find(cx)?.map(Backup::take).transpose()?;
    let mut grades = Vec::new();
    for (case, command) in cases(scorer) {
        if shutdown::is_requested() {
            bail!("the rehearsal was interrupted");
        }
        grades.push((case, grade(scorer, command, backup.as_ref(), cx)?));
    }
    if let Some(backup) = &mut backup {
        backup.restore()?;
    }
    let mut findings: Vec<_> = grades.iter().map(|(case, grade)| judge_ending(*case, grade)).collect();
    findings.extend(judge_verdicts(&grades));
    findings.extend(sources::review(scorer, cx)?);
    Ok(findings)
}

fn grade(scorer: &Scorer, command: &str, backup: Option<&Backup>, cx: &Context) -> Result<Grade> {
    let file = backup.map(|backup| backup.paths.file.as_path());
    let before = file.map(verdict::settled_stamp).transpose()?.flatten();
    let timeout = scorer.timeout.map_or(Duration::from_secs(600), |timeout| timeout.0);
    let env = cx.launch.env.clone().with(REHEARSING, "1");
    let command = match backup {
        Some(backup) => backup.command(command, &env),
        None => Command::shell(command, &env),
    };
    let output = command.folder(&cx.launch.workspace).timeout(timeout).run()?;
    let verdict = scorer.verdict.as_ref().map(|verdict| match file {
        Some(file) => verdict::from_file(verdict, file, before),
        None => verdict::from_output(verdict, &output.text()),
    });
    let ending = match output.ending {
        // This is how a shell reports that its command was killed.
        Ending::Exited(status @ 129..=159) => Ending::Signalled(status - 128),
        ending => ending,
    };
    Ok(Grade { ending, words: output.last_words(), verdict })
}

impl Grade {
    fn passed(&self) -> Option<bool> {
        match (&self.verdict, self.ending) {
            (Some(verdict), Ending::Exited(_)) => verdict.clone().ok(),
            // A shell exits 126 or 127 when it cannot run the command, and 128 and up after a signal.
            (None, Ending::Exited(status @ ..126)) => Some(status == 0),
            _ => None,
        }
    }
}

fn judge_ending(case: Case, grade: &Grade) -> Finding {
    let Grade { ending, words, .. } = grade;
    let fail = |message: String| Finding::fail(message.trim_end()).of(EXIT_CODE, case.name());
    match (grade.passed(), &grade.verdict) {
        (Some(_), _) if *ending == Ending::Exited(0) => {
            Finding::pass("The grade finished, and exited 0.").of(EXIT_CODE, case.name())
        }
        (Some(_), _) => fail(format!(
            "The scorer {ending} after a finished grade, so a harness takes it for a crash and may retry it.\n{words}"
        ))
        .advice("exit 0 whenever the grade is finished, write the verdict as data, and name it in scorer.verdict"),
        (None, Some(Err(why))) if matches!(ending, Ending::Exited(_)) => {
            fail(format!("The scorer {ending} and left no fresh verdict: {why}.\n{words}"))
                .advice("write a new verdict for every finished grade, pass or fail; `set -e` often skips that")
        }
        _ => fail(format!("The scorer {ending}.\n{words}"))
            .advice("make the command run to its end on this host, or raise scorer.timeout"),
    }
}

fn judge_verdicts(grades: &[(Case, Grade)]) -> Vec<Finding> {
    let reference_fails = grades.iter().any(|(case, grade)| *case == Case::Reference && grade.passed() == Some(false));
    let undeclared = grades.iter().all(|(_, grade)| grade.verdict.is_none() && grade.passed() == Some(true));
    if undeclared {
        let message = "Every case exited 0, and the profile does not say where the verdict is.";
        let advice = r#"set scorer.verdict, as in { file = "result.json", pointer = "/passed" }"#;
        return vec![Finding::unknown(message).of(ORACLE, "verdict").advice(advice)];
    }
    let judge = |(case, grade): &(Case, Grade)| {
        let finding = |status, message: &str| Finding::new(status, message).of(ORACLE, case.name());
        let fail = |message: &str| finding(Status::Fail, format!("{message}\n{}", grade.words).trim_end());
        match (case, grade.passed()) {
            (_, None) => finding(Status::Skip, "There is no verdict to judge."),
            (Case::Baseline, Some(false)) => finding(Status::Pass, "It fails, as it must."),
            (Case::Baseline, Some(true)) => fail("The untouched tree passes, so a model that does nothing would too.")
                .advice("add a test that fails without the fix, and see that the scorer collects it"),
            (_, Some(true)) => finding(Status::Pass, "It passes, as it must."),
            (Case::Reference, _) => fail("The known fix fails here, so every model would too.")
                .advice("install what the tests need beforehand, and run the command by hand until it passes"),
            _ if reference_fails => finding(Status::Skip, "The reference fails too."),
            _ => fail("A correct fix in other words fails, so the tests demand more than the behaviour.")
                .advice("test what the fix does, not how the reference words it"),
        }
    };
    grades.iter().map(judge).collect()
}
