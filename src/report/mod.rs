//! Results as text, JSON, JUnit and GitHub annotations.

pub mod diagnosis;
mod github;
mod groups;
mod json;
mod junit;
mod model;
pub mod text;

pub use model::{Effect, Format, Report};

impl<D: serde::Serialize> Report<D> {
    /// Text has colours, which the stream that it is written to strips where they are not wanted.
    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Text => text::render(self),
            Format::Json => json::render(self),
            Format::Junit => junit::render(&self.suites()),
            Format::Github => github::render(&self.suites()),
        }
    }
}
