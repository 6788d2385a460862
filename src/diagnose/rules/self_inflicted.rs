//! Faults that the model may have brought about itself, as when it reproduces a bug. Their words are then no evidence
//! against the machine.

use crate::diagnose::signature::{Pattern, Signature, TextOrigin};

#[derive(Default)]
pub struct SelfInflicted {
    signatures: Vec<&'static Signature>,
}

impl SelfInflicted {
    /// Notes a command or an edit that the model asked for.
    pub fn called(&mut self, input: &str) {
        self.note(input, |signature| &signature.unless_ran);
    }

    /// Notes what a tool showed to the model.
    pub fn read(&mut self, output: &str) {
        self.note(output, |signature| &signature.unless_read);
    }

    /// Notes a command that succeeded.
    pub fn worked(&mut self, command: &str) {
        self.note(command, |signature| &signature.unless_worked);
    }

    pub fn covers(&self, signature: &Signature) -> bool {
        self.signatures.iter().any(|known| std::ptr::eq(*known, signature))
    }

    fn note(&mut self, text: &str, pattern: fn(&Signature) -> &Option<Pattern>) {
        for &signature in TextOrigin::Command.signatures() {
            if !self.covers(signature) && pattern(signature).as_ref().is_some_and(|pattern| pattern.is_match(text)) {
                self.signatures.push(signature);
            }
        }
    }
}
