//! Everything that decides. What has been read goes in, with the time; there is no I/O, clock or logging here.

pub mod command_line;
pub mod judge;
pub mod model;
pub mod plan;
pub mod roll;
pub mod text;
