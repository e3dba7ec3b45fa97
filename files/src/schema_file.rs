//! Loads a schema file of any supported format.

mod file_system;

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use colstream_schema::{
    Format, JsonSchema, ProtobufSchema, RowTypes, WireSchema,
    imports::{FileSystem, Imports},
    pulsar::SchemaInfo,
};
use file_system::{LocalFileSystem, resolve_directory, resolve_path};

use crate::{
    CsvOptions, FileError, Input, Result, RowFormat, RowReader, error::InFile, input::get_extension,
    messages::container,
};

/// Loads schema files.
///
/// ```
/// use colstream_files::{SchemaLoader, codec::schema::Format};
///
/// # let examples = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples");
/// let file = SchemaLoader::default().load(&examples.join("orders.avsc"))?;
/// assert_eq!(file.schema.format(), Some(Format::Avro));
/// # Ok::<(), colstream_files::FileError>(())
/// ```
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct SchemaLoader {
    /// The message format. By default it is detected from the file's extension and content.
    pub format: Option<Format>,
    /// The message type of a `.proto` file, a descriptor set, Avro IDL or an Avro protocol.
    pub message: Option<String>,
    /// The directories searched for `.proto` imports, Avro types and `$ref` targets, in addition to the file's own.
    pub include: Vec<PathBuf>,
}

/// A schema that was read from a file.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SchemaFile {
    /// The schema.
    pub schema: WireSchema,
    /// Whether the file was the JSON of Pulsar's admin API.
    pub is_pulsar: bool,
}

impl SchemaLoader {
    /// Sets the message format.
    #[must_use]
    pub fn with_format(self, format: Format) -> Self {
        Self { format: Some(format), ..self }
    }

    /// Sets the message type.
    #[must_use]
    pub fn with_message(self, name: impl Into<String>) -> Self {
        Self { message: Some(name.into()), ..self }
    }

    /// Adds an include directory.
    #[must_use]
    pub fn with_include(mut self, directory: impl Into<PathBuf>) -> Self {
        self.include.push(directory.into());
        self
    }

    /// Loads an Avro schema, IDL file or protocol, a JSON Schema, a Connect schema, Pulsar's admin JSON, `.proto` source,
    /// a descriptor set, or the schema of an Avro container. The result contains all that the file imports.
    pub fn load(&self, path: &Path) -> Result<SchemaFile> {
        for directory in &self.include {
            colstream_schema::check_local_path(directory).in_file("include directory")?;
        }
        let mut input = Input::open(path)?;
        let name = input.name().to_owned();
        let extension = get_extension(path);
        let mut is_pulsar = false;
        let mut message = self.message.as_deref();
        // A descriptor set starts with field 1 (a file), which starts with field 1 (its name).
        let is_descriptor_set = matches!(
            input.head(),
            [0x0a, 0..0x80, 0x0a, 0..0x20, ..]
                | [0x0a, 0x80..=0xff, 0..0x80, 0x0a, ..]
                | [0x0a, 0x80..=0xff, 0x80..=0xff, _, 0x0a, ..]
        );
        let schema = if container::is_container(&input) {
            WireSchema::Avro(container::Container::open(input).in_file(&name)?.schema)
        } else if matches!(RowFormat::from_path(path), Some(RowFormat::Arrow | RowFormat::Parquet))
            && self.format == Some(Format::Json)
        {
            let columns = RowReader::open(input, None, &RowTypes::inferred(), &CsvOptions::default(), None)?.schema();
            WireSchema::Json(JsonSchema::from_arrow(&columns).in_file(&name)?)
        } else if matches!(extension.as_str(), "desc" | "pb" | "binpb" | "protoset" | "fds")
            || (is_descriptor_set && extension != "proto" && extension != "json")
        {
            let mut bytes = Vec::new();
            input.read_to_end(&mut bytes).in_file(&name)?;
            WireSchema::Protobuf(ProtobufSchema::from_descriptor_set(&bytes).in_file(&name)?)
        } else {
            let text = input.read_text()?;
            is_pulsar = SchemaInfo::from_admin_json(&text).is_ok();
            if !is_pulsar && (extension == "proto" || self.format == Some(Format::Protobuf)) {
                WireSchema::Protobuf(self.compile(path, &text).in_file(&name)?)
            } else {
                let include: Vec<_> = self.include.iter().map(|directory| resolve_path(directory)).collect();
                let imports =
                    Imports { file_system: &LocalFileSystem, path: &resolve_directory(path), include: &include };
                let format = self.format.or((extension == "avsc" && !is_pulsar).then_some(Format::Avro));
                let type_name = message.take_if(|_| imports.is_avro_collection(&text));
                imports.parse(&text, format, type_name).in_file(&name)?
            }
        };
        let schema = match (schema, message) {
            (schema, _)
                if let Some(format) = self.format
                    && schema.format() != Some(format) =>
            {
                return Err(FileError::new(
                    &name,
                    format!("the schema does not describe messages of the specified format, `{}`", format.name()),
                ));
            }
            (WireSchema::Protobuf(schema), Some(message)) => {
                WireSchema::Protobuf(schema.with_message(message).in_file(&name)?)
            }
            (_, Some(message)) => {
                return Err(FileError::new(
                    &name,
                    format!("message type `{message}` was specified, but the schema is not a Protobuf schema"),
                ));
            }
            (schema, None) => schema,
        };
        Ok(SchemaFile { schema, is_pulsar })
    }

    fn compile(&self, path: &Path, text: &str) -> colstream_schema::Result<ProtobufSchema> {
        let to_absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let path = to_absolute(path);
        let directories: Vec<_> = self
            .include
            .iter()
            .map(|directory| to_absolute(directory))
            .chain(path.ancestors().skip(1).map(Path::to_owned))
            .collect();
        let file_name = directories
            .iter()
            .find_map(|directory| path.strip_prefix(directory).ok())
            .unwrap_or(&path)
            .to_string_lossy()
            .replace('\\', "/");
        // protox rejects a file name that is absolute or contains `..`.
        ProtobufSchema::compile(&file_name, text, move |name| {
            directories.iter().find_map(|directory| LocalFileSystem.read_file(&directory.join(name))?.ok())
        })
    }
}
