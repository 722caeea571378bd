//! One binary: the Lambda function when Lambda starts it, and otherwise the command line.

mod aws;
mod cli;
mod cloud;
mod gate;
mod lambda;
mod model;
mod plan;
mod reconcile;
mod settings;
#[cfg(test)]
mod sim;
mod text;

use std::process::ExitCode;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    if std::env::args_os().len() > 1 || std::env::var_os("AWS_LAMBDA_RUNTIME_API").is_none() {
        return Box::pin(cli::main(aws::Aws::for_person)).await;
    }
    Box::pin(lambda::serve(aws::Aws::for_function)).await.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
