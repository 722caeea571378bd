//! One binary: the Lambda function when Lambda starts it, and otherwise the command line.

#[path = "../crates/aws/src/lib.rs"]
mod aws;
#[path = "../crates/cli/src/lib.rs"]
mod cli;
#[path = "../crates/engine/src/cloud.rs"]
mod cloud;
#[path = "../crates/engine/src/gate/mod.rs"]
mod gate;
#[path = "../crates/lambda/src/lib.rs"]
mod lambda;
#[path = "../crates/core/src/model/mod.rs"]
mod model;
#[path = "../crates/core/src/plan/mod.rs"]
mod plan;
#[path = "../crates/engine/src/reconcile/mod.rs"]
mod reconcile;
#[path = "../crates/engine/src/settings.rs"]
mod settings;
#[cfg(test)]
#[path = "../crates/sim/src/lib.rs"]
mod sim;
#[path = "../crates/core/src/text.rs"]
mod text;

use std::process::ExitCode;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    if std::env::args_os().len() > 1 || std::env::var_os("AWS_LAMBDA_RUNTIME_API").is_none() {
        return Box::pin(cli::main(aws::Aws::for_person)).await;
    }
    Box::pin(lambda::serve(aws::Aws::for_function)).await.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
