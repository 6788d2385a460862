//! What an agent asks of its model.

pub mod context;
pub mod output_cap;
mod served;
