//! Published harnesses that keep their runs in files of their own: how to read those, and how to find them.

pub mod inspect;
pub mod mini_swe_agent;
