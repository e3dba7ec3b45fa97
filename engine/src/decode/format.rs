//! The configured format of keys or values, for both reads and writes.

use colstream_schema::{Format, Primitive, WireSchema};

use crate::{KeyOrValue, Result, bail};

/// The value of `keyFormat` or `valueFormat`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum PayloadFormat {
    /// Undecoded bytes.
    Raw,
    /// UTF-8 strings.
    String,
    /// One primitive value, with the name of the format.
    Primitive(&'static str, &'static Primitive),
    /// A format with a schema.
    Structured(Format),
}

/// `keyFormat`, `keySchema` and `keyMessage`, or the same for the value.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FormatConfig {
    /// Whether it is for keys or values.
    pub side: KeyOrValue,
    /// The schema of `raw`, `string` or a primitive format, for which no schema store is queried.
    pub scalar_schema: Option<WireSchema>,
    /// The structured format.
    pub format: Option<Format>,
    /// The configured schema.
    pub schema: Option<WireSchema>,
    message_name: Option<String>,
}

impl FormatConfig {
    /// Creates a configuration that specifies nothing.
    pub fn unspecified(side: KeyOrValue) -> Self {
        Self { side, scalar_schema: None, format: None, schema: None, message_name: None }
    }

    /// Creates a configuration, and checks that its parts agree. `message_name` selects one record type.
    pub fn new(
        side: KeyOrValue,
        format: Option<PayloadFormat>,
        schema: Option<WireSchema>,
        message_name: Option<String>,
    ) -> Result<Self> {
        let mut config = Self { message_name, ..Self::unspecified(side) };
        match format {
            Some(PayloadFormat::Raw) => config.scalar_schema = Some(WireSchema::Bytes),
            Some(PayloadFormat::String) => config.scalar_schema = Some(WireSchema::Primitive(Primitive::String(None))),
            Some(PayloadFormat::Primitive(_, kind)) => config.scalar_schema = Some(WireSchema::Primitive(kind.clone())),
            Some(PayloadFormat::Structured(format)) => config.format = Some(format),
            None => {}
        }
        if let Some(schema) = schema {
            if config.scalar_schema.is_some() {
                let side = side.name();
                let format_name = match format {
                    Some(PayloadFormat::Primitive(name, _)) => name,
                    Some(PayloadFormat::Raw) => "raw",
                    _ => "string",
                };
                bail!(InvalidOption, "`{side}Format={format_name}` takes no `{side}Schema`; remove one of them");
            }
            config.schema = Some(config.apply_to_schema(schema)?);
        }
        Ok(config)
    }

    /// Returns true if it specifies one of the formats that have schemas.
    pub fn is_structured(&self) -> bool {
        self.format.is_some() || self.schema.is_some() || self.message_name.is_some()
    }

    /// Returns the name of the only record type to read or write.
    pub fn message_name(&self) -> Option<&str> {
        self.message_name.as_deref()
    }

    /// Checks that `schema` has the configured format, and selects the configured message type.
    pub fn apply_to_schema(&self, schema: WireSchema) -> Result<WireSchema> {
        self.check_format(&schema)?;
        match &self.message_name {
            Some(name) => Ok(schema.with_message(name)?),
            None => Ok(schema),
        }
    }

    /// Checks that `schema` has the configured format.
    pub fn check_format(&self, schema: &WireSchema) -> Result<()> {
        if let Some(format) = self.format
            && schema.format() != Some(format)
        {
            let actual = schema.format().map_or("a primitive", Format::name);
            bail!(Schema, "`{}Format` is {}, and the schema is for {actual}", self.side.name(), format.name());
        }
        Ok(())
    }
}
