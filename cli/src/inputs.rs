//! Converts the flags that subcommands share to options, schemas and source builders.

use std::path::{Path, PathBuf};

use colstream::{Builder, Source, import_client_properties};
use colstream_codec::{DecodeOptions, SchemaId};
use colstream_files::{SchemaFile, SchemaLoader, Schemas, read_properties};
use colstream_jobs::Job;
use colstream_schema::{Format, Options, ReaderVersion, WireSchema};

use crate::{
    arguments::{DecodeArguments, JobArguments, OptionArguments, RangeArguments, SchemaArguments},
    failure::{Failure, Result},
};

/// Writer schemas by id.
type Versions = Vec<(SchemaId, WireSchema)>;

pub(crate) struct LoadedSchemas {
    pub(crate) schemas: Schemas,
    /// Whether any file was the JSON of Pulsar's admin API.
    pub(crate) is_pulsar: bool,
}

/// Returns the options of `files` and `pairs`, which take precedence. `url` is the broker that they are for.
pub(crate) fn load_options(files: &[PathBuf], pairs: &[String], url: Option<&str>) -> Result<Options> {
    let mut options = Vec::new();
    for path in files {
        options.extend(import_client_properties(read_properties(path)?, url.unwrap_or_default()));
    }
    for pair in pairs {
        let (name, value) = pair.split_once('=').ok_or_else(|| Failure::usage("`-o` requires `name=value`"))?;
        options.push((name.to_owned(), value.to_owned()));
    }
    Ok(options.into_iter().collect())
}

impl OptionArguments {
    pub(crate) fn load_options(&self, url: Option<&str>) -> Result<Options> {
        load_options(&self.properties, &self.pairs, url)
    }

    pub(crate) fn create_source_builder(&self, url: &str, topics: &[String]) -> Result<Builder<Source>> {
        Ok(select_topics(Source::builder(url).with_options(self.load_options(Some(url))?), topics))
    }
}

fn select_topics(builder: Builder<Source>, topics: &[String]) -> Builder<Source> {
    if topics.is_empty() { builder } else { builder.with_topics(topics) }
}

fn set_flag_options<const N: usize>(options: &mut Options, flags: [(&str, Option<String>); N]) {
    for (name, value) in flags {
        if let Some(value) = value {
            options.set(name, value);
        }
    }
}

impl RangeArguments {
    pub(crate) fn apply_to_options(&self, options: &mut Options) {
        let indexes: Vec<_> = self.partition.iter().map(u16::to_string).collect();
        let flags = [
            ("partitions", (!indexes.is_empty()).then(|| indexes.join(","))),
            ("key", self.key.clone()),
            ("offset", self.offset.clone()),
            ("since", self.since.clone()),
            ("until", self.until.clone()),
            ("last", self.last.map(|count| count.to_string())),
            ("limit", self.limit.map(|count| count.to_string())),
        ];
        set_flag_options(options, flags);
    }
}

impl JobArguments {
    pub(crate) fn is_stream(&self) -> bool {
        self.follow || self.checkpoint.is_some()
    }

    pub(crate) fn to_job(&self) -> Job {
        Job { checkpoint: self.checkpoint.clone(), follows: self.follow }
    }
}

impl DecodeArguments {
    /// Returns `--reader-schema` if it refers to a version, and not to a file.
    fn get_reader_version(&self) -> Option<&str> {
        let text = self.reader_schema.as_deref().filter(|path| !path.exists())?.to_str()?;
        ReaderVersion::parse(text).map(|_| text)
    }
}

impl SchemaArguments {
    /// Returns the options, overridden by the flags that correspond to options.
    pub(crate) fn load_options(&self, url: Option<&str>, decoding: Option<&DecodeArguments>) -> Result<Options> {
        let mut options = self.settings.load_options(url)?;
        let flags = [
            ("framing", self.framing.clone()),
            ("columns", decoding.and_then(|decoding| decoding.columns.clone())),
            ("mode", decoding.and_then(|decoding| decoding.mode.clone())),
            ("readerSchema", decoding.and_then(DecodeArguments::get_reader_version).map(str::to_owned)),
        ];
        set_flag_options(&mut options, flags);
        Ok(options)
    }

    /// Selects `--message` in a file with several types. Any other file is one event type, which may be another.
    fn load_file(&self, path: &Path, format: Option<Format>) -> Result<SchemaFile> {
        let mut loader = SchemaLoader::default();
        loader.format = format;
        loader.include.clone_from(&self.include);
        let Some(name) = &self.message else { return Ok(loader.load(path)?) };
        let mut selecting_loader = loader.clone();
        selecting_loader.message = Some(name.clone());
        Ok(selecting_loader.load(path).or_else(|error| loader.load(path).map_err(|_| error))?)
    }

    /// Loads the files of `--schema`.
    pub(crate) fn load_writer_schemas(&self, format: Option<Format>) -> Result<LoadedSchemas> {
        let mut schemas = Schemas::default();
        schemas.format = format;
        let mut is_pulsar = false;
        for path in &self.schema {
            let numbered = path.to_str().filter(|_| !path.exists()).and_then(|text| text.split_once('='));
            let numbered = numbered.and_then(|(id, path)| Some((Some(SchemaId::parse(id)?), Path::new(path))));
            let (id, path) = numbered.unwrap_or((None, path));
            let file = self.load_file(path, format)?;
            is_pulsar |= file.is_pulsar;
            schemas.writers.push((id, file.schema));
        }
        Ok(LoadedSchemas { schemas, is_pulsar })
    }

    pub(crate) fn load_read_schemas(
        &self,
        decoding: &DecodeArguments,
        implied_format: Option<Format>,
        options: &mut Options,
        decode_options: &mut DecodeOptions,
    ) -> Result<LoadedSchemas> {
        decode_options.message.clone_from(&self.message);
        let LoadedSchemas { mut schemas, is_pulsar } = self.load_writer_schemas(self.format.or(implied_format))?;
        let find_writer = |id: SchemaId| {
            let writer = schemas.writers.iter().find(|(other, _)| *other == Some(id));
            let message = format!("`readerSchema` refers to {id}; specify it with `--schema ID=FILE`");
            writer.map(|(_, schema)| schema.clone()).ok_or_else(|| Failure::usage(message))
        };
        schemas.reader = match (self.load_reader_schema(decoding, schemas.format)?, options.take("readerSchema")) {
            (Some(schema), _) => Some(schema),
            (None, Some(text)) => match ReaderVersion::parse(&text) {
                Some(ReaderVersion::Latest) => {
                    decode_options.uses_latest_as_reader = true;
                    None
                }
                Some(ReaderVersion::Number(id) | ReaderVersion::Version(id) | ReaderVersion::Id(id)) => {
                    Some(find_writer(SchemaId::Number(id.into()))?)
                }
                Some(ReaderVersion::Guid(guid)) => Some(find_writer(SchemaId::Guid(guid))?),
                None => Some(WireSchema::parse(&text, None)?),
            },
            (None, None) => None,
        };
        Ok(LoadedSchemas { schemas, is_pulsar })
    }

    /// Applies `--format`, `--message` and a single `--schema FILE` to `builder`. Also returns each `--schema ID=FILE`.
    pub(crate) fn apply_schema_flags<T>(&self, mut builder: Builder<T>) -> Result<(Builder<T>, Versions)> {
        if let Some(format) = self.format {
            builder = builder.with_value_format(format);
        }
        if let Some(message) = &self.message {
            builder = builder.with_option("valueMessage", message);
        }
        let writers = self.load_writer_schemas(self.format)?.schemas.writers;
        if let [(None, schema)] = &writers[..] {
            return Ok((builder.with_value_schema(schema.clone()), Vec::new()));
        }
        let mut versions = Versions::new();
        for (id, schema) in writers {
            if let Some(id) = id.filter(|id| !matches!(id, SchemaId::Number(number) if u32::try_from(*number).is_err()))
            {
                versions.push((id, schema));
            } else {
                return Err(Failure::usage("specify one `--schema FILE`, or `--schema ID=FILE` for each version"));
            }
        }
        Ok((builder, versions))
    }

    pub(crate) fn create_source_builder(
        &self,
        url: &str,
        topics: &[String],
        decoding: &DecodeArguments,
        options: Options,
    ) -> Result<Builder<Source>> {
        let (mut builder, versions) = self.apply_schema_flags(Source::builder(url).with_options(options))?;
        for (id, schema) in versions {
            builder = builder.with_value_schema_for_id(id, schema);
        }
        if let Some(schema) = self.load_reader_schema(decoding, self.format)? {
            builder = builder.with_reader_schema(schema);
        }
        Ok(select_topics(builder, topics))
    }

    /// A reader schema determines only the output schema, so its format may differ from that of the messages.
    fn load_reader_schema(&self, decoding: &DecodeArguments, format: Option<Format>) -> Result<Option<WireSchema>> {
        let load = |path: &Path| self.load_file(path, format.filter(|&format| format == Format::Json));
        let path = decoding.reader_schema.as_deref().filter(|_| decoding.get_reader_version().is_none());
        Ok(path.map(load).transpose()?.map(|file| file.schema))
    }
}
