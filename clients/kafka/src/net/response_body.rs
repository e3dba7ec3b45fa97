//! Limits what a count in a response can allocate.

use std::ops::Range;

use bytes::{Buf, Bytes};
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

const MAX_ARRAY_LEN: usize = 1 << 20;

/// `kafka-protocol` accepts any count up to `remaining()` and allocates that many elements, of up to hundreds of bytes.
/// In a large frame that allocation fails and aborts the process, so `remaining()` is capped. Byte fields are not.
pub(super) struct ResponseBody(pub(super) Bytes);

impl Buf for ResponseBody {
    fn remaining(&self) -> usize {
        self.0.len().min(MAX_ARRAY_LEN)
    }

    fn chunk(&self) -> &[u8] {
        &self.0[..self.remaining()]
    }

    fn advance(&mut self, count: usize) {
        self.0.advance(count);
    }
}

impl ByteBuf for ResponseBody {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.0.peek_bytes(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.0.get_bytes(size)
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        self.0.try_get_bytes(size)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::FetchRequest;

    use crate::net::api::decode_body;

    /// Returns a Fetch response of version 4 whose first partition has 2 MiB of records.
    fn build_response(partition_count: i32) -> Vec<u8> {
        let topic = [&[0; 4][..], &1_i32.to_be_bytes(), &[0; 2], &partition_count.to_be_bytes()].concat();
        [&topic[..], &[0; 26], &(2_i32 << 20).to_be_bytes(), &vec![0; 2 << 20]].concat()
    }

    #[test]
    fn counts_are_limited_and_records_are_not() {
        let response = decode_body::<FetchRequest>(build_response(1).into(), 4).unwrap();
        assert_eq!(response.responses[0].partitions[0].records.as_ref().unwrap().len(), 2 << 20);
        let error = decode_body::<FetchRequest>(build_response(2 << 20).into(), 4).unwrap_err();
        assert!(error.to_string().contains("Array length (2097152)"), "{error}");
    }
}
