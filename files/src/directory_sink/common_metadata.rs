//! `_common_metadata`: a Parquet file with no rows that has the merged schema of a directory.

use std::io;

use arrow_schema::Schema;
use colstream_schema::merge_schemas;
use object_store::PutMode;

use super::{claims::lock_directory, staging::Staging};
use crate::{Result, error::InFile, rows::parquet, storage::Location};

pub(super) const COMMON_METADATA: &str = "_common_metadata";

/// Merges `schema` into the file. Streams that share the directory take turns, by its lock or by conditional puts.
pub(super) fn update_common_metadata(directory: &Location, schema: &Schema) -> Result<()> {
    let _directory_lock = lock_directory(directory)?;
    let file = directory.join(COMMON_METADATA)?;
    let merge = |existing: Option<Vec<u8>>| {
        let mut merged = parquet::stored_schema(schema)?;
        if let Some(bytes) = existing {
            let existing = parquet::read_schema(bytes)?;
            merged = merge_schemas(&existing, &merged);
            if merged.fields() == existing.fields() {
                return Ok(None);
            }
        }
        parquet::encode_schema(merged).map(Some)
    };
    let Location::Object(object) = &file else {
        let Some(bytes) = merge(file.read()?).in_file(&file.to_string())? else { return Ok(()) };
        let staged_path = Staging::for_local_file(COMMON_METADATA.to_owned()).get_staged_path(0);
        directory.join(&staged_path)?.create_output()?.write_bytes(&bytes)?;
        return directory.move_file(&staged_path, COMMON_METADATA).map(drop);
    };
    loop {
        let (existing, version) = file.add_name(object.get())?.unzip();
        let Some(bytes) = merge(existing).in_file(&file.to_string())? else { return Ok(()) };
        match object.put(bytes, version.map_or(PutMode::Create, PutMode::Update)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            result => return file.add_name(result.map(drop)),
        }
    }
}
