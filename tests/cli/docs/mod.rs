//! The docs say what the product does.

pub mod checks;
mod examples;
mod fresh_vm;
