//! The docs say what the product does.

pub mod checks;
mod examples;
