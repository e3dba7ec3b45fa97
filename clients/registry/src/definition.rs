//! The text of a registered schema, together with that of its transitive references.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use colstream_schema::{AvroSchema, JsonSchema, ProtobufSchema, WireSchema};
use colstream_transport::Cancellation;

use crate::{
    Reference, RegisteredSchema, RegistryClient, Result,
    error::fail,
    subject::{parse_context, qualify_subject},
};

/// The maximum number of transitive references of one schema.
pub(crate) const MAX_REFERENCES: usize = 1000;

#[derive(Hash)]
pub(crate) struct Definition {
    pub(crate) schema_type: String,
    pub(crate) text: String,
    /// The name and the text of each, nearest first.
    pub(crate) references: Vec<(String, String)>,
}

/// A schema of Apicurio or Glue, parsed with its references.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ParsedSchema {
    /// The parsed schema.
    pub schema: WireSchema,
    /// A hash of the schema and its references, which is the same in every process of one build.
    pub fingerprint: u64,
}

impl ParsedSchema {
    pub(crate) fn new(definition: &Definition) -> Result<Self> {
        Ok(Self { schema: definition.parse()?, fingerprint: definition.compute_fingerprint() })
    }
}

impl Definition {
    /// Fetches the references of `registered`. An unqualified one is in the context of the schema that has it.
    pub(crate) fn load(
        client: &RegistryClient,
        registered: &RegisteredSchema,
        context: &str,
        cancellation: &Cancellation,
    ) -> Result<Self> {
        let mut pending = qualify_references(registered, context);
        let mut loaded = Vec::<(Reference, String)>::new();
        // Breadth first, so that of two versions under one name, the nearer one is used.
        while !pending.is_empty() {
            for reference in std::mem::take(&mut pending) {
                if loaded.iter().any(|(other, _)| other.name == reference.name && other.subject == reference.subject) {
                    continue;
                }
                let Reference { subject, version, .. } = &reference;
                if loaded.len() >= MAX_REFERENCES {
                    fail!(Schema, "the number of referenced schemas exceeds the limit of {MAX_REFERENCES}");
                }
                let Some(found) = client.fetch_version(subject, *version, cancellation)? else {
                    fail!(
                        Schema,
                        "it references version {version} of subject `{subject}`, which is not in the registry"
                    );
                };
                pending.extend(qualify_references(&found, parse_context(subject).unwrap_or_default()));
                loaded.push((reference, found.schema.unwrap_or_default()));
            }
        }
        Ok(Self {
            schema_type: registered.schema_type.clone().unwrap_or_else(|| "AVRO".to_owned()),
            text: registered.schema.clone().unwrap_or_default(),
            references: loaded.into_iter().map(|(reference, text)| (reference.name, text)).collect(),
        })
    }

    /// Returns a hash that is the same in every process of one build.
    pub(crate) fn compute_fingerprint(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(self)
    }

    pub(crate) fn parse(&self) -> Result<WireSchema> {
        let text = &self.text;
        let references: Vec<_> = self.references.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
        Ok(match self.schema_type.as_str() {
            "AVRO" if references.is_empty() => WireSchema::Avro(AvroSchema::parse(text)?),
            "AVRO" => WireSchema::Avro(AvroSchema::parse_with_references(
                text,
                &references.iter().map(|&(_, text)| text).collect::<Vec<_>>(),
            )?),
            "JSON" => WireSchema::Json(JsonSchema::from_json_schema(text, &references)?),
            "PROTOBUF" => WireSchema::Protobuf(ProtobufSchema::from_registry(
                text,
                &references.into_iter().rev().collect::<Vec<_>>(),
            )?),
            other => fail!(Schema, "the schema type is `{other}`; expected AVRO, JSON or PROTOBUF"),
        })
    }
}

fn qualify_references(parent: &RegisteredSchema, requested_context: &str) -> Vec<Reference> {
    let context = parent.get_context().unwrap_or(requested_context);
    let qualify = |reference: &Reference| Reference {
        subject: qualify_subject(&reference.subject, context),
        ..reference.clone()
    };
    parent.references.iter().flatten().map(qualify).collect()
}
