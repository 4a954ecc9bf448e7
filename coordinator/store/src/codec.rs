//! Values are MessagePack with named fields, so that records can gain fields, under LZ4, so that
//! the names cost little. A leading byte gives the version of this encoding.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

const VERSION: u8 = 1;

fn corrupt(error: impl ToString) -> Error {
    Error::Corrupt(error.to_string())
}

/// Records that are stored as one value.
pub struct Packer(Vec<u8>);

impl Packer {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    pub fn push(&mut self, record: &impl Serialize) -> Result<()> {
        rmp_serde::encode::write_named(&mut self.0, record).map_err(corrupt)
    }

    /// The size so far, before compression.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn finish(self) -> Vec<u8> {
        [&[VERSION][..], &lz4_flex::compress_prepend_size(&self.0)].concat()
    }
}

pub fn encode(record: &impl Serialize) -> Result<Vec<u8>> {
    let mut packer = Packer::with_capacity(2 << 10);
    packer.push(record)?;
    Ok(packer.finish())
}

pub fn decode<T: DeserializeOwned>(value: &[u8]) -> Result<T> {
    rmp_serde::from_slice(&unpack(value)?).map_err(corrupt)
}

pub fn decode_all<T: DeserializeOwned>(value: &[u8]) -> Result<Vec<T>> {
    let bytes = unpack(value)?;
    let mut rest = &bytes[..];
    let next = || (!rest.is_empty()).then(|| rmp_serde::from_read(&mut rest).map_err(corrupt));
    std::iter::from_fn(next).collect()
}

fn unpack(value: &[u8]) -> Result<Vec<u8>> {
    match value.split_first() {
        Some((&VERSION, packed)) => lz4_flex::decompress_size_prepended(packed).map_err(corrupt),
        _ => Err(corrupt("its encoding is unknown")),
    }
}
