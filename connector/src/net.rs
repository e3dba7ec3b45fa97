//! Conversions between the engine's types and those of `colstream-transport`.

use colstream_transport::Cancellation;

use crate::Stop;

pub(crate) fn to_cancellation(stop: &Stop) -> Cancellation {
    let stop = stop.clone();
    Cancellation::from_fn(move || stop.is_set())
}
