//! Size limits. A message that exceeds one is rejected.

/// The maximum nesting depth of records, lists, maps and unions, or of JSON objects and arrays.
pub const MAX_DEPTH: usize = 512;
/// The maximum number of zero-sized items in one message, such as the items of an Avro array of nulls.
pub const MAX_EMPTY_ITEMS: usize = 1 << 20;
/// The maximum number of zero-sized items for each byte of a message, which keeps the work in proportion to the input.
pub const MAX_EMPTY_ITEMS_PER_BYTE: usize = 1024;
/// The maximum size in bytes of one message, and of one column of its decoded row.
pub const MAX_BYTES: usize = i32::MAX as usize;
/// The maximum number of values in one length-prefixed or container message.
pub const MAX_VALUES_PER_MESSAGE: usize = 1 << 20;
