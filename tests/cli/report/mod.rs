//! `preflight report`.

mod example;
