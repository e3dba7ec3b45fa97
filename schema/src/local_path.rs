//! Rejects a URL where a local path is expected. The file system would accept `s3://lake/x` as a directory named `s3:`.

use std::path::Path;

use crate::{Result, SchemaError};

/// Returns an error if `path` starts with a URL scheme, a colon and a slash.
///
/// One slash is enough, because Hadoop writes `file:/x` and Python's `pathlib` collapses `//`.
pub fn check_local_path(path: &Path) -> Result<()> {
    let text = path.to_string_lossy();
    let Some((scheme, rest)) = text.split_once(":/") else { return Ok(()) };
    // A single letter is a Windows drive.
    let is_scheme = scheme.len() > 1
        && scheme.starts_with(|first: char| first.is_ascii_alphabetic())
        && scheme.chars().all(|character| character.is_ascii_alphanumeric() || "+-.".contains(character));
    if !is_scheme {
        return Ok(());
    }
    // The user information and the query may hold credentials.
    let location = rest.trim_start_matches('/');
    let slashes = &rest[..rest.len() - location.len()];
    let location = location.rsplit('@').next().and_then(|host| host.split('?').next()).unwrap_or_default();
    let remedy = if scheme.eq_ignore_ascii_case("file") {
        "specify the path without `file:`".to_owned()
    } else {
        format!("specify a local or mounted path (an absolute one for a directory named `{scheme}:`)")
    };
    Err(SchemaError::option(format_args!(
        "`{scheme}:/{slashes}{location}` is a URL, which is not supported here; {remedy}"
    )))
}
