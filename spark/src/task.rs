//! The unit of work of one Spark partition.
//!
//! Spark may plan a source once for each `DataFrame`, and run the same tasks for several actions. So the tasks of a
//! bounded read resolve `latest` themselves: the last task of each partition extends to the current end, and one task
//! also reads the partitions that had no split when the read was planned.

use colstream::{OffsetSpec, Partition, Result, ScanRequest, Split};
use colstream_engine::{Bound, Scanner};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Task {
    split: Option<Split>,
    /// Whether `split` is the last of its partition in a bounded read.
    is_open_ended: bool,
    /// If set, the task also reads every selected partition that is not in this sorted list.
    planned_partitions: Option<Vec<Partition>>,
}

impl From<Split> for Task {
    fn from(split: Split) -> Self {
        Self { split: Some(split), ..Self::default() }
    }
}

impl Task {
    /// Returns the tasks of a bounded read. There is always at least one.
    pub(crate) fn from_bounded_splits(scanner: &Scanner, mut splits: Vec<Split>) -> Vec<Self> {
        // The newest messages over all partitions depend on every end, so a single task resolves them.
        if matches!(scanner.config().start.as_ref().and_then(Bound::uniform_spec), Some(OffsetSpec::Last(_))) {
            splits.clear();
        }
        let mut tasks = Vec::new();
        let mut planned_partitions = Vec::new();
        for partition_splits in splits.chunk_by(|a, b| a.partition == b.partition) {
            planned_partitions.push(partition_splits[0].partition.clone());
            for (index, split) in partition_splits.iter().enumerate() {
                tasks.push(Self { is_open_ended: index + 1 == partition_splits.len(), ..split.clone().into() });
            }
        }
        if tasks.is_empty() {
            tasks.push(Self::default());
        }
        planned_partitions.sort();
        tasks[0].planned_partitions = Some(planned_partitions);
        tasks
    }

    /// Returns the splits that the task reads now, before `request` narrows them.
    pub(crate) fn resolve_splits(self, scanner: &Scanner, request: &ScanRequest) -> Result<Vec<Split>> {
        let mut splits = Vec::new();
        if let Some(mut split) = self.split {
            if self.is_open_ended {
                // An end that moved back stays as planned, so that the read reports the loss.
                split.end = split.end.max(scanner.resolve_current_end(&split)?);
            }
            splits.push(split);
        }
        if let Some(planned) = self.planned_partitions {
            let is_unplanned =
                |partition: &Partition| request.includes(partition) && planned.binary_search(partition).is_err();
            let listing = scanner.list_selected()?;
            if listing.partitions.iter().any(|(partition, _)| is_unplanned(partition)) {
                let ranges = scanner.resolve_listed_ranges(&listing)?;
                splits.extend(ranges.into_iter().filter(|range| is_unplanned(&range.partition)));
            }
        }
        Ok(splits)
    }
}
