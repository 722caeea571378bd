//! The parts of a deployed stack, as `targetsync check` reads them. The function is built without these calls.

use targetsync_core::model::CallResult;

use crate::cloud::{Connection, Monitor, Page};

/// What makes a function read a queue.
pub struct Mapping {
    pub uuid: String,
    pub queue_arn: String,
    pub is_enabled: bool,
}

pub struct Rule {
    pub is_enabled: bool,
    /// Such as `rate(1 minute)`.
    pub schedule: Option<String>,
}

pub trait Installation: Connection + Monitor {
    async fn mappings(&self, function: &str, page: Option<String>) -> CallResult<Page<Mapping>>;
    /// The names of the rules that send their events to a queue or a function.
    async fn rules_to(&self, target_arn: &str, page: Option<String>) -> CallResult<Page<String>>;
    async fn rule(&self, name: &str) -> CallResult<Rule>;
    /// How many invocations the account can run at once, of functions that have reserved none.
    async fn unreserved_concurrency(&self) -> CallResult<usize>;
    /// Invokes a function with an action, and returns its reply or its own error.
    async fn ask(&self, function: &str, action: &str) -> CallResult<Result<String, String>>;
}
