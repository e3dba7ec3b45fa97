//! Merges the nodes of several schema versions into one tree of column loops.
//!
//! Versions that encode a column identically share its loop, so interleaved versions are decoded in order at full
//! speed. A column on which the versions differ is decoded row by row.

use std::{collections::HashMap, sync::Arc};

use colstream_schema::{Literal, Scalar, definition::TypeId};

use super::skip::Skip;
use crate::avro::{
    Program,
    node::{Field, Leaf, Node, Record},
    reader::Types,
};

pub(super) enum Op {
    Leaf(Leaf),
    /// A union of null and a leaf, with the encoded index of the null branch.
    NullableLeaf(u8, Leaf),
    Nullable(u8, Box<Op>),
    Record(Vec<FieldOp>),
    /// The operations that decode and skip one item.
    List(Box<Op>, Skip),
    Union(Vec<Branch>),
    /// Row-by-row decoding, indexed by schema version.
    Rows(Vec<Option<RowOp>>),
}

pub(super) enum FieldOp {
    Read(usize, Op),
    /// A column that is null for the versions whose flag is false.
    ReadOptional(usize, Vec<bool>, Op),
    Skip(Skip),
}

impl FieldOp {
    pub(super) fn get_column(&self) -> Option<usize> {
        if let Self::Read(column, _) | Self::ReadOptional(column, ..) = self { Some(*column) } else { None }
    }
}

pub(super) enum Branch {
    Null,
    Member(usize, Op),
    NoMember(Skip),
}

pub(super) enum RowOp {
    Read(Arc<Types>, Node),
    Fill(Literal),
}

/// A value from the program of one schema version.
struct Versioned<'a, T> {
    version: usize,
    types: &'a Arc<Types>,
    value: T,
}

impl<'a, T> Versioned<'a, T> {
    fn with_value<U>(&self, value: U) -> Versioned<'a, U> {
        Versioned { version: self.version, types: self.types, value }
    }
}

pub(super) fn merge(programs: &[Option<&Program>]) -> Op {
    let roots = programs.iter().enumerate().filter_map(|(version, program)| {
        program.map(|program| Versioned { version, types: &program.types, value: &program.root })
    });
    Merger { version_count: programs.len() }.merge_nodes(&roots.collect::<Vec<_>>())
}

/// Maps the value of every version. Returns `None` if any mapping does.
fn map_all<'a, T: Copy, U>(inputs: &[Versioned<'a, T>], map: impl Fn(T) -> Option<U>) -> Option<Vec<Versioned<'a, U>>> {
    inputs.iter().map(|versioned| Some(versioned.with_value(map(versioned.value)?))).collect()
}

struct Merger {
    version_count: usize,
}

impl Merger {
    fn merge_nodes(&self, nodes: &[Versioned<'_, &Node>]) -> Op {
        self.merge_columnar(nodes).unwrap_or_else(|| self.plan_row_by_row(nodes, &[]))
    }

    fn plan_row_by_row(&self, nodes: &[Versioned<'_, &Node>], fills: &[(usize, &Literal)]) -> Op {
        let mut row_ops: Vec<_> = (0..self.version_count).map(|_| None).collect();
        for node in nodes {
            row_ops[node.version] = Some(RowOp::Read(node.types.clone(), node.value.clone()));
        }
        for &(version, literal) in fills {
            row_ops[version] = Some(RowOp::Fill(literal.clone()));
        }
        Op::Rows(row_ops)
    }

    fn merge_columnar(&self, nodes: &[Versioned<'_, &Node>]) -> Option<Op> {
        match nodes.first()?.value {
            Node::Leaf(first) => {
                let is_shared = nodes.iter().all(|node| matches!(node.value, Node::Leaf(leaf) if leaf == first));
                (is_shared && has_column_loop(first)).then(|| Op::Leaf(first.clone()))
            }
            Node::Record(_) => {
                self.merge_record(&map_all(
                    nodes,
                    |node| if let Node::Record(record) = node { Some(record) } else { None },
                )?)
            }
            Node::List { .. } | Node::Map { .. } => {
                let lists = map_all(nodes, |node| match node {
                    Node::List { item, item_type } => Some((&**item, false, *item_type)),
                    Node::Map { entry, value_type } => Some((&**entry, true, *value_type)),
                    _ => None,
                })?;
                let skips =
                    lists.iter().map(|list| Some((list.version, Skip::item(list.types, list.value.2, list.value.1)?)));
                Some(Op::List(
                    self.merge_nodes(&map_all(&lists, |list| Some(list.0))?).into(),
                    Skip::by_version(skips.collect::<Option<_>>()?, self.version_count),
                ))
            }
            Node::Union(first) => {
                let unions = map_all(nodes, |node| {
                    if let Node::Union(branches) = node {
                        Some(&branches[..]).filter(|branches| branches.len() == first.len())
                    } else {
                        None
                    }
                })?;
                self.merge_nullable(&unions).or_else(|| self.merge_union(&unions))
            }
            _ => None,
        }
    }

    fn merge_nullable(&self, unions: &[Versioned<'_, &[Node]>]) -> Option<Op> {
        let null = unions[0].value.iter().position(|branch| matches!(branch, Node::Null))?;
        let values = map_all(unions, |branches| {
            (branches.len() == 2 && matches!(branches[null], Node::Null)).then(|| &branches[1 - null])
        })?;
        Some(match self.merge_columnar(&values)? {
            Op::Leaf(leaf) if !matches!(leaf, Leaf::Fixed(_)) => Op::NullableLeaf(2 * null as u8, leaf),
            op => Op::Nullable(2 * null as u8, op.into()),
        })
    }

    fn merge_union(&self, unions: &[Versioned<'_, &[Node]>]) -> Option<Op> {
        let mut members = Vec::new();
        let mut branch = |(index, first): (usize, &Node)| {
            let nodes = map_all(unions, |branches| Some(&branches[index]))?;
            Some(match *first {
                Node::Null => map_all(&nodes, |node| matches!(node, Node::Null).then_some(())).map(|_| Branch::Null)?,
                // Two branches that target one member would append its values out of order.
                Node::Member(member, _) if !members.contains(&member) => {
                    members.push(member);
                    let values = map_all(&nodes, |node| {
                        if let Node::Member(to, value) = node { (*to == member).then_some(&**value) } else { None }
                    })?;
                    Branch::Member(member, self.merge_nodes(&values))
                }
                _ => {
                    let types = map_all(&nodes, |node| if let Node::NoMember(id) = node { Some(*id) } else { None })?;
                    Branch::NoMember(self.merge_skips(
                        &types.iter().map(|versioned| versioned.with_value(vec![versioned.value])).collect::<Vec<_>>(),
                    ))
                }
            })
        };
        // The branch index must be a single byte, and a non-null branch is needed to know that the column is a union.
        let branches = unions[0].value.iter().enumerate().map(&mut branch).collect::<Option<Vec<_>>>()?;
        (branches.len() < 64 && branches.iter().any(|branch| !matches!(branch, Branch::Null)))
            .then_some(Op::Union(branches))
    }

    /// Merges the fields of all versions in wire order. Returns `None` if two versions order their columns differently.
    fn merge_record(&self, records: &[Versioned<'_, &Record>]) -> Option<Op> {
        let mut remaining_fields: Vec<Versioned<'_, &[Field]>> = map_all(records, |record| Some(&record.fields[..]))?;
        let mut fills = HashMap::<usize, Vec<_>>::new();
        for record in records {
            record
                .value
                .missing
                .iter()
                .for_each(|(column, literal)| fills.entry(*column).or_default().push((record.version, literal)));
        }
        let mut ops = Vec::new();
        loop {
            let skipped: Vec<_> = remaining_fields.iter_mut().map(take_skipped).collect();
            if skipped.iter().any(|types| !types.value.is_empty()) {
                ops.push(FieldOp::Skip(self.merge_skips(&skipped)));
            }
            let heads: Vec<_> = remaining_fields
                .iter()
                .filter_map(|rest| rest.value.first()?.target.as_ref().map(|head| rest.with_value(head)))
                .collect();
            let readers = |column: usize| heads.iter().filter(move |head| head.value.0 == column);
            let is_ready =
                |&column: &usize| readers(column).count() + fills.get(&column).map_or(0, Vec::len) == records.len();
            let Some(column) = heads.iter().map(|head| head.value.0).find(is_ready) else {
                ops.extend(fills.iter().map(|(&column, fills)| self.merge_field(column, &[], fills)));
                return heads.is_empty().then_some(Op::Record(ops));
            };
            let nodes: Vec<_> = readers(column).map(|head| head.with_value(&head.value.1)).collect();
            ops.push(self.merge_field(column, &nodes, &fills.remove(&column).unwrap_or_default()));
            for rest in remaining_fields.iter_mut().filter(|rest| nodes.iter().any(|node| node.version == rest.version))
            {
                rest.value = &rest.value[1..];
            }
        }
    }

    fn merge_field(&self, column: usize, nodes: &[Versioned<'_, &Node>], fills: &[(usize, &Literal)]) -> FieldOp {
        if fills.is_empty() {
            return FieldOp::Read(column, self.merge_nodes(nodes));
        }
        if fills.iter().any(|(_, literal)| **literal != Literal::Null) {
            return FieldOp::Read(column, self.plan_row_by_row(nodes, fills));
        }
        let is_present = (0..self.version_count).map(|version| nodes.iter().any(|node| node.version == version));
        FieldOp::ReadOptional(column, is_present.collect(), self.merge_nodes(nodes))
    }

    fn merge_skips(&self, types: &[Versioned<'_, Vec<TypeId>>]) -> Skip {
        Skip::by_version(
            types
                .iter()
                .map(|versioned| (versioned.version, Skip::from_types(versioned.types, &versioned.value)))
                .collect(),
            self.version_count,
        )
    }
}

fn take_skipped<'a>(rest: &mut Versioned<'a, &[Field]>) -> Versioned<'a, Vec<TypeId>> {
    let skipped: Vec<_> = rest.value.iter().take_while(|field| field.target.is_none()).map(|field| field.ty).collect();
    rest.value = &rest.value[skipped.len()..];
    rest.with_value(skipped)
}

/// Returns true if the tile decoder has a specialized loop for `leaf`.
fn has_column_loop(leaf: &Leaf) -> bool {
    match leaf {
        Leaf::Integer { convert, .. } => {
            convert.is_integral() && matches!(convert.target().data_type().primitive_width(), Some(4 | 8))
        }
        Leaf::Decimal { size, convert } => {
            size.is_none_or(|size| size <= 16)
                && convert.preserves_integers()
                && matches!(convert.target(), Scalar::Decimal { precision: ..=38, .. })
        }
        Leaf::Time(_) => false,
        _ => true,
    }
}
