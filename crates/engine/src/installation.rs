//! The parts of a deployed stack, as `targetsync check` reads them. The function is built without these calls.

use targetsync_core::model::CallResult;

use crate::cloud::{Connection, Monitor, Page};

/// What makes a function read a queue.
pub struct Mapping {
    pub queue_arn: String,
    pub is_enabled: bool,
}

pub trait Installation: Connection + Monitor {
    async fn mappings(&self, function: &str, page: Option<String>) -> CallResult<Page<Mapping>>;
    /// The names of the rules that send their events to a queue or a function.
    async fn rules_to(&self, target_arn: &str, page: Option<String>) -> CallResult<Page<String>>;
    async fn is_rule_enabled(&self, name: &str) -> CallResult<bool>;
    /// How many invocations the account can run at once, of functions that have reserved none.
    async fn unreserved_concurrency(&self) -> CallResult<usize>;
    /// Invokes the function with the action `plan`. The inner error is the function's own.
    async fn ask_for_a_plan(&self, function: &str) -> CallResult<Result<(), String>>;
}
