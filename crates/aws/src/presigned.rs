//! Sends an answer to the presigned URL at which CloudFormation awaits it.

use aws_smithy_runtime_api::client::http::HttpConnector;
use aws_smithy_types::body::SdkBody;
use http::uri::Scheme;
use http::{Request, Uri};

use super::faults::root_cause;
use super::transport;
use targetsync_core::model::{CallResult, Fault, FaultKind};

/// Those of every partition: commercial and GovCloud, China, the European Sovereign Cloud, and the four isolated ones.
const DOMAINS: [&str; 7] = [
    ".amazonaws.com",
    ".amazonaws.com.cn",
    ".amazonaws.eu",
    ".c2s.ic.gov",
    ".sc2s.sgov.gov",
    ".cloud.adc-e.uk",
    ".csp.hci.ic.gov",
];

/// Whoever may invoke the gate chooses the URL, and must not have the function call just any host.
pub fn is_trusted(url: &str, endpoint: Option<&str>) -> bool {
    let Ok(url) = url.parse::<Uri>() else { return false };
    let Some(authority) = url.authority() else { return false };
    let is_the_endpoint = |endpoint: Uri| (endpoint.scheme(), endpoint.authority()) == (url.scheme(), Some(authority));
    let (host, is_host_alone) = (authority.host().to_lowercase(), authority.as_str() == authority.host());
    let is_aws = url.scheme() == Some(&Scheme::HTTPS) && is_host_alone && DOMAINS.iter().any(|end| host.ends_with(end));
    is_aws || endpoint.and_then(|text| text.parse().ok()).is_some_and(is_the_endpoint)
}

/// It has no content type, since the URL's signature covers none. An answer comes minutes after the last one, so it
/// gets a connection of its own.
pub async fn put(url: &str, body: &str) -> CallResult<()> {
    let fault = |kind, why: String| Fault::new(kind, "AnswerNotSent", format!("CloudFormation got no answer: {why}"));
    let connector = transport::roots(transport::system_bundle).and_then(transport::single_connector);
    let request = Request::put(url).body(SdkBody::from(body)).ok().and_then(|request| request.try_into().ok());
    let request = request.ok_or_else(|| fault(FaultKind::Other, "ResponseURL is malformed".into()))?;
    let reply = connector.map_err(|why| fault(FaultKind::Other, why))?.call(request).await;
    match reply.map_err(|error| fault(FaultKind::Passing, root_cause(&error)))?.status().as_u16() {
        200..300 => Ok(()),
        status @ (408 | 429 | 500..) => Err(fault(FaultKind::Passing, format!("ResponseURL gave HTTP {status}"))),
        status => Err(fault(FaultKind::Other, format!("ResponseURL gave HTTP {status}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_https_on_aws_own_domain_or_the_configured_endpoint_is_trusted() {
        for (url, expected) in [
            ("https://answers.s3.eu-west-1.amazonaws.com/a%7Cb?X-Amz-Signature=1", true),
            ("https://answers.s3.cn-north-1.amazonaws.com.cn/a", true),
            ("https://answers.s3.us-iso-east-1.c2s.ic.gov/a", true),
            ("https://answers.s3.us-isob-east-1.sc2s.sgov.gov/a", true),
            ("https://answers.s3.eu-isoe-west-1.cloud.adc-e.uk/a", true),
            ("https://answers.s3.us-isof-south-1.csp.hci.ic.gov/a", true),
            ("https://answers.ic.gov/a", false),
            ("http://127.0.0.1:4566/answer", true),
            ("http://127.0.0.1:4567/answer", false),
            ("https://127.0.0.1:4566/answer", false),
            ("http://answers.s3.amazonaws.com/a", false),
            ("https://answers.s3.amazonaws.com:8443/a", false),
            ("https://s3.amazonaws.com.example.org/a", false),
            ("https://notamazonaws.com/a", false),
            ("https://s3.amazonaws.com@example.org/a", false),
            ("https://example.org/.amazonaws.com", false),
            ("", false),
        ] {
            assert_eq!(is_trusted(url, Some("http://127.0.0.1:4566/")), expected, "{url}");
        }
        assert!(!is_trusted("http://127.0.0.1:4566/answer", None));
    }
}
