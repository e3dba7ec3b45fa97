//! The two payloads of a message.

/// The key or the value of a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyOrValue {
    /// The key.
    Key,
    /// The value.
    Value,
}

impl KeyOrValue {
    /// Returns `key` or `value`, the prefix of its option names.
    pub fn name(self) -> &'static str {
        self.select("key", "value")
    }

    /// Returns the argument that corresponds to `self`.
    pub fn select<T>(self, key: T, value: T) -> T {
        match self {
            Self::Key => key,
            Self::Value => value,
        }
    }
}

/// One item for the key and one for the value.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct KeyValuePair<T> {
    /// The key's item.
    pub key: T,
    /// The value's item.
    pub value: T,
}
