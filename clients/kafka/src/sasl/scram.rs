//! SCRAM (RFC 5802) as Kafka implements it: with no password normalization and no channel binding.

use std::{num::NonZero, ops::RangeInclusive, sync::Arc};

use aws_lc_rs::{digest, hmac, pbkdf2, rand};
use base64::prelude::{BASE64_STANDARD, Engine};
use colstream_transport::Secret;
use parking_lot::Mutex;

use super::{
    ScramHash, run_blocking,
    session::{Session, build_denial},
};
use crate::{Error, ErrorKind, Result};

/// A lower count would make the password cheap to guess from a proof, and a higher one would block the client.
/// Kafka creates credentials with at most 16,384 iterations, but uses older ones with more.
const ITERATION_COUNTS: RangeInclusive<u32> = 4096..=1_000_000;
const GS2_HEADER: &str = "n,,";

pub(super) struct ScramClient {
    hash: ScramHash,
    username: String,
    password: Secret,
    extensions: &'static str,
    /// All brokers send the same salt, so the slow derivation runs once.
    cache: Mutex<Option<(Derivation, Vec<u8>)>>,
}

/// The parameters from which the salted password is derived.
#[derive(Clone, PartialEq, Eq)]
struct Derivation {
    salt: Vec<u8>,
    iteration_count: NonZero<u32>,
}

/// The client's final message, and what the broker must respond with.
struct Proof {
    message: String,
    server_signature: hmac::Tag,
}

impl ScramClient {
    pub(super) fn new(hash: ScramHash, username: &str, password: &Secret) -> Self {
        let username = username.replace('=', "=3D").replace(',', "=2C");
        Self { hash, username, password: password.clone(), extensions: "", cache: Mutex::default() }
    }

    pub(super) fn from_delegation_token(hash: ScramHash, token_id: &str, hmac: &Secret) -> Self {
        Self { extensions: ",tokenauth=true", ..Self::new(hash, token_id, hmac) }
    }

    pub(super) async fn authenticate(self: &Arc<Self>, session: &mut Session<'_>) -> Result<()> {
        let mut random_bytes = [0; 24];
        rand::fill(&mut random_bytes)
            .map_err(|_| Error::new(ErrorKind::Connection, "cannot generate a SCRAM nonce"))?;
        let nonce = BASE64_STANDARD.encode(random_bytes);
        let challenge = session.exchange(format!("{GS2_HEADER}{}", self.format_first_message(&nonce))).await?;
        let client = self.clone();
        let proof = run_blocking(move || client.compute_proof(&nonce, &challenge)).await??;
        verify_final_message(&session.exchange(proof.message).await?, proof.server_signature)
    }

    fn format_first_message(&self, nonce: &str) -> String {
        format!("n={},r={nonce}{}", self.username, self.extensions)
    }

    fn compute_proof(&self, client_nonce: &str, challenge: &[u8]) -> Result<Proof> {
        let challenge = str::from_utf8(challenge).map_err(|_| build_malformed_error())?;
        let (nonce, derivation) = parse_challenge(challenge).ok_or_else(build_malformed_error)?;
        if nonce.strip_prefix(client_nonce).is_none_or(str::is_empty) {
            return Err(build_denial("the broker's SCRAM nonce does not extend that of the client"));
        }
        if !ITERATION_COUNTS.contains(&derivation.iteration_count.get()) {
            return Err(build_denial(format_args!(
                "the broker requests {} SCRAM iterations; expected {} to {}",
                derivation.iteration_count,
                ITERATION_COUNTS.start(),
                ITERATION_COUNTS.end()
            )));
        }
        let (algorithm, _) = self.get_algorithms();
        let sign = |key: &[u8], data: &str| hmac::sign(&hmac::Key::new(algorithm, key), data.as_bytes());
        let salted_password = self.derive_salted_password(derivation);
        let prefix = format!("c={},r={nonce}", BASE64_STANDARD.encode(GS2_HEADER));
        let transcript = format!("{},{challenge},{prefix}", self.format_first_message(client_nonce));
        let client_key = sign(&salted_password, "Client Key");
        let stored_key = digest::digest(algorithm.digest_algorithm(), client_key.as_ref());
        let signature = sign(stored_key.as_ref(), &transcript);
        let proof: Vec<_> = client_key.as_ref().iter().zip(signature.as_ref()).map(|(key, mask)| key ^ mask).collect();
        Ok(Proof {
            message: format!("{prefix},p={}", BASE64_STANDARD.encode(proof)),
            server_signature: sign(sign(&salted_password, "Server Key").as_ref(), &transcript),
        })
    }

    fn derive_salted_password(&self, derivation: Derivation) -> Vec<u8> {
        let mut cache = self.cache.lock();
        if let Some((cached_derivation, output)) = &*cache
            && *cached_derivation == derivation
        {
            return output.clone();
        }
        let (hmac_algorithm, algorithm) = self.get_algorithms();
        let mut output = vec![0; hmac_algorithm.digest_algorithm().output_len()];
        let password = self.password.expose().as_bytes();
        pbkdf2::derive(algorithm, derivation.iteration_count, &derivation.salt, password, &mut output);
        *cache = Some((derivation, output.clone()));
        output
    }

    fn get_algorithms(&self) -> (hmac::Algorithm, pbkdf2::Algorithm) {
        match self.hash {
            ScramHash::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            ScramHash::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        }
    }
}

/// Returns the nonce and the derivation. A mandatory extension, which precedes them, makes the message invalid.
fn parse_challenge(challenge: &str) -> Option<(&str, Derivation)> {
    let mut attributes = challenge.split(',');
    let nonce = attributes.next()?.strip_prefix("r=")?;
    let salt = BASE64_STANDARD.decode(attributes.next()?.strip_prefix("s=")?).ok()?;
    let iteration_count = attributes.next()?.strip_prefix("i=")?.parse().ok()?;
    Some((nonce, Derivation { salt, iteration_count }))
}

fn verify_final_message(message: &[u8], expected_signature: hmac::Tag) -> Result<()> {
    let message = String::from_utf8_lossy(message);
    let signature = match message.split(',').next().and_then(|attribute| attribute.split_once('=')) {
        Some(("v", signature)) => BASE64_STANDARD.decode(signature).map_err(|_| build_malformed_error())?,
        Some(("e", reason)) => return Err(build_denial(format_args!("{reason:.1000}"))),
        _ => return Err(build_malformed_error()),
    };
    aws_lc_rs::constant_time::verify_slices_are_equal(&signature, expected_signature.as_ref())
        .map_err(|_| build_denial("the broker's SCRAM signature is invalid, so it does not have the credentials"))
}

fn build_malformed_error() -> Error {
    build_denial("the broker's SCRAM message is malformed")
}

#[cfg(test)]
mod tests {
    use super::{ScramClient, ScramHash, verify_final_message};

    // The example of RFC 7677.
    const CLIENT_NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const SALT: &str = "W22ZaJ0SNY7soEsUEjb6gQ==";

    fn create_client() -> ScramClient {
        ScramClient::new(ScramHash::Sha256, "user", &"pencil".into())
    }

    #[test]
    fn the_proof_matches_rfc_7677_after_a_change_of_salt() {
        let client = create_client();
        for salt in ["AAAA", SALT, SALT] {
            let proof = client.compute_proof(CLIENT_NONCE, format!("r={NONCE},s={salt},i=4096").as_bytes()).unwrap();
            let expected = format!("c=biws,r={NONCE},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");
            assert_eq!(proof.message == expected, salt == SALT);
            let result =
                verify_final_message(b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=", proof.server_signature);
            assert_eq!(result.is_ok(), salt == SALT);
        }
    }

    #[test]
    fn an_invalid_challenge_is_rejected() {
        for (challenge, reason) in [
            (format!("r=other,s={SALT},i=4096"), "nonce"),
            (format!("r={CLIENT_NONCE},s={SALT},i=4096"), "nonce"),
            (format!("r={NONCE},s={SALT},i=4095"), "4095 SCRAM iterations"),
            (format!("r={NONCE},s={SALT},i=1000001"), "1000001 SCRAM iterations"),
            (format!("r={NONCE},s={SALT},i=0"), "malformed"),
            (format!("m=x,r={NONCE},s={SALT},i=4096"), "malformed"),
            (format!("r={NONCE},s=!,i=4096"), "malformed"),
            (String::new(), "malformed"),
        ] {
            let error = create_client().compute_proof(CLIENT_NONCE, challenge.as_bytes()).err().unwrap();
            assert!(error.to_string().contains(reason), "{challenge}: {error}");
        }
    }

    #[test]
    fn a_final_message_without_the_signature_is_rejected() {
        let challenge = format!("r={NONCE},s={SALT},i=4096");
        let signature = create_client().compute_proof(CLIENT_NONCE, challenge.as_bytes()).unwrap().server_signature;
        for (message, reason) in [("", "malformed"), ("v=", "signature"), ("e=unknown-user", "unknown-user")] {
            let error = verify_final_message(message.as_bytes(), signature).unwrap_err();
            assert!(error.to_string().contains(reason), "{message}: {error}");
        }
    }
}
