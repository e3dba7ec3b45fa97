//! Encoders for several event types whose schemas and ids are configured.

use colstream_schema::{Table, TableOptions, TypeIdentity, WireSchema};

use super::Encoder;
use crate::{CodecError, Framing, Result, SchemaId};

#[derive(Debug, Clone)]
pub(super) struct EventSchemas {
    schemas: Vec<(Option<SchemaId>, WireSchema)>,
    framing: Framing,
}

impl EventSchemas {
    pub(super) fn create_encoder(&self, type_name: &str) -> Result<Encoder> {
        let select_type =
            |(id, schema): &(Option<SchemaId>, WireSchema)| Some((*id, schema.with_message(type_name).ok()?));
        match self.schemas.iter().find_map(select_type) {
            Some((id, schema)) => Encoder::new(&schema)?.with_framing(self.framing, id),
            None => Err(CodecError::config(format_args!("no schema defines the event type `{type_name}`"))),
        }
    }
}

impl Encoder {
    /// Creates an encoder for one schema, or for the [rows of several event types](crate::EventRows): those of
    /// several schemas or, with [`Framing::Confluent`], of a Protobuf file whose message type is not selected.
    pub fn for_schemas(schemas: &[(Option<SchemaId>, WireSchema)], framing: Framing) -> Result<Self> {
        let types = list_types(schemas, framing)?;
        if let [(id, only)] = &types[..] {
            return Self::new(only)?.with_framing(framing, *id);
        }
        if framing == Framing::Bare {
            return Err(CodecError::config(
                "several schemas require a `framing` that identifies each message's schema",
            ));
        }
        let type_schemas: Vec<_> = types.iter().map(|(_, schema)| schema).collect();
        if TypeIdentity::FullName.group_versions(&type_schemas, &TableOptions::default()).len() != types.len() {
            return Err(CodecError::config(
                "each schema must be a record of another name; specify one version of each",
            ));
        }
        for (id, schema) in &types {
            Self::new(schema)?.with_framing(framing, *id)?;
        }
        let event_schemas = Some(EventSchemas { schemas: schemas.to_vec(), framing });
        Ok(Self { event_schemas, ..Self::new(&WireSchema::Bytes)? })
    }

    /// Returns the columns that it encodes, by which rows in a text format are parsed.
    pub fn create_table(&self, options: &TableOptions) -> Result<Table> {
        let Some(EventSchemas { schemas, framing }) = &self.event_schemas else {
            return Ok(Table::new(&self.schema, options)?);
        };
        let types = list_types(schemas, *framing)?;
        let tables = types.iter().map(|(_, schema)| Table::new(schema, options)).collect::<Result<_, _>>()?;
        Ok(Table::for_event_types(tables)?)
    }
}

fn list_types(
    schemas: &[(Option<SchemaId>, WireSchema)],
    framing: Framing,
) -> Result<Vec<(Option<SchemaId>, WireSchema)>> {
    let mut types = Vec::new();
    for (id, schema) in schemas {
        if framing == Framing::Confluent {
            types.extend(schema.list_types()?.into_iter().map(|schema| (*id, schema)));
        } else {
            types.push((*id, schema.clone()));
        }
    }
    Ok(types)
}
