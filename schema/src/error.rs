//! The error type of this crate.

use std::{error::Error, fmt, ops::Deref, sync::Arc};

/// The result of parsing, deriving or merging schemas.
pub type Result<T, E = SchemaError> = std::result::Result<T, E>;

/// An invalid or incompatible schema, or an invalid option.
///
/// ```
/// use colstream_schema::{AvroSchema, SchemaErrorKind};
///
/// let text = r#"{"type":"record","name":"Order","fields":[{"name":"city","type":"strng"}]}"#;
/// let error = AvroSchema::parse(text).unwrap_err();
/// assert_eq!(error.kind(), SchemaErrorKind::Invalid);
/// assert_eq!(error.field_path(), Some("city"));
/// ```
#[derive(Debug, Clone, thiserror::Error)]
#[error(transparent)]
pub struct SchemaError(Box<Inner>);

#[derive(Debug, Clone, thiserror::Error)]
#[error("{}{message}", .field_path.as_ref().map_or_default(|path| format!("field `{path}`: ")))]
struct Inner {
    kind: SchemaErrorKind,
    field_path: Option<String>,
    message: String,
    remedy: Option<Remedy>,
    source: Option<SharedError>,
}

/// Unlike `Arc`, this does not implement `Error`, so `source()` returns the inner error and can be downcast.
#[derive(Debug, Clone)]
struct SharedError(Arc<dyn Error + Send + Sync>);

impl Deref for SharedError {
    type Target = dyn Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

/// The kinds of [`SchemaError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum SchemaErrorKind {
    /// The text is not a valid schema, or it uses a type that has no mapping.
    Invalid,
    /// Two schemas cannot be merged or resolved.
    Incompatible,
    /// The schema exceeds one of the [limits](crate::limits).
    Limit,
    /// An option or a column selection is invalid.
    Option,
}

/// A remedy whose syntax depends on the interface, so that a front end can name its own flag or argument.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy {
    /// Specify the message type.
    SelectMessageType,
    /// Add the directory of an imported file to the import path.
    AddImportPath,
}

impl SchemaError {
    /// Returns the kind of error.
    pub fn kind(&self) -> SchemaErrorKind {
        self.0.kind
    }

    /// Returns the dotted path of the field that caused the error, if there is one.
    pub fn field_path(&self) -> Option<&str> {
        self.0.field_path.as_deref()
    }

    /// Returns the remedy, if its syntax depends on the interface.
    pub fn remedy(&self) -> Option<Remedy> {
        self.0.remedy
    }

    fn new(kind: SchemaErrorKind, message: impl fmt::Display) -> Self {
        Self(Box::new(Inner { kind, field_path: None, message: message.to_string(), remedy: None, source: None }))
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(SchemaErrorKind::Invalid, message)
    }

    pub(crate) fn incompatible(message: impl fmt::Display) -> Self {
        Self::new(SchemaErrorKind::Incompatible, message)
    }

    pub(crate) fn limit(message: impl fmt::Display) -> Self {
        Self::new(SchemaErrorKind::Limit, message)
    }

    pub(crate) fn option(message: impl fmt::Display) -> Self {
        Self::new(SchemaErrorKind::Option, message)
    }

    pub(crate) fn with_source(mut self, source: impl Error + Send + Sync + 'static) -> Self {
        self.0.source = Some(SharedError(Arc::new(source)));
        self
    }

    pub(crate) fn with_remedy(mut self, remedy: Remedy) -> Self {
        self.0.remedy = Some(remedy);
        self
    }

    /// Prepends `field` to the field path while the error propagates. A limit applies to the entire schema and has no path.
    pub(crate) fn with_parent_field(mut self, field: &str) -> Self {
        if self.0.kind != SchemaErrorKind::Limit {
            self.0.field_path = Some(match self.0.field_path {
                Some(path) => format!("{field}.{path}"),
                None => field.to_owned(),
            });
        }
        self
    }

    /// Returns an error whose message is `format_message(&self)` and whose source is `self`.
    pub(crate) fn wrap(self, format_message: impl FnOnce(&Self) -> String) -> Self {
        Self::new(self.kind(), format_message(&self)).with_source(self)
    }
}

/// Returns a "did you mean" clause with the candidate most similar to `name`, or an empty string if none is similar.
pub fn suggestion<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let name = name.to_lowercase();
    let scored = candidates.into_iter().map(|candidate| (strsim::jaro(&name, &candidate.to_lowercase()), candidate));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, nearest)) if score > 0.7 => format!("; did you mean `{nearest}`?"),
        _ => String::new(),
    }
}
