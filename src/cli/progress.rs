//! Says what a command waits for: a spinner on a terminal, and in a pipeline's log a line for each change.

use std::cell::{OnceCell, RefCell};
use std::io::IsTerminal;
use std::time::Duration;

use indicatif::ProgressBar;

use crate::text::inert;

#[derive(Default)]
pub struct Progress {
    spinner: OnceCell<ProgressBar>,
    last: RefCell<String>,
}

impl Progress {
    pub fn show(&self, lacking: &str) {
        let message = format!("waiting: {}", inert(lacking));
        if std::io::stderr().is_terminal() {
            let spinner = self.spinner.get_or_init(ProgressBar::new_spinner);
            spinner.enable_steady_tick(Duration::from_millis(120));
            spinner.set_message(message);
        } else if self.last.replace(message.clone()) != message {
            eprintln!("{message}");
        }
    }
}
