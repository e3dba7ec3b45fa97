//! Blocking access to S3, Google Cloud Storage and Azure Blob Storage.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    path::Path,
    sync::Arc,
    time::Duration,
};

use colstream_transport::{BlockingRuntime, Cancellation};
use futures_util::TryStreamExt;
use object_store::{
    BackoffConfig, ClientConfigKey, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, UpdateVersion, WriteMultipart,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    azure::{AzureConfigKey, MicrosoftAzureBuilder},
    gcp::GoogleCloudStorageBuilder,
    path::Path as ObjectPath,
};

/// A larger file is uploaded in parts of this size, which allows 160 GB.
const PART_BYTES: u64 = 16 << 20;
const MAX_PARTS_IN_FLIGHT: usize = 3;
/// A job has its own retries, which it logs.
const RETRY_TIMEOUT: Duration = Duration::from_secs(10);

/// The key of an object, or a prefix, in a bucket.
#[derive(Debug, Clone)]
pub(crate) struct Object {
    bucket: Arc<Bucket>,
    key: ObjectPath,
}

#[derive(Debug)]
struct Bucket {
    url: String,
    store: Box<dyn ObjectStore>,
    runtime: BlockingRuntime,
}

/// Returns the lowercase scheme and the rest of `path`, if it is the URL of an object. `pathlib` collapses the two slashes.
fn split_url(path: &Path) -> Option<(String, &str)> {
    let (scheme, rest) = path.to_str()?.split_once(":/")?;
    let scheme = scheme.to_ascii_lowercase();
    matches!(scheme.as_str(), "s3" | "s3a" | "gs" | "az").then(|| (scheme, rest.trim_start_matches('/')))
}

/// Returns true if `path` starts with `s3://`, `gs://` or `az://`.
pub fn is_object_url(path: &Path) -> bool {
    split_url(path).is_some()
}

impl Object {
    /// Returns `None` for any other path. The key is literal, as in the clouds' own commands.
    pub(crate) fn parse(path: &Path) -> io::Result<Option<Self>> {
        let Some((scheme, rest)) = split_url(path) else { return Ok(None) };
        let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
        // The error quotes nothing, since a user name or a query may be a credential.
        if name.is_empty()
            || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
            || key.contains('?')
        {
            let reason = "it is a URL with more than a bucket and a key; set credentials and the endpoint as environment variables";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, reason));
        }
        let url = format!("{scheme}://{name}");
        let store = create_store(&scheme, &url).map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;
        let runtime = BlockingRuntime::start("colstream-storage", 1).map_err(io::Error::other)?;
        let bucket = Bucket { url, store, runtime };
        Ok(Some(Self { bucket: bucket.into(), key: parse_key(key)? }))
    }

    pub(crate) fn to_url(&self) -> String {
        format!("{}/{}", self.bucket.url, self.key).trim_end_matches('/').to_owned()
    }

    pub(crate) fn join(&self, relative_path: &str) -> io::Result<Self> {
        Ok(Self { bucket: self.bucket.clone(), key: parse_key(&format!("{}/{relative_path}", self.key))? })
    }

    /// Returns the content and its version, or `None` if there is no such object.
    pub(crate) fn get(&self) -> io::Result<Option<(Vec<u8>, UpdateVersion)>> {
        let result = self.call(async {
            let response = self.bucket.store.get(&self.key).await?;
            let version = UpdateVersion { e_tag: response.meta.e_tag.clone(), version: response.meta.version.clone() };
            Ok((response.bytes().await?.to_vec(), version))
        });
        super::ignore_not_found(result)
    }

    /// Fails with `AlreadyExists` if the condition of `mode` does not hold.
    pub(crate) fn put(&self, bytes: Vec<u8>, mode: PutMode) -> io::Result<UpdateVersion> {
        Ok(self.call(self.bucket.store.put_opts(&self.key, bytes.into(), mode.into()))?.into())
    }

    pub(crate) fn download(&self, mut file: &File) -> io::Result<()> {
        let mut stream = self.call(self.bucket.store.get(&self.key))?.into_stream();
        while let Some(bytes) = self.call(stream.try_next())? {
            file.write_all(&bytes)?;
        }
        Ok(())
    }

    /// Replaces the object atomically with the whole of `file`.
    pub(crate) fn upload(&self, mut file: &File) -> io::Result<()> {
        file.rewind()?;
        let read_part = || {
            let mut part = Vec::new();
            file.take(PART_BYTES).read_to_end(&mut part).map(|_| part)
        };
        if file.metadata()?.len() <= PART_BYTES {
            return self.put(read_part()?, PutMode::Overwrite).map(drop);
        }
        let upload = self.call(self.bucket.store.put_multipart(&self.key))?;
        let mut part = read_part()?;
        let mut writer = WriteMultipart::new_with_chunk_size(upload, part.len());
        while !part.is_empty() {
            let result = self.call(async {
                writer.put(part.into());
                writer.wait_for_capacity(MAX_PARTS_IN_FLIGHT).await
            });
            match result.and_then(|()| read_part()) {
                Ok(next) => part = next,
                Err(error) => {
                    let _ = self.call(writer.abort());
                    return Err(error);
                }
            }
        }
        self.call(writer.finish()).map(drop)
    }

    /// Returns the keys under this prefix, relative to it.
    pub(crate) fn list(&self) -> io::Result<Vec<String>> {
        let keys = self.bucket.store.list(Some(&self.key)).map_ok(|object| {
            object
                .location
                .as_ref()
                .strip_prefix(self.key.as_ref())
                .unwrap_or_default()
                .trim_start_matches('/')
                .to_owned()
        });
        self.call(keys.try_collect())
    }

    /// Copies the object, which is atomic, and then deletes it.
    pub(crate) fn rename(&self, target: &Self) -> io::Result<()> {
        self.call(self.bucket.store.rename(&self.key, &target.key)).map_err(|error| {
            // Some servers answer a copy of a missing object with status 400.
            match self.call(self.bucket.store.head(&self.key)) {
                Err(missing) if missing.kind() == io::ErrorKind::NotFound => missing,
                _ => error,
            }
        })
    }

    pub(crate) fn delete(&self) -> io::Result<()> {
        self.call(self.bucket.store.delete(&self.key))
    }

    /// A failure that may be an outage has the kind `NotConnected`.
    fn call<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
        use object_store::Error as StoreError;
        let result = self
            .bucket
            .runtime
            .block_on(&Cancellation::default(), async { Ok::<_, colstream_transport::Error>(request.await) });
        let error = match result.map_err(io::Error::other)? {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let kind = match error {
            StoreError::NotFound { .. } => io::ErrorKind::NotFound,
            StoreError::AlreadyExists { .. } | StoreError::Precondition { .. } => io::ErrorKind::AlreadyExists,
            StoreError::PermissionDenied { .. } | StoreError::Unauthenticated { .. } => io::ErrorKind::PermissionDenied,
            StoreError::Generic { .. } => io::ErrorKind::NotConnected,
            _ => io::ErrorKind::Other,
        };
        Err(io::Error::new(kind, error))
    }
}

fn parse_key(key: &str) -> io::Result<ObjectPath> {
    ObjectPath::parse(key).map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))
}

/// An `http://` endpoint is used as it is configured, as by the clouds' own tools.
fn create_store(scheme: &str, url: &str) -> object_store::Result<Box<dyn ObjectStore>> {
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..BackoffConfig::default() };
    let retry = RetryConfig { backoff, max_retries: 10, retry_timeout: RETRY_TIMEOUT };
    let is_http = |endpoint: Option<String>| endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"));
    Ok(match scheme {
        "gs" => Box::new(GoogleCloudStorageBuilder::from_env().with_url(url).with_retry(retry).build()?),
        "az" => {
            let mut builder = MicrosoftAzureBuilder::from_env().with_url(url).with_retry(retry);
            if is_http(builder.get_config_value(&AzureConfigKey::Endpoint)) {
                builder = builder.with_allow_http(true);
            }
            Box::new(builder.build()?)
        }
        _ => {
            let mut builder = AmazonS3Builder::from_env().with_url(url).with_retry(retry);
            if [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint]
                .iter()
                .any(|key| is_http(builder.get_config_value(key)))
            {
                builder = builder.with_config(AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp), "true");
            }
            Box::new(builder.build()?)
        }
    })
}
