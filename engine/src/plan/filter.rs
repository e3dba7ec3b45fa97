//! Translates a query engine's filters on metadata columns into predicates.

use std::ops::RangeInclusive;

use serde::Deserialize;

use crate::{Layout, MetadataColumn, Predicate};

/// An expression of a query engine. In a comparison the column comes first, and the literals have its type.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Expression {
    /// An operator, by its SQL name such as `>=` or `IN`, and its operands.
    Call(String, Vec<Expression>),
    /// A top-level column.
    Column(String),
    /// An integer, or a timestamp in microseconds.
    Integer(i64),
    /// A string.
    String(String),
    /// Anything else.
    Other,
}

/// The predicates that a filter implies.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pushdown {
    /// Every row that satisfies the filter satisfies all of these.
    pub predicates: Vec<Predicate>,
    /// The converse holds too, so the query engine need not evaluate the filter.
    pub is_exact: bool,
}

/// The values of one column that satisfy a filter.
struct Domain<'a> {
    column: &'a str,
    ranges: Vec<RangeInclusive<i64>>,
    strings: Vec<String>,
}

impl Expression {
    /// Returns `None` if the engine cannot use this filter on rows of `layout`.
    pub fn translate(&self, layout: &Layout) -> Option<Pushdown> {
        use MetadataColumn::{NullableTimestamp, Offset, Partition, PartitionName, Timestamp, Topic};
        let find_column =
            |name: &str| Some(layout.metadata_columns().iter().find(|(field, _)| field.name() == name)?.1);
        if let Self::Call(operator, operands) = self
            && operator == "IS_NOT_NULL"
            && let [Self::Column(name)] = &operands[..]
        {
            let is_never_null = matches!(find_column(name)?, Topic | PartitionName | Partition | Offset | Timestamp);
            return is_never_null.then(|| Pushdown { predicates: Vec::new(), is_exact: true });
        }
        if let Self::Call(operator, operands) = self
            && operator == "AND"
        {
            let parts: Vec<_> = operands.iter().filter_map(|operand| operand.translate(layout)).collect();
            let is_exact = parts.len() == operands.len() && parts.iter().all(|part| part.is_exact);
            let predicates = parts.iter().flat_map(|part| part.predicates.clone()).collect();
            return (!parts.is_empty()).then_some(Pushdown { predicates, is_exact });
        }
        let Domain { column, ranges, strings } = self.find_domain()?;
        let (predicates, is_exact) = match find_column(column)? {
            Topic => (vec![Predicate::TopicIn(strings)], true),
            PartitionName => {
                let (topics, indexes) = strings.iter().map(|name| split_partition_name(name)).unzip();
                (vec![Predicate::TopicIn(topics), Predicate::PartitionIn(indexes)], false)
            }
            Partition if ranges.iter().all(|range| range.start() == range.end()) => {
                let indexes = ranges.iter().filter_map(|range| i32::try_from(*range.start()).ok());
                (vec![Predicate::PartitionIn(indexes.collect())], true)
            }
            Partition => (vec![Predicate::PartitionBetween(find_bounds(&ranges)?)], ranges.len() == 1),
            Offset => (vec![Predicate::OffsetIn(find_bounds(&ranges)?)], ranges.len() == 1),
            Timestamp | NullableTimestamp => (vec![Predicate::TimestampIn(find_bounds(&ranges)?)], ranges.len() == 1),
            _ => return None,
        };
        Some(Pushdown { predicates, is_exact })
    }

    fn find_domain(&self) -> Option<Domain<'_>> {
        let Self::Call(operator, operands) = self else { return None };
        match (operator.as_str(), &operands[..]) {
            ("OR", [left, right]) => {
                let mut domain = left.find_domain()?;
                let other = right.find_domain().filter(|other| other.column == domain.column)?;
                domain.ranges.extend(other.ranges);
                domain.strings.extend(other.strings);
                Some(domain)
            }
            (operator, [Self::Column(column), literals @ ..]) if !literals.is_empty() => {
                let mut domain = Domain { column, ranges: Vec::new(), strings: Vec::new() };
                for literal in literals {
                    match (operator, literal) {
                        ("=" | "<=>" | "IN", Self::String(string)) => domain.strings.push(string.clone()),
                        ("=" | "<=>" | "IN", &Self::Integer(value)) => domain.ranges.push(value..=value),
                        ("<", Self::Integer(value)) => domain.ranges.push(i64::MIN..=value.checked_sub(1)?),
                        ("<=", &Self::Integer(value)) => domain.ranges.push(i64::MIN..=value),
                        (">", Self::Integer(value)) => domain.ranges.push(value.checked_add(1)?..=i64::MAX),
                        (">=", &Self::Integer(value)) => domain.ranges.push(value..=i64::MAX),
                        _ => return None,
                    }
                }
                Some(domain)
            }
            _ => None,
        }
    }
}

fn find_bounds(ranges: &[RangeInclusive<i64>]) -> Option<RangeInclusive<i64>> {
    Some(*ranges.iter().map(RangeInclusive::start).min()?..=*ranges.iter().map(RangeInclusive::end).max()?)
}

/// Reverses [`Partition::qualified_name`](crate::Partition::qualified_name).
fn split_partition_name(name: &str) -> (String, i32) {
    if let Some((topic, index)) = name.rsplit_once("-partition-")
        && let Ok(index @ 0..) = index.parse()
    {
        return (topic.to_owned(), index);
    }
    (name.to_owned(), -1)
}
