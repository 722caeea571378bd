//! Lambda and EventBridge, for `targetsync check`.

use std::time::Duration;

use aws_config::timeout::TimeoutConfig;
use aws_sdk_eventbridge::types::RuleState;
use aws_sdk_lambda::primitives::Blob;
use targetsync_core::model::{CallResult, Fault, FaultKind};
use targetsync_engine::cloud::Page;
use targetsync_engine::installation::{Installation, Mapping, Rule};

use crate::Aws;

/// A little longer than the function may run.
const ANSWER_WITHIN: Duration = Duration::from_secs(70);

impl Installation for Aws {
    async fn mappings(&self, function: &str, page: Option<String>) -> CallResult<Page<Mapping>> {
        let request = aws_sdk_lambda::Client::new(&self.config).list_event_source_mappings();
        let reply = request.function_name(function).set_marker(page).send().await;
        let reply = self.answer("lambda:ListEventSourceMappings", reply)?;
        let items = reply.event_source_mappings().iter().map(|found| Mapping {
            uuid: found.uuid().unwrap_or_default().into(),
            queue_arn: found.event_source_arn().unwrap_or_default().into(),
            is_enabled: found.state() == Some("Enabled"),
        });
        Ok(Page { items: items.collect(), next: reply.next_marker })
    }

    async fn rules_to(&self, target_arn: &str, page: Option<String>) -> CallResult<Page<String>> {
        let request = aws_sdk_eventbridge::Client::new(&self.config).list_rule_names_by_target();
        let reply = request.target_arn(target_arn).set_next_token(page).send().await;
        let reply = self.answer("events:ListRuleNamesByTarget", reply)?;
        Ok(Page { items: reply.rule_names.unwrap_or_default(), next: reply.next_token })
    }

    async fn rule(&self, name: &str) -> CallResult<Rule> {
        let request = aws_sdk_eventbridge::Client::new(&self.config).describe_rule().name(name);
        let rule = self.answer("events:DescribeRule", request.send().await)?;
        let is_enabled =
            matches!(rule.state, Some(RuleState::Enabled | RuleState::EnabledWithAllCloudtrailManagementEvents));
        Ok(Rule { is_enabled, schedule: rule.schedule_expression.filter(|text| !text.is_empty()) })
    }

    async fn unreserved_concurrency(&self) -> CallResult<usize> {
        let request = aws_sdk_lambda::Client::new(&self.config).get_account_settings();
        let limit = self.answer("lambda:GetAccountSettings", request.send().await)?.account_limit;
        let unreserved = limit.and_then(|limit| limit.unreserved_concurrent_executions?.try_into().ok());
        unreserved.ok_or(Fault::new(FaultKind::Other, "BadResponse", "Lambda names no limit"))
    }

    async fn ask(&self, function: &str, action: &str) -> CallResult<Result<String, String>> {
        let config = aws_sdk_lambda::config::Builder::from(&self.config)
            .timeout_config(TimeoutConfig::builder().operation_timeout(ANSWER_WITHIN).build());
        let request = aws_sdk_lambda::Client::from_conf(config.build()).invoke().function_name(function);
        let reply = request.payload(Blob::new(format!(r#"{{"action": "{action}"}}"#))).send().await;
        let reply = self.answer("lambda:InvokeFunction", reply)?;
        let said = String::from_utf8_lossy(reply.payload().map_or(&[], Blob::as_ref)).into_owned();
        Ok(if reply.function_error.is_none() { Ok(said) } else { Err(said) })
    }
}
