//! A panic on the thread of an asynchronous read is an error, not the end of the stream.

#![cfg(feature = "pulsar")]

use std::net::TcpListener;

use colstream::{Source, Stop, StreamOptions};
use futures_util::StreamExt;

#[tokio::test]
async fn a_panic_is_an_error_with_its_message() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let source = Source::builder(&format!("pulsar://{}", listener.local_addr().unwrap())).with_topics(&["t"]).open();
    let source = source.unwrap().with_stop(Stop::when(|| panic!("injected failure {}", line!())));

    let mut batches = source.read_async();
    let error = batches.next().await.expect("the read ended with no error").unwrap_err();
    assert!(error.to_string().contains("injected failure"), "{error}");
    assert!(batches.next().await.is_none());

    let item = source.stream_async(StreamOptions::default()).next().await.expect("the stream ended with no error");
    assert!(item.is_err_and(|error| error.to_string().contains("injected failure")));
}
