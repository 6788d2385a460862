//! What a failed rehearsal quotes, and what it keeps.

use std::{os::unix::fs::PermissionsExt, path::PathBuf};

use super::{assert_problems, message, ready, rehearse};
use crate::support::{Ran, throwaway};

fn kept_file(ran: &Ran) -> PathBuf {
    message(ran, "rehearse.start").split_once("The whole output is in ").expect("a file is named").1.into()
}

#[test]
#[ignore = "needs root"]
fn the_error_is_quoted_and_the_rest_is_kept_without_secrets() {
    throwaway(|| {
        let mut machine = ready(&[]);
        machine.set("LAB_API_KEY", "a-real-value-0123456789");
        machine.write("notes.txt", "a-real-value-0123456789\n");
        let script = "echo first; cat notes.txt; echo 'fatal: unable to auto-detect email address' >&2; \
                      echo >&2; /usr/bin/seq 500 >&2; exit 1";
        let ran = rehearse(&machine, &["--", "sh", "-c", script]);
        assert_problems(&ran, &["fail rehearse.start sh git.identity"]);
        assert!(message(&ran, "rehearse.start").contains("unable to auto-detect"), "{}", ran.stdout);
        assert!(!ran.stdout.contains(r"\n250\n"), "{}", ran.stdout);
        let file = kept_file(&ran);
        let whole = machine.read(&file);
        assert!(whole.contains("first\n[redacted]\n") && whole.contains("\n250\n"), "{whole}");
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    });
}

#[test]
#[ignore = "needs root"]
fn what_is_kept_is_bounded() {
    throwaway(|| {
        let machine = ready(&[]);
        let first = kept_file(&rehearse(&machine, &["--", "echo", "first"]));
        let dir = first.parent().unwrap();
        (0..30).for_each(|number| drop(machine.write(dir.join(format!("{number}.log")), "")));
        let last = kept_file(&rehearse(&machine, &["--", "/usr/bin/seq", "400000"]));
        let whole = machine.read(&last);
        assert!(whole.len() < 1100 << 10 && whole.contains("\n1\n") && whole.ends_with("\n400000\n"));
        assert_eq!(dir.read_dir().unwrap().count(), 20);
    });
}
