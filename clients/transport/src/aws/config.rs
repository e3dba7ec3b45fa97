//! The sources of AWS credentials.

use crate::Secret;

/// The identity and the region of requests to AWS. The default uses AWS's default credential chain.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct AwsIamConfig {
    /// The region. The default is that in an MSK broker's hostname, and otherwise in the environment or the profile.
    pub region: Option<String>,
    /// The profile in AWS's configuration files, which has precedence over credentials in the environment.
    pub profile: Option<String>,
    /// Credentials that replace the default chain.
    pub credentials: Option<AwsCredentials>,
    /// A role that is assumed with the credentials.
    pub role_arn: Option<String>,
    /// The session name of the role. The default is `colstream`.
    pub role_session_name: Option<String>,
    /// The external id that the role's trust policy requires.
    pub role_external_id: Option<String>,
    /// The region of the STS endpoint at which the role is assumed. The default is `region`.
    pub sts_region: Option<String>,
}

/// An AWS access key.
#[derive(Debug, Clone)]
pub struct AwsCredentials {
    /// The id of the key.
    pub access_key_id: String,
    /// The secret of the key.
    pub secret_access_key: Secret,
    /// The session token of a temporary key.
    pub session_token: Option<Secret>,
}
