//! Parses arbitrary text as a checkpoint, as a serialized plan and as an offset in a Spark checkpoint.

#![no_main]

use std::{fs, sync::LazyLock};

use colstream::{CheckpointState, Plan};
use colstream_spark::read_start_options;
use tempfile::TempDir;

static SPARK_CHECKPOINT: LazyLock<TempDir> = LazyLock::new(|| {
    let directory = TempDir::new().unwrap();
    ["offsets", "commits"].iter().for_each(|log| fs::create_dir(directory.path().join(log)).unwrap());
    fs::write(directory.path().join("commits/0"), "").unwrap();
    directory
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(state) = CheckpointState::parse(text) {
        assert_eq!(CheckpointState::parse(&serde_json::to_string(&state).unwrap()).unwrap(), state);
    }
    drop(serde_json::from_str::<Plan>(text));
    fs::write(SPARK_CHECKPOINT.path().join("offsets/0"), text).unwrap();
    drop(read_start_options(SPARK_CHECKPOINT.path(), None));
});
