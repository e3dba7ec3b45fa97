#![doc = include_str!("../README.md")]

#[cfg(feature = "aws")]
mod aws;
mod cancellation;
mod cipher_list;
mod encrypted_key;
mod error;
mod http;
mod https;
mod key_store;
mod outage;
mod proxy;
mod retry;
#[cfg(feature = "tokio")]
mod runtime;
mod secret;
#[cfg(feature = "tokio")]
mod socket;
mod tls;
mod tls_policy;
mod token;
mod verifier;

#[cfg(feature = "aws")]
pub use aws::{AwsCredentials, AwsIamConfig, AwsSigner, SignatureLocation};
pub use cancellation::Cancellation;
pub use error::{Error, ErrorKind, Result};
pub use http::{Endpoint, HttpClient, HttpConfig, Response, format_basic_authorization, percent_encode};
pub use key_store::{Identity, KeyStore};
pub use outage::OutageLog;
pub use retry::RetryPolicy;
#[cfg(feature = "tokio")]
pub use runtime::BlockingRuntime;
pub use rustls;
pub use secret::Secret;
#[cfg(feature = "tokio")]
pub use socket::{Socket, SocketConnector};
pub use tls::TlsConfig;
pub use tls_policy::{Cipher, TlsPolicy, TlsVersion};
pub use token::{OAuthConfig, TokenProvider, TokenSource};
