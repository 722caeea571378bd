//! The calls that only the gate and the command line make.

use aws_sdk_ec2::types::Tag;

use super::{Aws, presigned, zones};
use targetsync_core::model::{CallResult, DRAIN_KEY, Fault, FaultKind, InstanceId, TagWrite};
use targetsync_engine::cloud::{BalancerZones, Operator};

impl Operator for Aws {
    async fn tag_drain(&self, ids: &[InstanceId], write: &TagWrite) -> CallResult<()> {
        let ids = Some(ids.iter().map(ToString::to_string).collect());
        let (TagWrite::Set(value) | TagWrite::DeleteIf(value)) = write;
        let tag = Tag::builder().key(DRAIN_KEY).value(value).build();
        if matches!(write, TagWrite::Set(_)) {
            self.answer("ec2:CreateTags", self.ec2().create_tags().set_resources(ids).tags(tag).send().await).map(drop)
        } else {
            self.answer("ec2:DeleteTags", self.ec2().delete_tags().set_resources(ids).tags(tag).send().await).map(drop)
        }
    }

    async fn caller(&self) -> CallResult<String> {
        let request = aws_sdk_sts::Client::new(&self.config).get_caller_identity();
        let arn = self.answer("sts:GetCallerIdentity", request.send().await)?.arn;
        arn.ok_or(Fault::new(FaultKind::Passing, "BadResponse", "STS names no caller"))
    }

    fn is_aws_url(&self, url: &str) -> bool {
        presigned::is_trusted(url, self.config.endpoint_url())
    }

    async fn put(&self, presigned_url: &str, body: &str) -> CallResult<()> {
        presigned::put(presigned_url, body).await
    }

    async fn balancer_zones(&self, balancers: &[&str], are_classic: bool) -> CallResult<BalancerZones> {
        zones::of_balancers(self, balancers, are_classic).await
    }
}
