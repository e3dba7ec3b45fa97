//! `colstream copy`.

use colstream::{Sink, Stop, TopicCopy};

use super::job::run_observed;
use crate::{
    arguments::CopyTopic, failure::Result, inputs::load_options, log::print_notice, progress::ProgressReporter, signals,
};

pub(crate) fn run(arguments: &CopyTopic) -> Result {
    let mut options = arguments.common.load_options(Some(&arguments.url), Some(&arguments.decoding))?;
    arguments.range.apply_to_options(&mut options);
    let source =
        arguments.common.create_source_builder(&arguments.url, &arguments.range.topic, &arguments.decoding, options)?;
    let target = Sink::builder(&arguments.to_url)
        .with_options(load_options(&arguments.to_properties, &arguments.to_pairs, Some(&arguments.to_url))?)
        .with_topic(&arguments.to_topic)
        .with_stop(Stop::when(signals::is_grace_period_over));
    let copy = TopicCopy::new(source.with_stop(signals::defer_termination().into()), target)?;
    let job = arguments.job.to_job();
    let count =
        run_observed(&arguments.job, None, ProgressReporter::new(None), |observe| Ok(job.copy_topic(&copy, observe)?))?;
    print_notice(&format!("copied {count} message{}", if count == 1 { "" } else { "s" }));
    Ok(())
}
