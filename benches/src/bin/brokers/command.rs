//! Contenders that run the `colstream` command. Their times include the start of the process.

use std::{
    io::Read,
    path::Path,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use arrow_ipc::{reader::StreamReader, writer::FileWriter};
use tempfile::NamedTempFile;
use wait4::Wait4;

use crate::{
    contender::{Contender, Measurement},
    workload::Workload,
};

/// The arguments that `read` and `write` share.
#[derive(Clone, Copy)]
pub(crate) struct Invocation<'a> {
    pub(crate) binary: &'a Path,
    pub(crate) url: &'a str,
    pub(crate) topic: &'a str,
    pub(crate) workload: &'a Workload,
}

impl<'a> Invocation<'a> {
    /// The timed runs discard their output, so an untimed run counts its rows first.
    pub(crate) fn create_reader(self) -> Contender<'a> {
        let mut row_count = None;
        Contender::new_external("colstream command, to Arrow", move || {
            let mut command = self.create_command("read");
            command.args(["--to", "arrow"]);
            let count = match row_count {
                Some(count) => count,
                None => *row_count.insert(count_output_rows(&mut command)?),
            };
            measure_command(&mut command, count)
        })
    }

    /// The input file is created before the first run.
    pub(crate) fn create_writer(self, count: usize) -> Contender<'a> {
        let mut cached_input: Option<NamedTempFile> = None;
        Contender::new_external("colstream command, from an Arrow file", move || {
            let input = match &cached_input {
                Some(input) => input,
                None => cached_input.insert(save_rows(self.workload, count)?),
            };
            measure_command(self.create_command("write").args(["-o", "layout=flat"]).arg(input.path()), count)
        })
    }

    /// Copies the raw messages of `source_topic` to the topic, exactly once.
    pub(crate) fn create_copier(self, source_topic: &'a str, count: usize) -> Contender<'a> {
        Contender::new_external("colstream command, exactly once", move || {
            let checkpoint = tempfile::tempdir()?;
            let mut command = Command::new(self.binary);
            command.args(["copy", self.url, self.url, "--topic", source_topic, "--to-topic", self.topic]);
            measure_command(command.arg("--checkpoint").arg(checkpoint.path()), count)
        })
    }

    fn create_command(self, action: &str) -> Command {
        let mut command = Command::new(self.binary);
        command.args([action, self.url, "--topic", self.topic, "--schema"]).arg(self.workload.get_schema_path());
        command
    }
}

fn measure_command(command: &mut Command, count: usize) -> Result<Measurement> {
    let start_time = Instant::now();
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let mut log = String::new();
    child.stderr.take().context("the command has no standard error")?.read_to_string(&mut log)?;
    let exit = child.wait4()?;
    let wall = start_time.elapsed();
    ensure!(exit.status.success(), "{command:?} failed: {log}");
    Ok(Measurement { wall, cpu: exit.rusage.utime + exit.rusage.stime, count })
}

fn count_output_rows(command: &mut Command) -> Result<usize> {
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    let output = child.stdout.take().context("the command has no standard output")?;
    let count = StreamReader::try_new_buffered(output, None)
        .and_then(|batches| batches.map(|batch| batch.map(|batch| batch.num_rows())).sum::<Result<usize, _>>());
    ensure!(child.wait()?.success(), "{command:?} failed");
    Ok(count?)
}

fn save_rows(workload: &Workload, count: usize) -> Result<NamedTempFile> {
    let file = NamedTempFile::with_suffix(".arrow")?;
    let mut batches = workload.iterate_batches(count).peekable();
    let schema = batches.peek().context("there are no rows")?.schema();
    let mut writer = FileWriter::try_new_buffered(file.reopen()?, &schema)?;
    for batch in batches {
        writer.write(&batch)?;
    }
    writer.finish()?;
    // Otherwise the kernel would write the file back during a timed run.
    file.as_file().sync_all()?;
    Ok(file)
}
