//! The requests that carry SASL messages, and the lifetime of the resulting session.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{SaslAuthenticateRequest, SaslHandshakeRequest},
    protocol::StrBytes,
};
use tokio::time::Instant;

use crate::{
    Error, ErrorKind, Result,
    error::{check_code, fail},
    net::{Connection, LATEST_VERSION},
};

/// After version 0, SASL messages would have no Kafka framing.
const HANDSHAKE_VERSION: i16 = 1;
/// A broker may report a lifetime that overflows an `Instant`.
const MAX_LIFETIME: Duration = Duration::from_hours(24 * 365);

/// One authentication on a connection.
pub(super) struct Session<'a> {
    connection: &'a mut Connection,
    /// The time from which the session must be renewed, according to the last response.
    pub(super) renewal_time: Option<Instant>,
}

impl<'a> Session<'a> {
    /// Selects `mechanism` with a handshake.
    pub(super) async fn start(connection: &'a mut Connection, mechanism: &'static str) -> Result<Self> {
        let is_renewal = connection.needs_reauthentication();
        let request = SaslHandshakeRequest::default().with_mechanism(mechanism.into());
        let reply = connection.exchange(HANDSHAKE_VERSION, |_| request).await?;
        if reply.version != HANDSHAKE_VERSION {
            fail!(Protocol, "the broker does not support SaslHandshake version 1; SASL requires Kafka 1.0 or later");
        }
        match ResponseError::try_from_code(reply.body.error_code) {
            Some(ResponseError::UnsupportedSaslMechanism) => {
                let names: Vec<_> = reply.body.mechanisms.iter().map(StrBytes::as_str).collect();
                Err(build_denial(format_args!(
                    "the broker does not enable the SASL mechanism {mechanism}; set `kafka.sasl.mechanism` to one of: {}",
                    names.join(", ")
                )))
            }
            // A broker allows one renewal a second on a connection. A new connection has no such limit.
            Some(ResponseError::IllegalSaslState) if is_renewal => {
                fail!(Connection, "the broker did not renew the SASL session")
            }
            Some(ResponseError::IllegalSaslState) => {
                Err(build_denial("the port does not use SASL; check it and `kafka.security.protocol`"))
            }
            _ => {
                check_code(reply.body.error_code)?;
                Ok(Self { connection, renewal_time: None })
            }
        }
    }

    /// Sends one SASL message and returns the broker's, which may be empty.
    pub(super) async fn exchange(&mut self, message: impl Into<Bytes>) -> Result<Bytes> {
        let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
        let request_time = Instant::now();
        let response = self.connection.exchange(LATEST_VERSION, |_| request).await?.body;
        if let Some(code) = ResponseError::try_from_code(response.error_code) {
            return Err(convert_error(code, response.error_message.as_deref().unwrap_or_default()));
        }
        self.renewal_time = compute_renewal_delay(response.session_lifetime_ms).map(|delay| request_time + delay);
        Ok(response.auth_bytes)
    }
}

/// Returns the error for credentials that a retry would not make valid.
pub(super) fn build_denial(reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Denied, format_args!("authentication failed: {reason}"))
}

fn convert_error(code: ResponseError, message: &str) -> Error {
    let reason = message.trim_start_matches("Authentication failed: ");
    // Amazon MSK reports its limit on the connection rate with the code for invalid credentials.
    let error = if code.is_retriable() || reason.contains("Too many connects") {
        Error::new(ErrorKind::Connection, format_args!("the broker cannot authenticate now: {reason:.1000} ({code})"))
    } else if reason.is_empty() {
        build_denial(code)
    } else {
        build_denial(format_args!("{reason:.1000}"))
    };
    error.with_code(code)
}

/// Returns 85% to 95% of the lifetime, so that connections do not renew together. A lifetime of 0 is unlimited.
fn compute_renewal_delay(lifetime_millis: i64) -> Option<Duration> {
    let millis = u64::try_from(lifetime_millis).ok().filter(|millis| *millis > 0)?;
    Some(Duration::from_millis(millis).min(MAX_LIFETIME).mul_f64(0.85 + 0.1 * fastrand::f64()))
}

#[cfg(test)]
mod tests {
    use super::{ErrorKind, MAX_LIFETIME, ResponseError, compute_renewal_delay, convert_error};

    #[test]
    fn a_session_is_renewed_at_85_to_95_percent_of_its_lifetime() {
        fastrand::seed(1);
        let delays: Vec<_> = (0..1000).map(|_| compute_renewal_delay(1000).unwrap().as_millis()).collect();
        assert_eq!((delays.iter().min(), delays.iter().max()), (Some(&850), Some(&949)));
        assert_eq!(compute_renewal_delay(0), None);
        assert_eq!(compute_renewal_delay(-1), None);
        assert!(compute_renewal_delay(i64::MAX).unwrap() < MAX_LIFETIME);
    }

    #[test]
    fn only_an_overloaded_broker_is_retried() {
        let get_kind = |message| convert_error(ResponseError::SaslAuthenticationFailed, message).kind();
        assert_eq!(get_kind("[6f1c]: Access denied"), ErrorKind::Denied);
        assert_eq!(get_kind("[6f1c]: Too many connects"), ErrorKind::Connection);
    }
}
