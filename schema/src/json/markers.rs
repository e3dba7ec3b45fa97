//! Field metadata that lets a write restore JSON messages whose schema was inferred.

use arrow_schema::Field;

const JSON_TEXT_KEY: &str = "colstream.json";
const MESSAGE_KEY: &str = "colstream.message";

/// Properties of an inferred column that its Arrow type cannot express.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Markers {
    /// Whether the strings are JSON text, which is written as the value that it encodes.
    pub is_json_text: bool,
    /// Whether the column holds entire messages that are not objects.
    pub is_message: bool,
}

impl Markers {
    /// Reads the markers from the metadata of `field`.
    pub fn from_field(field: &Field) -> Self {
        let has_key = |key| field.metadata().get(key).is_some();
        Self { is_json_text: has_key(JSON_TEXT_KEY), is_message: has_key(MESSAGE_KEY) }
    }

    /// Adds the markers to the metadata of `field`.
    pub fn apply(self, mut field: Field) -> Field {
        for (key, is_set) in [(JSON_TEXT_KEY, self.is_json_text), (MESSAGE_KEY, self.is_message)] {
            if is_set {
                field.metadata_mut().insert(key.to_owned(), "true".to_owned());
            }
        }
        field
    }
}
