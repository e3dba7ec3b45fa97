//! Reports on topics and on the jobs that read them, without reading whole topics.

mod description;
mod extent;
mod lag;
mod schemas;

pub use description::{Description, PartitionReport, Totals};
pub use extent::{Extent, measure_by_positions};
pub use lag::{GroupPosition, LagReport};
pub use schemas::VersionReport;
