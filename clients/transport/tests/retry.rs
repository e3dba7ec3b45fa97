//! The retry policy and its cancellation.

use std::time::{Duration, Instant};

use colstream_transport::{Cancellation, Error, ErrorKind, RetryPolicy};

const POLICY: RetryPolicy = RetryPolicy::new(Duration::from_millis(1), Duration::from_millis(2));

#[derive(Debug, PartialEq)]
enum TestError {
    Attempt(u32),
    Transport(ErrorKind),
}

impl From<Error> for TestError {
    fn from(error: Error) -> Self {
        Self::Transport(error.kind())
    }
}

/// Returns a call that succeeds on the attempt with the number `successful_attempt`, counted from 1.
fn make_call(successful_attempt: u32) -> impl FnMut() -> Result<u32, TestError> {
    let mut attempt = 0;
    move || {
        attempt += 1;
        if attempt == successful_attempt { Ok(attempt) } else { Err(TestError::Attempt(attempt)) }
    }
}

#[test]
fn retries_end_on_success_at_the_limit_or_on_a_permanent_error() {
    let cancellation = Cancellation::default();
    assert_eq!(POLICY.retry_blocking(&cancellation, make_call(9), |_, _| true), Ok(9));
    let limited = POLICY.with_max_retries(2).retry_blocking(&cancellation, make_call(9), |_, _| true);
    assert_eq!(limited, Err(TestError::Attempt(3)));
    let permanent = POLICY.retry_blocking(&cancellation, make_call(9), |error, _| *error != TestError::Attempt(2));
    assert_eq!(permanent, Err(TestError::Attempt(2)));
}

#[test]
fn cancellation_interrupts_the_backoff() {
    let start_time = Instant::now();
    let cancellation = Cancellation::default().with_timeout(Duration::from_millis(10));
    let policy = RetryPolicy::new(Duration::from_mins(1), Duration::from_mins(1));
    let result = policy.retry_blocking(&cancellation, make_call(2), |_, _| true);
    assert_eq!(result, Err(TestError::Transport(ErrorKind::Cancelled)));
    assert!(start_time.elapsed() < Duration::from_secs(30));
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn async_retries_use_the_same_limit() {
    let mut call = make_call(9);
    let result = POLICY.with_max_retries(2).retry_async(|| std::future::ready(call()), |_, _| true).await;
    assert_eq!(result, Err(TestError::Attempt(3)));
}
