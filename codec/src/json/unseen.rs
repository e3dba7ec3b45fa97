//! Fills the columns of top-level fields that no message has had so far once for each tile, instead of for each row.

use colstream_schema::Literal;

use super::node::{Kind, Node};
use crate::column::Builder;

/// After this many objects, a field that has not occurred is expected not to.
const MIN_OBJECT_COUNT: u64 = 64;
/// Fewer rows do not pay for the search.
const MIN_TILE_ROWS: usize = 16;

impl Node {
    /// Appends `row_count` nulls to the column of each unseen field, and excludes the field from the parser's checks.
    /// If it returns true, the caller must call [`Self::finish_unseen`] after the tile, and truncate `builder`.
    pub(super) fn prefill_unseen(&mut self, row_count: usize, builder: &mut Builder) -> bool {
        let Kind::Record(record) = &mut self.kind else { return false };
        // Reading a union wrapper truncates the columns.
        let may_be_wrapped = self.branch_names.is_some() || record.branch_names.is_some();
        if may_be_wrapped || record.non_object.is_some() || record.visit < MIN_OBJECT_COUNT || row_count < MIN_TILE_ROWS
        {
            return false;
        }
        let columns = builder.push_structs(0);
        for field in record.fields.iter_mut().filter(|field| field.seen == 0) {
            if let (Some((column, _)), Some(Literal::Null)) = (&field.target, &field.absent) {
                columns[*column].scatter_last(&[], row_count);
                field.is_prefilled = true;
                record.prefilled_count += 1;
            }
        }
        record.prefilled_count > 0
    }

    /// Returns false if a prefilled field has occurred, in which case the tile must be decoded again.
    pub(super) fn finish_unseen(&mut self) -> bool {
        let Kind::Record(record) = &mut self.kind else { return true };
        record.prefilled_count = 0;
        let mut is_unseen = true;
        for field in &mut record.fields {
            is_unseen &= !std::mem::take(&mut field.is_prefilled) || field.seen == 0;
        }
        is_unseen
    }
}
