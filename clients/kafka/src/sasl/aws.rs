//! Amazon MSK's IAM authentication: a presigned `kafka-cluster:Connect` request, as JSON or as a bearer token.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use colstream_transport::{self as transport, AwsIamConfig, AwsSigner, SignatureLocation};
use serde_json::json;

use super::session::build_denial;
use crate::{Error, Result, error::fail};

const SERVICE: &str = "kafka-cluster";
const SIGNATURE_LIFETIME: Duration = Duration::from_mins(15);
const USER_AGENT: &str = concat!("colstream-", env!("CARGO_PKG_VERSION"));

pub(super) struct MskSigner(AwsSigner);

impl MskSigner {
    pub(super) fn new(config: &AwsIamConfig) -> Result<Self> {
        Ok(Self(AwsSigner::new(config, SERVICE)?))
    }

    /// Returns the message of the mechanism `AWS_MSK_IAM`, which is valid only for the broker `host`.
    pub(super) async fn create_payload(&self, host: &str) -> Result<String> {
        let region = self.resolve_region(host).await?;
        let uri = self.presign(host, &region).await?;
        let mut payload = json!({"version": "2020_10_22", "host": host, "user-agent": USER_AGENT});
        for (name, value) in url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
            payload[name.to_lowercase()] = value.into();
        }
        Ok(payload.to_string())
    }

    /// Returns the token for OAUTHBEARER, which is valid in the region of the broker `host`.
    pub(super) async fn create_token(&self, host: &str) -> Result<String> {
        let region = self.resolve_region(host).await?;
        let uri = self.presign(&format!("kafka.{region}.amazonaws.com"), &region).await?;
        Ok(BASE64_URL_SAFE_NO_PAD.encode(format!("{uri}&User-Agent={USER_AGENT}")))
    }

    async fn presign(&self, host: &str, region: &str) -> Result<http::Uri> {
        let Ok(request) = http::Request::get(format!("https://{host}/?Action=kafka-cluster%3AConnect")).body(&[][..])
        else {
            fail!(Config, "cannot sign a request for MSK, since `{host}` is not a valid hostname");
        };
        let result = self.0.sign_request(request, region, SignatureLocation::Query(SIGNATURE_LIFETIME)).await;
        Ok(result.map_err(convert_error)?.uri)
    }

    async fn resolve_region(&self, host: &str) -> Result<String> {
        match self.0.resolve_region(parse_region(host)).await? {
            Some(region) => Ok(region),
            None => fail!(Config, "the hostname `{host}` contains no AWS region; set the variable AWS_REGION"),
        }
    }
}

/// Returns the region in a hostname such as `b-1.name.id.c2.kafka.eu-west-1.amazonaws.com`.
fn parse_region(host: &str) -> Option<&str> {
    let host = host.trim_end_matches('.');
    let prefix = [".amazonaws.com", ".amazonaws.com.cn"].iter().find_map(|suffix| host.strip_suffix(suffix))?;
    let mut labels = prefix.rsplit('.');
    let region = labels.next()?;
    labels.next()?.starts_with("kafka").then_some(region)
}

fn convert_error(error: transport::Error) -> Error {
    if error.kind() == transport::ErrorKind::Denied { build_denial(error) } else { error.into() }
}

#[cfg(test)]
mod tests {
    use super::parse_region;

    #[test]
    fn the_region_is_parsed_from_the_hostnames_of_msk() {
        for (host, expected) in [
            ("b-1.orders.x1y2z3.c2.kafka.eu-west-1.amazonaws.com", Some("eu-west-1")),
            ("boot-x1y2z3.c1.kafka-serverless.us-east-2.amazonaws.com.", Some("us-east-2")),
            ("b-2.orders.x1y2z3.c3.kafka.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
            ("orders-1.elb.eu-west-1.amazonaws.com", None),
            ("kafka.eu-west-1.example.com", None),
            ("127.0.0.1", None),
        ] {
            assert_eq!(parse_region(host), expected, "{host}");
        }
    }
}
