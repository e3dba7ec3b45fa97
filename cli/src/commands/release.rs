//! `colstream release`.

use std::path::Path;

use colstream::Subscriptions;
use colstream_files::{Output, escape_control_characters};

use crate::{arguments::Release, failure::Result, log::print_notice};

pub(crate) fn run(arguments: &Release) -> Result {
    let builder = Subscriptions::builder(&arguments.url).with_options(arguments.settings.load_options(None)?);
    let subscriptions = builder.with_options(arguments.topic.iter().map(|topic| ("topics", topic))).open()?;
    let released = match (&arguments.checkpoint, &arguments.subscription) {
        (Some(directory), _) => colstream_jobs::release_checkpoint(&subscriptions, directory)?,
        (None, Some(name)) => subscriptions.release(name).map(|()| vec![name.clone()])?,
        (None, None) => {
            let lines = subscriptions.list()?.into_iter().map(|name| escape_control_characters(&name) + "\n");
            return Ok(Output::create(Path::new("-"))?.write_text(&lines.collect::<String>())?);
        }
    };
    for name in &released {
        print_notice(&format!("released `{name}`"));
    }
    if released.is_empty() {
        print_notice("the checkpoint records no subscription");
    }
    Ok(())
}
