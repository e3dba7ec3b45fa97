//! The I/O and the cryptography that reqsign's credential providers and its signer call.

use std::{process::Command, time::Duration};

use aws_lc_rs::{digest, hmac};
use bytes::Bytes;
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, OsEnv, Result, Sleep, crypto::CryptoProvider,
};

use crate::{HttpClient, HttpConfig, TlsConfig};

/// Outside EC2, the default chain ends with a connection attempt that gets no response.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
struct Adapter(HttpClient);

pub(super) fn create_context() -> crate::Result<Context> {
    let config =
        HttpConfig { connect_timeout: CONNECT_TIMEOUT, request_timeout: REQUEST_TIMEOUT, ..HttpConfig::default() };
    let adapter = Adapter(HttpClient::new(TlsConfig::default(), config)?);
    Ok(Context::new()
        .with_env(OsEnv)
        .with_file_read(adapter.clone())
        .with_http_send(adapter.clone())
        .with_command_execute(adapter.clone())
        .with_sleep(adapter.clone())
        .with_crypto(adapter))
}

/// reqsign recognizes a missing file by the `io::Error` that is the source.
async fn run_io<T: Send + 'static, E: std::error::Error + Send + Sync + 'static>(
    call: impl FnOnce() -> std::result::Result<T, E> + Send + 'static,
) -> Result<T> {
    let result = tokio::task::spawn_blocking(call).await.map_err(|error| Error::unexpected(error.to_string()))?;
    result.map_err(|error| Error::unexpected(error.to_string()).with_source(error))
}

impl FileRead for Adapter {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        let path = path.to_owned();
        run_io(move || std::fs::read(path)).await
    }
}

impl HttpSend for Adapter {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        let client = self.0.clone();
        let result = run_io(move || client.execute(request.map(Vec::from))).await;
        Ok(result.map_err(|error| error.set_retryable(true))?.map(Bytes::from))
    }
}

impl CommandExecute for Adapter {
    async fn command_execute<'a>(&'a self, program: &'a str, arguments: &'a [&'a str]) -> Result<CommandOutput> {
        let mut command = Command::new(program);
        command.args(arguments);
        let output = run_io(move || command.output()).await?;
        Ok(CommandOutput { status: output.status.code().unwrap_or(-1), stdout: output.stdout, stderr: output.stderr })
    }
}

impl Sleep for Adapter {
    async fn sleep(&self, duration: Duration) -> Result<()> {
        tokio::time::sleep(duration).await;
        Ok(())
    }
}

impl CryptoProvider for Adapter {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        to_array(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        to_array(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        to_array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        to_array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }
}

fn to_array<const N: usize>(hash: impl AsRef<[u8]>) -> Result<[u8; N]> {
    hash.as_ref().try_into().map_err(|_| Error::unexpected("a hash has the wrong length"))
}
