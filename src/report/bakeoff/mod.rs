//! A bake-off, in each of its formats.

mod axis;
mod chart;
mod csv;
mod html;
mod markdown;
mod text;
mod timeline;
mod words;

use clap::ValueEnum;

use super::Width;
use crate::{bakeoff::Bakeoff, host::stored};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum BakeoffFormat {
    Text,
    Json,
    Csv,
    Markdown,
    Html,
}

/// `verbose` keeps text and Markdown from cutting their lists short.
pub fn render(bakeoff: &Bakeoff, format: BakeoffFormat, verbose: bool, width: Width) -> String {
    match format {
        BakeoffFormat::Text => text::render(bakeoff, verbose, width),
        BakeoffFormat::Json => String::from_utf8(stored::encode(bakeoff, 1)).expect("JSON is text"),
        BakeoffFormat::Csv => csv::render(bakeoff),
        BakeoffFormat::Markdown => markdown::render(bakeoff, verbose),
        BakeoffFormat::Html => html::render(bakeoff),
    }
}
