//! The job that writes a topic to a directory of files.

use std::path::{self, Path};

use colstream::{MicroBatch, Result, Source};
use colstream_engine::{Instance, bail};
use colstream_files::{CsvOptions, DirectorySink, DirectorySinkOptions, RowFormat};
use colstream_schema::Options;

use crate::Job;

/// Takes the options of an output directory, and adjusts the remaining ones, which are the source's, to them.
pub fn take_directory_options(options: &mut Options, format: RowFormat) -> Result<DirectorySinkOptions> {
    let csv = if format == RowFormat::Csv { CsvOptions::from_options(options)? } else { CsvOptions::default() };
    let has_small_files = options.has("maxFileBytes") && !options.has("maxBytesPerTrigger");
    let sink_options = DirectorySinkOptions::from_options(options, format, csv)?;
    // A file is closed only between micro-batches, so they must not be much larger than the file size limit.
    if has_small_files {
        options.set("maxBytesPerTrigger", sink_options.max_bytes.div_ceil(2).to_string());
    }
    Ok(sink_options)
}

impl Job {
    /// Writes each row exactly once to `directory`, a path or an `s3://`, `gs://` or `az://` URL, and returns the number that
    /// it committed. `observe` is as in [`run_pipeline`](colstream::run_pipeline).
    pub fn write_directory(
        &self,
        source: &Source,
        directory: &Path,
        options: &DirectorySinkOptions,
        observe: impl FnMut(Option<&MicroBatch>),
    ) -> Result<u64> {
        let Some(checkpoint) = &self.checkpoint else {
            bail!(InvalidOption, "an output directory requires a checkpoint")
        };
        colstream_files::check_location(directory, "output directory")?;
        if is_visible_within(checkpoint, directory) {
            bail!(
                InvalidOption,
                "the checkpoint is inside the output directory, where query engines would read it as data; move it, or start its name with `_`"
            );
        }
        let open = |instance: &Instance| {
            Ok((
                self.open_instance_stream(source, instance)?,
                DirectorySink::new(directory, checkpoint, options.clone()),
            ))
        };
        self.run(source, open, observe)
    }
}

fn is_visible_within(path: &Path, directory: &Path) -> bool {
    let (Ok(path), Ok(directory)) = (path::absolute(path), path::absolute(directory)) else { return false };
    path.strip_prefix(directory).is_ok_and(|relative_path| !relative_path.to_string_lossy().starts_with(['_', '.']))
}
