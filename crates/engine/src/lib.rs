//! Reads what the core asks for, and writes what it decides. It chooses only where to look, and when to try again.

pub mod cloud;
pub mod gate;
pub mod installation;
pub mod reconcile;
pub mod rights;
pub mod settings;
