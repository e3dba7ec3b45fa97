//! The options of an output directory.

use std::{num::NonZero, time::Duration};

use colstream_engine::{Error, ErrorKind, Result};
use colstream_schema::Options;

use crate::{Compression, CsvOptions, Partitioning, RowFormat};

/// The format and the size limits of the files that a [`DirectorySink`](super::DirectorySink) writes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DirectorySinkOptions {
    /// The row format.
    pub format: RowFormat,
    /// The options that apply if `format` is CSV.
    pub csv: CsvOptions,
    /// `compression`.
    pub compression: Option<Compression>,
    /// `partitionBy`.
    pub partitioning: Partitioning,
    /// `maxFileBytes`: the size at which a file is closed.
    pub max_bytes: u64,
    /// `maxFileSeconds`: the age at which a file is closed.
    pub max_duration: Duration,
}

impl DirectorySinkOptions {
    /// Returns the defaults for `format`: a file is closed at 128 MiB or after 60 seconds.
    pub fn new(format: RowFormat) -> Self {
        Self {
            format,
            csv: CsvOptions::default(),
            compression: None,
            partitioning: Partitioning::default(),
            max_bytes: 128 << 20,
            max_duration: Duration::from_mins(1),
        }
    }

    /// Takes `compression`, `partitionBy`, `maxFileBytes` and `maxFileSeconds`.
    pub fn from_options(options: &mut Options, format: RowFormat, csv: CsvOptions) -> Result<Self> {
        let parse_partitioning =
            |list: String| list.parse().map_err(|reason| Error::new(ErrorKind::InvalidOption, reason));
        let defaults = Self::new(format);
        Ok(Self {
            format,
            csv,
            compression: Compression::from_options(options, format)?,
            partitioning: options
                .take_non_blank("partitionBy")
                .map(parse_partitioning)
                .transpose()?
                .unwrap_or_default(),
            max_bytes: options.take_number("maxFileBytes")?.map_or(defaults.max_bytes, NonZero::<u64>::get),
            max_duration: options.take_number("maxFileSeconds")?.map_or(defaults.max_duration, Duration::from_secs),
        })
    }
}
