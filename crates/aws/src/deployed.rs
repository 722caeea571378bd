//! What a process does at its start: it reads the deployed stack's settings, and takes on the lenders' roles.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;

use super::Aws;
use super::lenders::Lender;
use targetsync_core::model::{Account, CallResult, Fault, FaultKind};
use targetsync_engine::cloud::{Connection, DeployedFunction};

/// Every command starts with this call, and most can do without it.
const GIVE_UP_AFTER: Duration = Duration::from_secs(10);

impl Connection for Aws {
    fn borrowing(self, roles: &BTreeMap<Account, String>) -> Self {
        Self { lenders: roles.iter().map(|(account, role)| (account.clone(), Lender::new(role))).collect(), ..self }
    }

    async fn deployed_function(&self, name: &str) -> CallResult<DeployedFunction> {
        let config = aws_sdk_lambda::config::Builder::from(&self.config)
            .retry_config(RetryConfig::standard().with_initial_backoff(Duration::from_millis(200)))
            .timeout_config(TimeoutConfig::builder().operation_timeout(GIVE_UP_AFTER).build());
        let request =
            aws_sdk_lambda::Client::from_conf(config.build()).get_function_configuration().function_name(name);
        let reply = self.answer("lambda:GetFunctionConfiguration", request.send().await)?;
        let unreadable = || Fault::new(FaultKind::Other, "NoSettings", "it shows no environment variables");
        Ok(DeployedFunction {
            arn: reply.function_arn.unwrap_or_default(),
            variables: reply.environment.and_then(|each| each.variables).ok_or_else(unreadable)?.into_iter().collect(),
            log_group: reply.logging_config.and_then(|logging| logging.log_group),
        })
    }
}
