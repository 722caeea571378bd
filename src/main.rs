//! One binary: the Lambda function when Lambda starts it, and otherwise the command line.

use std::process::ExitCode;

use targetsync_aws::Aws;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    if std::env::args_os().len() > 1 || std::env::var_os("AWS_LAMBDA_RUNTIME_API").is_none() {
        return command_line().await;
    }
    Box::pin(targetsync_lambda::serve(Aws::for_function)).await.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

#[cfg(feature = "cli")]
async fn command_line() -> ExitCode {
    Box::pin(targetsync_cli::main(Aws::for_person)).await
}

#[cfg(not(feature = "cli"))]
async fn command_line() -> ExitCode {
    eprintln!("error: this build is the Lambda function alone, and has no command line");
    ExitCode::FAILURE
}
