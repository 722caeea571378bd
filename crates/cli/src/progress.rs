//! Says what a command waits for: a spinner on a terminal, and in a pipeline's log a line for each change.

use std::cell::RefCell;
use std::io::IsTerminal;
use std::time::Duration;

use indicatif::ProgressBar;

use super::output::to_stderr;
use super::streams::STDERR;
use targetsync_core::text::inert;

#[derive(Default)]
pub struct Progress {
    spinner: RefCell<Option<ProgressBar>>,
    last: RefCell<String>,
}

impl Progress {
    pub fn show(&self, lacking: &str) {
        let message = format!("waiting: {}", inert(lacking));
        if std::io::stderr().is_terminal() {
            let spinner = self.spinner.borrow_mut().get_or_insert_with(ProgressBar::new_spinner).clone();
            STDERR.later(move || {
                spinner.enable_steady_tick(Duration::from_millis(120));
                spinner.set_message(message);
            });
        } else if self.last.replace(message.clone()) != message {
            to_stderr(&message);
        }
    }

    /// Prints a line that stays. The spinner goes, so that whatever is printed next has the terminal to itself.
    pub fn say(&self, line: &str) {
        self.clear();
        to_stderr(&inert(line));
    }

    fn clear(&self) {
        self.spinner.take().into_iter().for_each(|spinner| STDERR.later(move || spinner.finish_and_clear()));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}
