//! Limits on the size of a schema.

use crate::{Result, SchemaError};

/// The maximum nesting depth of records, lists, maps and unions.
pub const MAX_NESTING: usize = 200;
/// The maximum number of columns at all depths, after every reused type has been expanded.
pub const MAX_COLUMNS: usize = 200_000;
/// The maximum size of an Avro `fixed`, in bytes.
pub const MAX_FIXED_SIZE: usize = 16 << 20;
/// The maximum size of the unscaled value of a decimal, in bytes. PostgreSQL's largest `numeric` has 61,229.
pub const MAX_DECIMAL_BYTES: usize = 64 << 10;
/// The maximum number of zeros between the digits of a decimal string and its point. More are written as an exponent.
pub const MAX_DECIMAL_PADDING: usize = 200;
/// The maximum value of `recursiveFieldMaxDepth`.
pub const MAX_RECURSIVE_DEPTH: usize = 15;

pub(crate) fn check_nesting(depth: usize) -> Result<()> {
    if depth > MAX_NESTING {
        return Err(SchemaError::limit(format!("the schema nests deeper than the limit of {MAX_NESTING} levels")));
    }
    Ok(())
}

/// Counts the nodes that a schema traversal visits. Reused types can make that count exponential in the schema's size.
#[derive(Default)]
pub(crate) struct NodeCounter(usize);

impl NodeCounter {
    pub(crate) fn increment(&mut self) -> Result<()> {
        self.0 += 1;
        if self.0 > MAX_COLUMNS {
            return Err(SchemaError::limit(format!(
                "the schema expands to more than the limit of {MAX_COLUMNS} columns"
            )));
        }
        Ok(())
    }
}
