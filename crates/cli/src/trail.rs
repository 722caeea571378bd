//! Where to look for who changed an instance's tags or targets.

use serde::Serialize;

use super::Context;
use targetsync_core::command_line::CommandLine;
use targetsync_core::model::InstanceId;
use targetsync_core::text::inert;

#[derive(Serialize)]
pub struct Trail {
    /// A shell command.
    cloudtrail: String,
    /// For CloudWatch Logs Insights.
    log_query: String,
    log_group: Option<String>,
}

impl Trail {
    pub fn of<C>(context: &Context<C>, id: &InstanceId) -> Self {
        let attribute = format!("AttributeKey=ResourceName,AttributeValue={id}");
        let columns = "Events[].[EventTime,EventName,Username]";
        let arguments = ["--lookup-attributes", &attribute, "--query", columns, "--output", "table"];
        Self {
            cloudtrail: CommandLine::aws(["cloudtrail", "lookup-events"]).and(arguments).to_string(),
            log_query: format!(
                "filter instance = \"{id}\" | fields @timestamp, kind, action, group, reason | sort @timestamp desc"
            ),
            log_group: context.stack.log_group.clone(),
        }
    }

    pub fn render(&self) -> String {
        let log = self.log_group.as_deref().map_or("the function's log".into(), inert);
        let (cloudtrail, query) = (inert(&self.cloudtrail), &self.log_query);
        format!(
            "\nWho changed its tags or its state:\n  {cloudtrail}\nWhat the deployed functions did, in Logs Insights on {log} (commands log nothing there):\n  {query}\n"
        )
    }
}
