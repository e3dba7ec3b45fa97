//! How a read treats the versions of a schema.

/// Whether messages reference a schema version, which decides if it may block a read or add an event type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub enum VersionUsage {
    /// Messages reference it. A conflict with another such version is an error.
    #[default]
    Used,
    /// Messages may reference it. Its type has columns, but the version is omitted if it conflicts with another.
    Possible,
    /// No message references it. It only adds fields to a type that is in use, unless it conflicts.
    Unused,
}

/// A value of `readerSchema` that refers to a stored schema.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReaderVersion {
    /// `latest`: the latest version of each type.
    Latest,
    /// `3`: the version with this number, or else the version with this registry id.
    Number(u32),
    /// `version 3`.
    Version(u32),
    /// `schema 12`: a registry id.
    Id(u32),
    /// `schema` and a registry GUID.
    Guid(u128),
}

impl ReaderVersion {
    /// Parses `latest`, a number, or a version as errors print it. Returns `None` for any other text, such as a schema.
    ///
    /// ```
    /// use colstream_schema::ReaderVersion;
    ///
    /// assert_eq!(ReaderVersion::parse("schema 12"), Some(ReaderVersion::Id(12)));
    /// assert_eq!(ReaderVersion::parse("version 0 of `orders`"), Some(ReaderVersion::Version(0)));
    /// ```
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.to_lowercase();
        let parse_guid = |word: &str| {
            let digits = word.replace('-', "");
            u128::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == 32).map(Self::Guid)
        };
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            ["latest"] => Some(Self::Latest),
            [word] => parse_guid(word).or(word.parse().ok().map(Self::Number)),
            ["version", number] | ["version", number, "of", _] => number.parse().ok().map(Self::Version),
            ["schema", id] | ["schema", id, "of", "context", _] => parse_guid(id).or(id.parse().ok().map(Self::Id)),
            _ => None,
        }
    }
}
