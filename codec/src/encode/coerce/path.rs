//! The path of a column within a batch. It determines which values are written, and locates a value in errors.

use arrow_buffer::NullBuffer;

use crate::{CodecError, Result};

/// A linked list from a column up to the batch. It is traversed only for values that need individual validation.
#[derive(Clone, Copy)]
pub(crate) struct ValuePath<'a> {
    parent: Option<&'a ValuePath<'a>>,
    step: Step<'a>,
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Field(&'a str),
    /// The items of lists with these offsets.
    Items(&'a [i32]),
    /// The same column, excluding these null rows.
    ExcludeNulls(Option<&'a NullBuffer>),
}

impl<'a> ValuePath<'a> {
    pub(crate) fn root() -> Self {
        Self { parent: None, step: Step::ExcludeNulls(None) }
    }

    pub(crate) fn field(&'a self, name: &'a str) -> Self {
        Self { parent: Some(self), step: Step::Field(name) }
    }

    pub(crate) fn items(&'a self, offsets: &'a [i32]) -> Self {
        Self { parent: Some(self), step: Step::Items(offsets) }
    }

    pub(crate) fn excluding_nulls(&'a self, nulls: Option<&'a NullBuffer>) -> Self {
        Self { parent: Some(self), step: Step::ExcludeNulls(nulls) }
    }

    /// Returns the index of the containing value in the parent column.
    fn parent_index(&self, index: usize) -> usize {
        match self.step {
            Step::Items(offsets) => offsets.partition_point(|&offset| offset as usize <= index) - 1,
            _ => index,
        }
    }

    /// Returns true if the value is written, that is, none of its ancestors is null.
    pub(crate) fn is_written(&self, index: usize) -> bool {
        !matches!(self.step, Step::ExcludeNulls(Some(nulls)) if nulls.is_null(index))
            && self.parent.is_none_or(|parent| parent.is_written(self.parent_index(index)))
    }

    /// Adds the field path and the row index of a value to `error`.
    pub(crate) fn locate(&self, index: usize, error: CodecError) -> CodecError {
        let parent_index = self.parent_index(index);
        let error = match self.step {
            Step::Field(name) => error.in_field(name),
            Step::Items(offsets) => error.in_item(index - offsets[parent_index] as usize),
            Step::ExcludeNulls(_) => error,
        };
        match self.parent {
            Some(parent) => parent.locate(parent_index, error),
            None => error.at_row(index as u64),
        }
    }

    /// Returns an error for the first of `indexes` whose value is written.
    pub(crate) fn reject_first(
        &self,
        indexes: impl IntoIterator<Item = usize>,
        error: impl FnOnce(usize) -> CodecError,
    ) -> Result<()> {
        match indexes.into_iter().find(|&index| self.is_written(index)) {
            Some(index) => Err(self.locate(index, error(index))),
            None => Ok(()),
        }
    }

    pub(super) fn reject_any(&self, len: usize, error: impl FnOnce() -> CodecError) -> Result<()> {
        self.reject_first(0..len, |_| error())
    }

    pub(crate) fn reject_nulls(&self, nulls: Option<&NullBuffer>) -> Result<()> {
        let Some(nulls) = nulls else { return Ok(()) };
        // Most nulls have a null ancestor, so those are excluded first with bitwise operations.
        let mut null_rows = !nulls.inner();
        let mut path = Some(self);
        while let Some(Self { parent, step: step @ (Step::Field(_) | Step::ExcludeNulls(_)) }) = path {
            if let Step::ExcludeNulls(Some(parent_nulls)) = step {
                null_rows = &null_rows & parent_nulls.inner();
            }
            path = *parent;
        }
        self.reject_first(null_rows.set_indices(), |_| {
            CodecError::malformed("the value is null, but the field is not nullable")
        })
    }

    /// Evaluates `result` if the value at `index` is written. Otherwise returns the default value.
    #[inline]
    pub(super) fn validate<T: Default>(&self, index: usize, result: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.is_written(index) { result().map_err(|error| self.locate(index, error)) } else { Ok(T::default()) }
    }
}
