//! Reads a value of a union with several branches.

use super::{
    node::{Branch, Kind, Node, Record, Target, Union},
    read::Parser,
    scan::{self, byte_at, bytes_from, first_item, next_item, skip_whitespace, unexpected},
};
use crate::{
    ErrorKind, Result, UnknownFields,
    column::{Builder, NO_MEMBER},
};

impl Parser<'_> {
    #[inline(never)]
    pub(super) fn read_union(&mut self, union: &mut Union, position: usize, builder: &mut Builder) -> Result<usize> {
        let first = byte_at(self.bytes, position);
        let row_count = builder.len();
        if first == b'{' {
            if let Some(names) = &union.members
                && let Ok((key, _)) =
                    scan::read_key(self.bytes, skip_whitespace(self.bytes, position + 1), self.scratch)
                && names.find(key.source, key.len).is_some()
            {
                return self.read_members(union, position, builder);
            }
            if let Some((branch, start)) = self.find_wrapped_branch(union, position) {
                match self.read_wrapper(position, |parser| parser.read_branch(branch, start, builder)) {
                    Err(error) if error.kind() == ErrorKind::MalformedMessage => {
                        self.roll_back(position, row_count, builder)
                    }
                    result => return result,
                }
            }
        }
        let mut first_error = None;
        let mut unselected = None;
        for branch in
            union.branches.iter_mut().filter(|branch| branch.starts.is_empty() || branch.starts.contains(&first))
        {
            if matches!(branch.target, Target::NoMember) {
                unselected = Some(branch);
                continue;
            }
            let was_probing = self.is_probing;
            self.is_probing |= branch.get_record().is_some_and(|record| record.is_exclusive);
            let result = self.read_branch(branch, position, builder);
            self.is_probing = was_probing;
            match result {
                Err(error) if error.kind() == ErrorKind::MalformedMessage => first_error.get_or_insert(error),
                result => return result,
            };
            self.roll_back(position, row_count, builder);
        }
        if let Some(branch) = unselected {
            return self.read_branch(branch, position, builder);
        }
        // During a probe only the outermost union does this, to avoid work that is exponential in the depth.
        if first == b'{'
            && !self.is_probing
            && self.dialect.unknown_fields != UnknownFields::Fail
            && let Some(branch) = self.find_closest_record(union, position)?
        {
            return self.read_branch(branch, position, builder);
        }
        Err(first_error.unwrap_or_else(|| unexpected(self.bytes, position, "a value of one of the union's types")))
    }

    fn read_branch(&mut self, branch: &mut Branch, position: usize, builder: &mut Builder) -> Result<usize> {
        match &mut branch.target {
            Target::Column(node) => self.read_any_value(node, position, builder),
            Target::Member(index, node) => self.read_any_value(node, position, builder.push_member(*index)),
            Target::NoMember => {
                builder.union().tags.push(NO_MEMBER);
                self.skip(position)
            }
        }
    }

    pub(super) fn roll_back(&mut self, position: usize, row_count: usize, builder: &mut Builder) {
        builder.truncate(row_count);
        self.unknown.rewind(position);
    }

    /// Returns the branch that the wrapper object at `open` selects in Avro's JSON encoding, and the start of its
    /// value.
    fn find_wrapped_branch<'u>(&mut self, union: &'u mut Union, open: usize) -> Option<(&'u mut Branch, usize)> {
        let find = |(index, branch): (usize, &Branch)| {
            Some((index, branch.names.as_ref()?.find_wrapped(self.bytes, open, self.scratch)?))
        };
        let (index, start) = union.branches.iter().enumerate().find_map(find)?;
        let (key, _) = scan::read_key(self.bytes, skip_whitespace(self.bytes, open + 1), self.scratch).ok()?;
        let mut records = union.branches.iter().filter_map(Branch::get_record);
        let is_bare_record = records.any(|record| record.names.find(key.source, key.len).is_some());
        (!is_bare_record).then(|| (&mut union.branches[index], start))
    }

    /// Returns the record branch that declares the most keys of the object at `open`, or `None` if none declares any.
    fn find_closest_record<'u>(&mut self, union: &'u mut Union, open: usize) -> Result<Option<&'u mut Branch>> {
        let mut match_counts = vec![0; union.branches.len()];
        let (mut more, mut position) = first_item(self.bytes, open + 1, b'}');
        while more {
            let (key, start) = scan::read_key(self.bytes, position, self.scratch)?;
            for (count, branch) in match_counts.iter_mut().zip(&union.branches) {
                let record = branch.get_record().filter(|record| record.is_exclusive);
                *count += usize::from(record.is_some_and(|record| record.names.find(key.source, key.len).is_some()));
            }
            (more, position) = next_item(self.bytes, scan::skip_value(self.bytes, start, 0)?, b'}')?;
        }
        let candidates = union.branches.iter_mut().zip(match_counts).filter(|(_, count)| *count > 0);
        Ok(candidates.min_by_key(|(_, count)| std::cmp::Reverse(*count)).map(|(branch, _)| branch))
    }

    /// Reads a union in row form: an object with at most one non-null member.
    fn read_members(&mut self, union: &mut Union, open: usize, builder: &mut Builder) -> Result<usize> {
        let bytes = self.bytes;
        let rows = builder.len();
        let (mut more, mut position) = first_item(bytes, open + 1, b'}');
        while more {
            let (key, value) = scan::read_key(bytes, position, self.scratch)?;
            let member_index = union.members.as_ref().and_then(|names| names.find(key.source, key.len));
            let member = union.branches.iter_mut().find_map(|branch| match &mut branch.target {
                Target::Member(index, node) if Some(*index as u32) == member_index => Some((*index, node)),
                _ => None,
            });
            let end = match member {
                Some(_) if bytes_from(bytes, value).starts_with(b"null") => value + 4,
                Some((index, node)) if builder.len() == rows => {
                    self.read_any_value(node, value, builder.push_member(index))?
                }
                _ => return Err(unexpected(bytes, position, "exactly one member of the union")),
            };
            (more, position) = next_item(bytes, end, b'}')?;
        }
        if builder.len() == rows {
            builder.union().tags.push(NO_MEMBER);
        }
        Ok(position)
    }
}

impl Branch {
    fn get_record(&self) -> Option<&Record> {
        match &self.target {
            Target::Column(Node { kind: Kind::Record(record), .. })
            | Target::Member(_, Node { kind: Kind::Record(record), .. }) => Some(record),
            _ => None,
        }
    }
}
