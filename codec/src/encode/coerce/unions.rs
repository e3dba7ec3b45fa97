//! Chooses the branch of a union for each row.

use arrow_array::{Array, ArrayRef, StructArray, cast::AsArray};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use colstream_schema::{
    Scalar,
    definition::{Definition, Type, TypeId, short_name},
};

use super::{CoercedColumn, CoercedValues, TypeCoercer, ValuePath, layout};
use crate::{CodecError, Result};

fn are_all_null(nulls: Option<&NullBuffer>) -> bool {
    nulls.is_some_and(|nulls| nulls.null_count() == nulls.len())
}

impl TypeCoercer<'_> {
    pub(super) fn coerce_union(
        &self,
        branches: &[TypeId],
        array: &ArrayRef,
        nulls: Option<&NullBuffer>,
        path: &ValuePath<'_>,
    ) -> Result<CoercedColumn> {
        if let [first, second] = *branches
            && self.definition.is_null(first) != self.definition.is_null(second)
        {
            return self.coerce_optional(branches, usize::from(self.definition.is_null(first)), array, nulls, path);
        }
        let values: Vec<_> = branches.iter().copied().filter(|&branch| !self.definition.is_null(branch)).collect();
        let present = path.excluding_nulls(nulls);
        let members = array
            .as_struct_opt()
            .filter(|_| values.len() > 1)
            .and_then(|array| Some((array, match_members(self.definition, &values, &array.column_names())?)));
        let (nulls, selected) = match members {
            _ if are_all_null(nulls) => (nulls.cloned(), Vec::new()),
            Some((array, members)) => self.coerce_members(array, &members, &present)?,
            None => {
                let (branch, data) = self.coerce_first_matching_branch(&values, array, &present)?;
                (
                    nulls.cloned(),
                    branch.map_or_default(|branch| vec![(branch, CoercedColumn { nulls: nulls.cloned(), data })]),
                )
            }
        };
        if values.len() == branches.len() {
            path.reject_nulls(nulls.as_ref())?;
        }
        let indexed = selected.into_iter().filter_map(|(branch, coerced)| {
            Some((branches.iter().position(|&candidate| candidate == branch)?, coerced))
        });
        Ok(CoercedColumn { nulls, data: CoercedValues::Union(indexed.collect()) })
    }

    /// Fast path for a union of null and the branch at `index`.
    fn coerce_optional(
        &self,
        branches: &[TypeId],
        index: usize,
        array: &ArrayRef,
        nulls: Option<&NullBuffer>,
        path: &ValuePath<'_>,
    ) -> Result<CoercedColumn> {
        let selected = if are_all_null(nulls) {
            Vec::new()
        } else {
            let data = self.coerce_values(branches[index], array, &path.excluding_nulls(nulls))?;
            vec![(index, CoercedColumn { nulls: nulls.cloned(), data })]
        };
        Ok(CoercedColumn { nulls: nulls.cloned(), data: CoercedValues::Union(selected) })
    }

    #[expect(clippy::type_complexity, reason = "the union's nulls and its branches")]
    fn coerce_members(
        &self,
        array: &StructArray,
        members: &[TypeId],
        path: &ValuePath<'_>,
    ) -> Result<(Option<NullBuffer>, Vec<(TypeId, CoercedColumn)>)> {
        let mut already_set = BooleanBuffer::new_unset(array.len());
        let mut selected = Vec::new();
        for ((column, name), &branch) in array.columns().iter().zip(array.column_names()).zip(members) {
            let column = layout::normalize(column)?;
            let is_set = NullBuffer::union(array.nulls(), column.logical_nulls().as_ref())
                .unwrap_or_else(|| NullBuffer::new_valid(array.len()));
            if is_set.null_count() < is_set.len() {
                path.reject_first((&already_set & is_set.inner()).set_indices(), |_| {
                    CodecError::malformed("more than one member of the union is set")
                })?;
                already_set = &already_set | is_set.inner();
                let data = self.coerce_values(branch, &column, &path.field(name).excluding_nulls(Some(&is_set)))?;
                selected.push((branch, CoercedColumn { nulls: Some(is_set), data }));
            }
        }
        Ok((Some(already_set.into()), selected))
    }

    /// Selects the branch with the type of the column, or else the first branch that accepts all of its values.
    fn coerce_first_matching_branch(
        &self,
        values: &[TypeId],
        array: &ArrayRef,
        path: &ValuePath<'_>,
    ) -> Result<(Option<TypeId>, CoercedValues)> {
        let column_type = Scalar::from_data_type(array.data_type());
        let mut candidates = values.to_vec();
        candidates.sort_by_key(|&branch| match &self.definition[branch] {
            Type::Leaf(leaf) => u8::from(Some(&leaf.scalar) != column_type.as_ref()),
            _ => 2 * u8::from(column_type.is_some()),
        });
        let mut first_error = None;
        for branch in candidates {
            match self.coerce_values(branch, array, path) {
                Ok(data) => return Ok((Some(branch), data)),
                Err(error) => first_error.get_or_insert(error),
            };
        }
        if let Some(error) = first_error {
            return Err(error);
        }
        path.reject_any(array.len(), || CodecError::malformed("the schema allows only null"))?;
        Ok((None, CoercedValues::Null))
    }
}

/// Returns the branch for each column, if all are named as union members: `memberN`, or a common prefix and the
/// type name.
pub(in crate::encode) fn match_members(
    definition: &Definition,
    values: &[TypeId],
    names: &[&str],
) -> Option<Vec<TypeId>> {
    let numbered = |name: &&str| values.get(name.strip_prefix("member")?.parse::<usize>().ok()?).copied();
    let type_name = |branch: TypeId| short_name(definition.branch_name(branch));
    let with_prefix = |prefix: &str| {
        names
            .iter()
            .map(|name| values.iter().copied().find(|&branch| name.strip_prefix(prefix) == Some(type_name(branch))))
            .collect()
    };
    let first = names.first()?;
    names
        .iter()
        .map(numbered)
        .collect::<Option<_>>()
        .or_else(|| values.iter().filter_map(|&branch| first.strip_suffix(type_name(branch))).find_map(with_prefix))
}
