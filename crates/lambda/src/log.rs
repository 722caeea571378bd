//! The log: one JSON object a line. The runtime's span adds the request ID.

use std::io::{self, Write};

use targetsync_core::text::inert_json;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// A line's target begins with its crate's name, and the name of each of our crates begins with this.
const OUR_CRATES: &str = "targetsync";

pub fn log_to<W: Write + 'static>(stream: fn() -> W) {
    let ours = Targets::new().with_target(OUR_CRATES, LevelFilter::INFO);
    let filter = ours.with_target("lambda_runtime", LevelFilter::INFO).with_default(LevelFilter::ERROR);
    let lines = tracing_subscriber::fmt::layer().json().flatten_event(true).with_span_list(false).with_target(false);
    tracing_subscriber::registry().with(filter).with(lines.with_writer(move || InertLog(stream()))).init();
}

/// Passes a JSON log through [`inert_json`]. The logger writes each line whole.
struct InertLog<W>(W);

impl<W: Write> Write for InertLog<W> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.write_all(inert_json(&String::from_utf8_lossy(line)).as_bytes()).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
