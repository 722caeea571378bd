//! The calls that only the gate and the command line make.

use aws_sdk_ec2::types::Tag;

use super::{Aws, presigned, zones};
use targetsync_core::model::{CallResult, Fault, FaultKind, InstanceId, TagWrite};
use targetsync_engine::cloud::{BalancerZones, Operator};

impl Aws {
    async fn send_tag(&self, key: &str, ids: &[InstanceId], write: &TagWrite, dry_run: Option<bool>) -> CallResult<()> {
        let ids = Some(ids.iter().map(ToString::to_string).collect());
        let (TagWrite::Set(value) | TagWrite::DeleteIf(value)) = write;
        let tag = Tag::builder().key(key).value(value).build();
        if matches!(write, TagWrite::Set(_)) {
            let request = self.ec2().create_tags().set_resources(ids).tags(tag).set_dry_run(dry_run);
            self.answer("ec2:CreateTags", request.send().await).map(drop)
        } else {
            let request = self.ec2().delete_tags().set_resources(ids).tags(tag).set_dry_run(dry_run);
            self.answer("ec2:DeleteTags", request.send().await).map(drop)
        }
    }
}

impl Operator for Aws {
    async fn tag(&self, key: &str, ids: &[InstanceId], write: &TagWrite) -> CallResult<()> {
        self.send_tag(key, ids, write, None).await
    }

    async fn may_tag(&self, key: &str, id: &InstanceId, write: &TagWrite) -> CallResult<()> {
        match self.send_tag(key, std::slice::from_ref(id), write, Some(true)).await {
            Err(fault) if fault.code == "DryRunOperation" => Ok(()),
            answer => answer,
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
