//! Sorts the SDK's errors into the kinds that the reconciler acts on.

use std::error::Error;

use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};

use targetsync_core::model::{Fault, FaultKind};

/// Stands in for the code of an error reply that is cut short, or that a proxy wrote.
const NO_CODE: &str = "UnknownError";

/// Whether a call changes a group's targets. ELB gives the same codes for a bad read as for a target that it refuses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Write,
    Other,
}

pub fn classify<E: ProvideErrorMetadata + Error + 'static>(
    access: Access,
    action: &str,
    error: &SdkError<E>,
    reached: bool,
) -> Fault {
    let (kind, code, detail) = match error {
        SdkError::ServiceError(reply) => {
            let status = reply.raw().status().as_u16();
            let (code, message) = (error.code().unwrap_or(NO_CODE), error.message().unwrap_or("no message"));
            (kind_of(access, status, code, message), code, message.to_owned())
        }
        SdkError::DispatchFailure(failure) if failure.is_user() => (FaultKind::Other, "BadRequest", root_cause(error)),
        SdkError::DispatchFailure(_) if !reached => (FaultKind::Unreachable, "ConnectionFailed", root_cause(error)),
        SdkError::DispatchFailure(_) => (FaultKind::Passing, "ConnectionFailed", root_cause(error)),
        SdkError::ConstructionFailure(_) => (FaultKind::Other, "BadRequest", root_cause(error)),
        _ => (FaultKind::Passing, "BadResponse", root_cause(error)),
    };
    Fault::new(kind, code, if kind.is_about_targets() { detail } else { format!("{action}: {detail}") })
}

fn kind_of(access: Access, status: u16, code: &str, message: &str) -> FaultKind {
    match code {
        "Throttling" | "ThrottlingException" | "RequestLimitExceeded" | "RequestThrottled" | "DependencyThrottle" => {
            FaultKind::Throttled
        }
        "AccessDenied" | "AccessDeniedException" | "UnauthorizedOperation" => FaultKind::Denied,
        "AuthFailure" | "ExpiredToken" | "InvalidClientTokenId" | "RequestExpired" | "SignatureDoesNotMatch" => {
            FaultKind::BadCredentials
        }
        "TargetGroupNotFound" | "LoadBalancerNotFound" => FaultKind::GroupGone,
        "InvalidInstanceID.NotFound" | "InvalidInstanceID.Malformed" => FaultKind::InstanceGone,
        "TooManyTargets" => FaultKind::GroupFull,
        "InvalidTarget" | "InvalidInstance" | "ValidationError" | "TooManyRegistrationsForTargetId"
            if access == Access::Write =>
        {
            if message.contains("not in a running state") {
                FaultKind::NotRunning
            } else if message.contains("specify an Availability Zone for IP target") {
                FaultKind::NeedsZone
            } else {
                FaultKind::Refused
            }
        }
        _ if status == 429 => FaultKind::Throttled,
        "RequestTimeout" | NO_CODE => FaultKind::Passing,
        _ if status >= 500 => FaultKind::Passing,
        _ => FaultKind::Other,
    }
}

/// The innermost error, on one line. The layers around it only say that a request failed.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let innermost = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    innermost.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_sorted_by_code_then_status() {
        let (read, write) = (Access::Other, Access::Write);
        let stopped = "The following targets are not in a running state and cannot be registered: 'i-a'";
        let no_cross_zone = "When cross-zone load balancing is disabled on this target group, you must specify an Availability Zone for IP target '10.9.0.1' since it is outside of the VPC";
        // With its own zone, this address would be registered for whichever instance has it in the group's VPC.
        let overlap =
            "The IP address '10.0.0.1' is within the VPC, and cannot have its Availability Zone overridden to 'all'";
        for (access, status, code, message, kind) in [
            (read, 503, "RequestLimitExceeded", "", FaultKind::Throttled),
            (read, 400, "Throttling", "", FaultKind::Throttled),
            (read, 400, "DependencyThrottle", "", FaultKind::Throttled),
            (write, 400, NO_CODE, "", FaultKind::Passing),
            (read, 500, "HealthUnavailable", "", FaultKind::Passing),
            (read, 403, "UnauthorizedOperation", "", FaultKind::Denied),
            (read, 400, "LoadBalancerNotFound", "", FaultKind::GroupGone),
            (read, 400, "ValidationError", "", FaultKind::Other),
            (write, 400, "ValidationError", "", FaultKind::Refused),
            (write, 400, "InvalidTarget", stopped, FaultKind::NotRunning),
            (write, 400, "ValidationError", no_cross_zone, FaultKind::NeedsZone),
            (write, 400, "ValidationError", overlap, FaultKind::Refused),
            (write, 400, "TooManyTargets", "", FaultKind::GroupFull),
            (write, 400, "TooManyRegistrationsForTargetId", "", FaultKind::Refused),
        ] {
            assert_eq!(kind_of(access, status, code, message), kind, "{code}");
        }
    }
}
