//! Identifiers of registered schemas.

use std::{
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

/// The id that a message carries in its prefix or in a header.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SchemaId {
    /// A numeric id, which is unique within a context.
    Number(i64),
    /// A GUID.
    Guid(u128),
}

/// Where an id is looked up.
#[derive(Debug, Clone, Default)]
pub struct Scope {
    /// The context, such as `.eu`. The default context is empty.
    pub context: Arc<str>,
    /// The subject that is sent with the lookup.
    pub subject: Option<Arc<str>>,
}

/// An id with its scope. Equality ignores the subject, since the subjects of a context share ids.
#[derive(Debug, Clone)]
pub struct SchemaKey {
    /// Where `id` is looked up.
    pub scope: Scope,
    /// The id.
    pub id: SchemaId,
}

impl SchemaKey {
    /// Returns the key of `id` in `scope`.
    pub fn new(scope: &Scope, id: SchemaId) -> Self {
        Self { scope: scope.clone(), id }
    }
}

impl PartialEq for SchemaKey {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id && self.scope.context == other.scope.context
    }
}

impl Eq for SchemaKey {}

impl Hash for SchemaKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.id, &self.scope.context).hash(state);
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "schema {number}"),
            Self::Guid(guid) => write!(f, "schema {guid:032x}"),
        }
    }
}

impl fmt::Display for SchemaKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.scope.context {
            "" => self.id.fmt(f),
            context => write!(f, "{} of context `{context}`", self.id),
        }
    }
}
