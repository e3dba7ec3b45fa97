//! All `unsafe` code of the crate, behind safe interfaces.

#![allow(unsafe_code)]

mod byte_column;
mod copy;
mod cpu;
mod padded;
mod scan;

pub(crate) use byte_column::{ByteColumn, offsets};
pub(crate) use copy::{Appender, Span, append_prefix, append_spans, scatter_words};
pub(crate) use cpu::{Avx2, Cpu, Portable, dispatch_cpu};
pub(crate) use padded::Padded;
pub(crate) use scan::{equal_bytes, find_digits, find_special_bytes, is_special};
