//! AWS credentials, and Signature Version 4.

mod config;
mod context;

use std::{
    fmt,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use aws_lc_rs::digest;
pub use config::{AwsCredentials, AwsIamConfig};
use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, Credential, DefaultCredentialProvider, PayloadHash, RequestSigner, SharedConfig,
    StaticCredentialProvider,
};
use reqsign_core::{Context, SignRequest, Signer};
use tokio::sync::OnceCell;

use crate::{Error, ErrorKind, Result};

/// Signs requests for one AWS service. Its methods must run in a tokio runtime.
pub struct AwsSigner {
    config: AwsIamConfig,
    service: &'static str,
    context: Context,
    /// Caches and renews the credentials. It is created for the region of the first request.
    credentials: OnceCell<Signer<Credential>>,
    has_loaded_credentials: AtomicBool,
}

/// Where a request carries its signature.
#[derive(Debug, Clone, Copy)]
pub enum SignatureLocation {
    /// In the header `Authorization`.
    Header,
    /// In the query, where it is valid for this duration.
    Query(Duration),
}

impl AwsSigner {
    /// Returns a signer, which loads its credentials on first use.
    pub fn new(config: &AwsIamConfig, service: &'static str) -> Result<Self> {
        Ok(Self {
            config: config.clone(),
            service,
            context: context::create_context()?,
            credentials: OnceCell::new(),
            has_loaded_credentials: false.into(),
        })
    }

    /// Returns the configured region, or else `implied_region`, or else that of the environment or the profile.
    pub async fn resolve_region(&self, implied_region: Option<&str>) -> Result<Option<String>> {
        if let Some(region) = self.config.region.as_deref().or(implied_region) {
            return Ok(Some(region.to_owned()));
        }
        let mut files = SharedConfig::new();
        if let Some(profile) = &self.config.profile {
            files = files.with_profile(profile);
        }
        files.resolve_region(&self.context).await.map_err(convert_error)
    }

    /// Returns the head of `request` with its signature.
    pub async fn sign_request(
        &self,
        request: http::Request<&[u8]>,
        region: &str,
        location: SignatureLocation,
    ) -> Result<http::request::Parts> {
        let credential = self.load_credential(region).await?;
        let (mut head, body) = request.into_parts();
        let hash = hex::encode(digest::digest(&digest::SHA256, body));
        head.extensions.insert(PayloadHash::new(hash).map_err(convert_error)?);
        let lifetime = match location {
            SignatureLocation::Header => None,
            SignatureLocation::Query(lifetime) => Some(lifetime),
        };
        let signer = RequestSigner::new(self.service, region);
        signer.sign_request(&self.context, &mut head, Some(&credential), lifetime).await.map_err(convert_error)?;
        Ok(head)
    }

    async fn load_credential(&self, region: &str) -> Result<Credential> {
        let cache = self.credentials.get_or_init(async || self.create_credential_cache(region)).await;
        // The signature is used at once, so the credentials need not last for all of its lifetime.
        let error = match cache.credential_for(None).await {
            Ok(credential) => {
                self.has_loaded_credentials.store(true, Ordering::Relaxed);
                return Ok(credential);
            }
            Err(error) => error,
        };
        let reason = format!("cannot load AWS credentials: {}", describe_error(&error));
        // The default chain reports an unavailable provider as missing credentials.
        let is_outage = error.kind() == reqsign_core::ErrorKind::CredentialInvalid
            && self.has_loaded_credentials.load(Ordering::Relaxed);
        let kind = if is_outage || error.is_retryable() { ErrorKind::Connection } else { ErrorKind::Denied };
        Err(Error::new(kind, reason))
    }

    fn create_credential_cache(&self, region: &str) -> Signer<Credential> {
        let config = &self.config;
        let sts_region = config.sts_region.as_deref().unwrap_or(region);
        let sts_signer = RequestSigner::new("sts", sts_region);
        let source = if let Some(key) = &config.credentials {
            let mut provider = StaticCredentialProvider::new(&key.access_key_id, key.secret_access_key.expose());
            if let Some(token) = &key.session_token {
                provider = provider.with_session_token(token.expose());
            }
            Signer::new(self.context.clone(), provider, sts_signer)
        } else {
            let mut chain = DefaultCredentialProvider::builder();
            if let Some(profile) = &config.profile {
                // A misspelled profile must not select another identity.
                chain = chain.with_profile(profile).no_env().no_ecs().no_imds();
            }
            Signer::new(self.context.clone(), chain.build(), sts_signer)
        };
        let Some(role_arn) = &config.role_arn else { return source };
        let mut role = AssumeRoleCredentialProvider::new(role_arn.clone(), source.clone())
            .with_role_session_name(config.role_session_name.as_deref().unwrap_or("colstream").to_owned())
            .with_region(sts_region.to_owned())
            .with_regional_sts_endpoint();
        if let Some(id) = &config.role_external_id {
            role = role.with_external_id(id.clone());
        }
        source.with_credential_provider(role)
    }
}

impl fmt::Debug for AwsSigner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AwsSigner")
            .field("config", &self.config)
            .field("service", &self.service)
            .finish_non_exhaustive()
    }
}

fn describe_error(error: &reqsign_core::Error) -> String {
    let mut description = error.to_string();
    for detail in error.context().iter().filter(|detail| !detail.starts_with("credential_type")) {
        description.extend(["; ", detail]);
    }
    description
}

fn convert_error(error: reqsign_core::Error) -> Error {
    Error::from_source(ErrorKind::Config, "invalid AWS configuration", error)
}
