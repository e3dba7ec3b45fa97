//! A block of messages: one shared buffer and the byte range of each message.

use std::ops::Range;

use arrow_array::{Array, BinaryArray, Int64Array, LargeBinaryArray, RecordBatch, cast::AsArray};
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow_cast::cast;
use arrow_schema::DataType;
use colstream_schema::Scalar;

use crate::{CodecError, Result, origin::Origin};

/// A block of messages, which a [`Decoder`](crate::Decoder) consumes in order. Cloning does not copy the bytes.
///
/// ```
/// use colstream_codec::{Messages, arrow_buffer::Buffer};
///
/// // The ranges may have gaps, such as the record headers in a fetched batch.
/// let messages = Messages::new(Buffer::from(b"..abc..de".to_vec()), vec![2, 7], vec![5, 9], None)?;
/// assert!(messages.iter().eq([Some(&b"abc"[..]), Some(b"de")]));
/// # Ok::<(), colstream_codec::CodecError>(())
/// ```
#[derive(Debug, Clone)]
pub struct Messages {
    pub(crate) data: Buffer,
    pub(crate) starts: ScalarBuffer<i32>,
    pub(crate) ends: ScalarBuffer<i32>,
    pub(crate) nulls: Option<NullBuffer>,
    pub(crate) keys: Option<BinaryArray>,
    pub(crate) versions: Option<Int64Array>,
    pub(crate) metadata: Option<RecordBatch>,
    /// Set if a deframer emitted the block.
    pub(crate) origin: Option<Origin>,
    pub(crate) position: usize,
}

impl Messages {
    /// Creates a block in which message `i` is `data[starts[i]..ends[i]]`, or a tombstone if it is null in `nulls`. The
    /// ranges must be ascending and must not overlap.
    pub fn new(data: Buffer, starts: Vec<i32>, ends: Vec<i32>, nulls: Option<NullBuffer>) -> Result<Self> {
        let is_valid = starts.len() == ends.len()
            && nulls.as_ref().is_none_or(|nulls| nulls.len() == ends.len())
            && starts.first().is_none_or(|&first| first >= 0)
            && starts.iter().zip(&ends).fold(true, |valid, (start, end)| valid & (start <= end))
            && ends.iter().zip(starts.iter().skip(1)).fold(true, |valid, (end, next)| valid & (end <= next))
            && ends.last().is_none_or(|&last| last as usize <= data.len());
        if !is_valid {
            return Err(CodecError::config(format_args!(
                "invalid message ranges: {} starts and {} ends for a buffer of {} bytes; `starts`, `ends` and `nulls` must have equal lengths, and the ranges must be in bounds, ascending and non-overlapping",
                starts.len(),
                ends.len(),
                data.len()
            )));
        }
        Ok(Self::from_parts(data, starts.into(), ends.into(), nulls))
    }

    /// Converts a binary or string column of any layout, splitting it into several blocks if it exceeds 2 GiB.
    pub fn from_column(column: &dyn Array) -> Result<Vec<Self>> {
        let values = match column.data_type() {
            DataType::Dictionary(_, values) => values,
            other => other,
        };
        if !matches!(
            Scalar::from_data_type(values),
            Some(Scalar::Binary | Scalar::Fixed(_) | Scalar::Text | Scalar::Null)
        ) {
            return Err(CodecError::config(format_args!(
                "the message column has type {values}, but must be binary or string"
            )));
        }
        if matches!(column.data_type(), DataType::Binary | DataType::Utf8) {
            return Ok(vec![Self::from(cast(column, &DataType::Binary)?.as_binary::<i32>())]);
        }
        let (column, half) = (cast(column, &DataType::LargeBinary)?, column.len() / 2);
        match Self::try_from(column.as_binary::<i64>()) {
            Err(_) if half > 0 => {
                let halves = [column.slice(0, half), column.slice(half, column.len() - half)];
                Ok(halves.iter().map(|half| Self::from_column(half)).collect::<Result<Vec<_>>>()?.concat())
            }
            result => Ok(vec![result?]),
        }
    }

    fn from_parts(data: Buffer, starts: ScalarBuffer<i32>, ends: ScalarBuffer<i32>, nulls: Option<NullBuffer>) -> Self {
        let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
        Self { data, starts, ends, nulls, keys: None, versions: None, metadata: None, origin: None, position: 0 }
    }

    /// Sets the key of each message, which a `KEY_VALUE` schema with separated encoding decodes.
    pub fn with_keys(self, keys: BinaryArray) -> Result<Self> {
        self.check_count(keys.len(), "keys")?;
        Ok(Self { keys: Some(keys), ..self })
    }

    /// Sets the schema version of each message from out-of-band metadata, as in Pulsar. Null means the latest version.
    pub fn with_versions(self, versions: Int64Array) -> Result<Self> {
        self.check_count(versions.len(), "versions")?;
        Ok(Self { versions: Some(versions), ..self })
    }

    /// Sets the columns that were declared with
    /// [`DecoderBuilder::with_metadata`](crate::DecoderBuilder::with_metadata).
    pub fn with_metadata(self, metadata: RecordBatch) -> Result<Self> {
        self.check_count(metadata.num_rows(), "rows of metadata")?;
        Ok(Self { metadata: Some(metadata), ..self })
    }

    fn check_count(&self, count: usize, description: &str) -> Result<()> {
        if count != self.ends.len() {
            return Err(CodecError::config(format_args!(
                "{count} {description} were provided for {} messages",
                self.ends.len()
            )));
        }
        Ok(())
    }

    /// Returns the number of remaining messages.
    pub fn len(&self) -> usize {
        self.ends.len() - self.position
    }

    /// Returns true if no messages remain.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the number of consumed messages. After an error, this is the index of the message that caused it.
    pub fn position(&self) -> usize {
        self.position
    }

    /// Skips up to `count` messages.
    pub fn skip(&mut self, count: usize) {
        self.position += count.min(self.len());
    }

    /// Iterates over the remaining messages. A tombstone is `None`.
    pub fn iter(&self) -> impl Iterator<Item = Option<&[u8]>> {
        (self.position..self.ends.len()).map(|index| self.payload(index))
    }

    /// Returns a block of the messages in `range`, which counts consumed messages too. Panics if it is out of bounds.
    #[must_use]
    pub fn slice(&self, range: Range<usize>) -> Self {
        let (start, len) = (range.start, range.len());
        let nulls = self.nulls.as_ref().map(|nulls| nulls.slice(start, len));
        Self {
            keys: self.keys.as_ref().map(|keys| keys.slice(start, len)),
            versions: self.versions.as_ref().map(|versions| versions.slice(start, len)),
            metadata: self.metadata.as_ref().map(|metadata| metadata.slice(start, len)),
            origin: self.origin.as_ref().map(|origin| origin.slice(&range)),
            ..Self::from_parts(self.data.clone(), self.starts.slice(start, len), self.ends.slice(start, len), nulls)
        }
    }

    /// Returns the total size of the remaining messages.
    pub fn count_bytes(&self) -> usize {
        let ranges = self.starts[self.position..].iter().zip(&self.ends[self.position..]);
        ranges.map(|(start, end)| end - start).sum::<i32>() as usize
    }

    /// Like [`Self::count_bytes`] in constant time, but includes the gaps between the messages.
    pub fn estimate_bytes(&self) -> usize {
        self.starts.get(self.position).zip(self.ends.last()).map_or(0, |(start, end)| (end - start) as usize)
    }

    /// Returns the remaining messages as an array. They are copied only if there are gaps between them.
    pub fn to_array(&self) -> BinaryArray {
        let Self { data, starts, ends, nulls, .. } = self.slice(self.position..self.ends.len());
        let mut offsets = Vec::with_capacity(ends.len() + 1);
        let values = if starts.get(1..).is_some_and(|later_starts| ends.starts_with(later_starts)) {
            offsets.push(starts[0]);
            offsets.extend_from_slice(&ends);
            data
        } else {
            let mut values = Vec::with_capacity(self.count_bytes());
            offsets.push(0);
            offsets.extend(starts.iter().zip(&ends).map(|(&start, &end)| {
                values.extend_from_slice(&data[start as usize..end as usize]);
                values.len() as i32
            }));
            values.into()
        };
        BinaryArray::new(OffsetBuffer::new(offsets.into()), values, nulls)
    }

    #[inline]
    pub(crate) fn range(&self, index: usize) -> Option<Range<usize>> {
        self.nulls
            .as_ref()
            .is_none_or(|nulls| nulls.is_valid(index))
            .then(|| self.starts[index] as usize..self.ends[index] as usize)
    }

    /// Returns the message at `index`, which counts consumed messages too. A tombstone is `None`.
    #[inline]
    pub fn payload(&self, index: usize) -> Option<&[u8]> {
        self.range(index).map(|range| &self.data[range])
    }

    pub(crate) fn key(&self, index: usize) -> Option<&[u8]> {
        self.keys.as_ref().filter(|keys| keys.is_valid(index)).map(|keys| keys.value(index))
    }

    #[inline]
    pub(crate) fn version(&self, index: usize) -> Option<i64> {
        self.versions.as_ref().filter(|versions| versions.is_valid(index)).map(|versions| versions.value(index))
    }
}

impl From<&BinaryArray> for Messages {
    fn from(array: &BinaryArray) -> Self {
        let offsets = array.offsets().inner();
        Self::from_parts(
            array.values().clone(),
            offsets.slice(0, array.len()),
            offsets.slice(1, array.len()),
            array.nulls().cloned(),
        )
    }
}

/// Fails if the messages total 2 GiB or more. [`Messages::from_column`] splits such an array.
impl TryFrom<&LargeBinaryArray> for Messages {
    type Error = CodecError;

    fn try_from(array: &LargeBinaryArray) -> Result<Self> {
        Ok(Self::from(&crate::encode::to_i32_offsets(array)?))
    }
}

/// Copies the messages into one buffer. Panics if they total 2 GiB or more.
impl<T: AsRef<[u8]>> FromIterator<Option<T>> for Messages {
    fn from_iter<I: IntoIterator<Item = Option<T>>>(messages: I) -> Self {
        Self::from(&BinaryArray::from_iter(messages))
    }
}
