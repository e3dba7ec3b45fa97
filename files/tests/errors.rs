//! Tests of the structure of `FileError`.

use std::{error::Error, io, path::Path};

use colstream_files::{DecodedFile, FileErrorKind, Input, Schemas, codec::DecodeOptions};

#[test]
fn an_io_error_is_the_source() {
    let error = Input::open(Path::new("missing.bin")).unwrap_err();
    assert_eq!((error.file_name(), error.io_kind()), ("missing.bin", Some(io::ErrorKind::NotFound)));
    assert!(error.source().unwrap().is::<io::Error>());
}

#[test]
fn a_missing_schema_has_a_kind_and_names_no_flag() {
    let input = Input::open(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/orders.bin")).unwrap();
    let error = DecodedFile::open(input, &Schemas::default(), DecodeOptions::default()).unwrap_err();
    assert_eq!(error.kind(), FileErrorKind::MissingSchema);
    assert!(!error.to_string().contains("`--"), "{error}");
}
