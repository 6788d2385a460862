//! `preflight run --meter`.

mod agents;
mod comparison;
mod logins;
mod upstream;
