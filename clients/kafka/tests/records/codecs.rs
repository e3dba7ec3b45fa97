//! The variants of each codec's framing.

use std::{
    io::Write,
    time::{Duration, Instant},
};

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::*;

fn compress_lz4(frame_info: FrameInfo, input: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(frame_info, Vec::new());
    encoder.write_all(input).unwrap();
    encoder.finish().unwrap()
}

/// Returns 300 KB of values, which repeat across the boundaries of blocks.
fn generate_values() -> Vec<Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(1);
    let values: Vec<Vec<u8>> = (0..3).map(|_| (0..1000).map(|_| rng.u8(..)).collect()).collect();
    (0..300).map(|_| values[rng.usize(..values.len())].clone()).collect()
}

#[track_caller]
fn assert_reads_payload(compression: Compression, values: &[Vec<u8>], compress: impl Fn(&[u8]) -> Vec<u8>) {
    let batch = build_batch(0, Compression::None, values);
    let result = read_log(&replace_payload(&batch, compression, &compress(&batch[HEADER_BYTES..]))).expect_success();
    assert!(result.collect_values() == values, "the values differ under {compression:?}");
}

#[test]
fn reads_raw_snappy() {
    assert_reads_payload(Compression::Snappy, &generate_values(), compress_raw_snappy);
}

#[test]
fn reads_lz4_with_linked_blocks_checksums_and_each_block_size() {
    let mut rng = fastrand::Rng::with_seed(2);
    let incompressible = vec![(0..70_000).map(|_| rng.u8(..)).collect()];
    for values in [generate_values(), incompressible] {
        for block_size in [BlockSize::Max64KB, BlockSize::Max256KB, BlockSize::Max1MB, BlockSize::Max4MB] {
            let frame_info = FrameInfo::new().block_size(block_size);
            assert_reads_payload(Compression::Lz4, &values, |input| {
                compress_lz4(frame_info.clone().block_mode(BlockMode::Linked), input)
            });
            assert_reads_payload(Compression::Lz4, &values, |input| {
                let frame_info = frame_info.clone().block_checksums(true).content_checksum(true);
                compress_lz4(frame_info.content_size(Some(input.len() as u64)), input)
            });
        }
    }
}

#[test]
fn reads_concatenated_frames() {
    let batch = build_batch(0, Compression::None, &["a"]);
    let both = build_batch(0, Compression::None, &["a", "b"]);
    for compression in list_compressions() {
        let first = build_batch(0, compression, &["a"]).split_off(HEADER_BYTES);
        let second = compress_payload(compression, &both[batch.len()..]);
        let result = read_log(&replace_payload(&both, compression, &[first, second].concat())).expect_success();
        assert_eq!(result.collect_values(), [b"a", b"b"]);
    }
}

fn compress_payload(compression: Compression, input: &[u8]) -> Vec<u8> {
    match compression {
        Compression::None => input.to_vec(),
        Compression::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(input).unwrap();
            encoder.finish().unwrap()
        }
        Compression::Snappy => {
            let block = compress_raw_snappy(input);
            [&b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01"[..], &encode_length(block.len()), &block].concat()
        }
        Compression::Lz4 => compress_lz4(FrameInfo::new(), input),
        Compression::Zstd => zstd::encode_all(input, 1).unwrap(),
    }
}

#[test]
fn rejects_a_payload_that_is_cut_at_any_byte_or_has_trailing_bytes() {
    for compression in list_compressions() {
        let first = build_batch(0, compression, &["a"]);
        let batch = build_batch(1, compression, &["value value value"]);
        let payload = [&batch[HEADER_BYTES..], &[0xff]].concat();
        for len in (0..=payload.len()).filter(|&len| len != payload.len() - 1) {
            let result = read_log(&[&first[..], &replace_payload(&batch, compression, &payload[..len])].concat());
            // Without compression, the record is valid by itself.
            let offset = if compression == Compression::None && len == payload.len() { 2 } else { 1 };
            result.assert_error(offset, "");
        }
    }
}

#[test]
fn rejects_a_snappy_block_that_declares_an_impossible_size() {
    let batch = build_batch(0, Compression::None, &["a"]);
    read_log(&replace_payload(&batch, Compression::Snappy, &[0xff, 0xff, 0xff, 0x7f, 0, 0]))
        .assert_error(0, "declares");
}

/// Some producers declare blocks of 4 MiB in every frame. Zeroing one for each batch would take many seconds here.
#[test]
fn the_time_for_an_lz4_batch_does_not_depend_on_its_maximum_block_size() {
    let batch = build_batch(0, Compression::None, &["a"]);
    let payload = compress_lz4(FrameInfo::new().block_size(BlockSize::Max4MB), &batch[HEADER_BYTES..]);
    // These are the magic number, the descriptor, a block of one byte with no output, and the end mark.
    let empty_frame = [&payload[..4], &[0x60, 0x70, 0x73], &[1, 0, 0, 0, 0], &[0; 4]].concat();
    let log = replace_payload(&batch, Compression::Lz4, &[empty_frame.repeat(100_000), payload].concat());
    let start_time = Instant::now();
    assert_eq!(read_log(&log).expect_success().collect_values(), [b"a"]);
    assert!(start_time.elapsed() < Duration::from_secs(5));
}
