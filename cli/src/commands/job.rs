//! What `read` and `copy` share when they run as a job: the metrics endpoint, the progress line and the closing notices.

use std::net::ToSocketAddrs;

use colstream::MicroBatch;
use colstream_files::RowFormat;
use metrics_exporter_prometheus::PrometheusBuilder;

use super::{report_dropped_messages, spark_notice::report_spark_limits};
use crate::{
    arguments::JobArguments,
    failure::{Failure, Result},
    log::print_notice,
    progress::ProgressReporter,
};

/// Calls `run` with an observer for its pipeline. `format` is that of the files that it writes.
pub(super) fn run_observed<T>(
    arguments: &JobArguments,
    mut format: Option<RowFormat>,
    mut progress: ProgressReporter,
    run: impl FnOnce(&mut dyn FnMut(Option<&MicroBatch>)) -> Result<T>,
) -> Result<T> {
    if let Some(address) = &arguments.metrics {
        serve_metrics(address)?;
    }
    let mut dropped_count = 0;
    let mut conflict_count = 0;
    let result = run(&mut |batch| {
        if let Some(batch) = batch {
            if let Some(format) = format.take() {
                report_spark_limits(format, &batch.schema());
            }
            dropped_count += batch.dropped_count();
            conflict_count += batch.conflict_count();
        }
        progress.add(batch.map_or(0, MicroBatch::num_rows));
    });
    drop(progress);
    report_dropped_messages(dropped_count);
    if conflict_count > 0 {
        print_notice(&format!("values in `__unknown` because their column has another type: {conflict_count}"));
    }
    result
}

fn serve_metrics(address: &str) -> Result {
    let Some(address) = address.to_socket_addrs().ok().and_then(|mut addresses| addresses.next()) else {
        return Err(Failure::usage(format_args!(
            "`--metrics` is `{address}`; expected a host and a port, such as 127.0.0.1:9464"
        )));
    };
    let result = PrometheusBuilder::new().with_http_listener(address).install();
    result.map_err(|error| Failure::Failed(format!("`--metrics {address}`: {error}")))?;
    tracing::info!("serving metrics at http://{address}/metrics");
    Ok(())
}
