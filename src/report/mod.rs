//! Results as text, JSON, JUnit and GitHub annotations, and a bake-off as CSV, Markdown or a page too.

pub mod bakeoff;
mod crowded;
pub mod diagnosis;
mod entries;
mod github;
mod groups;
mod json;
mod junit;
mod model;
pub mod text;
mod wrap;

pub use model::{Effect, Report, ReportFormat};
pub use wrap::Width;

impl<D: serde::Serialize> Report<D> {
    /// Text has colours, which the stream that it is written to strips where they are not wanted.
    pub fn render(&self, format: ReportFormat, width: Width) -> String {
        match format {
            ReportFormat::Text => text::render(self, width),
            ReportFormat::Json => json::render(self),
            ReportFormat::Junit => junit::render(&self.suites()),
            ReportFormat::Github => github::render(&self.suites()),
        }
    }
}
