//! Refuses a reply that is cut short or is not AWS's.
//!
//! The SDK reads a list that stops early as a shorter list, and any 200 as a successful write.

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::interceptors::Intercept;
use aws_smithy_runtime_api::client::interceptors::context::AfterDeserializationInterceptorContextRef;
use aws_smithy_runtime_api::client::orchestrator::Metadata;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_types::config_bag::ConfigBag;

#[derive(Debug)]
pub struct WholeReply;

impl Intercept for WholeReply {
    fn name(&self) -> &'static str {
        "WholeReply"
    }

    fn read_after_deserialization(
        &self,
        context: &AfterDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let (response, operation) = (context.response(), config.load::<Metadata>().map_or("", Metadata::name));
        if response.status().is_success() && !is_whole(response.body().bytes().unwrap_or_default(), operation) {
            return Err("the reply is cut short, or is not from AWS".into());
        }
        Ok(())
    }
}

/// Text in XML cannot hold a `<`, so only the end of the document closes its root.
fn is_whole(body: &[u8], operation: &str) -> bool {
    body.trim_ascii_end().ends_with(format!("</{operation}Response>").as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_reply_to_the_call_is_an_answer() {
        let reply = b"<?xml version='1.0'?><DescribeTagsResponse><tagSet><item/></tagSet></DescribeTagsResponse>\n";
        assert!(is_whole(reply, "DescribeTags"));
        assert!((0..reply.len() - 1).all(|length| !is_whole(&reply[..length], "DescribeTags")));
        assert!(!is_whole(reply, "RegisterTargets") && !is_whole(b"<html>OK</html>", "RegisterTargets"));
    }
}
