//! The calls that only the command line makes. The function is built without them, and without their clients.

mod alarms;
mod installation;
