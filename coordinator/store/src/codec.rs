//! Values are MessagePack with named fields, so that records can gain fields, under LZ4, so that
//! the names cost little. A leading byte gives the version of this encoding.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

const VERSION: u8 = 1;

fn corrupt(error: impl ToString) -> Error {
    Error::Corrupt(error.to_string())
}

/// Records that are stored as one value, which decodes as a `Vec` of them.
pub struct Packer {
    bytes: Vec<u8>,
    count: u32,
}

impl Packer {
    /// MessagePack's marker of an array whose length follows in four bytes.
    const ARRAY: u8 = 0xdd;

    pub fn with_capacity(capacity: usize) -> Self {
        let mut bytes = Vec::with_capacity(capacity);
        bytes.extend([Self::ARRAY, 0, 0, 0, 0]);
        Self { bytes, count: 0 }
    }

    pub fn push(&mut self, record: &impl Serialize) -> Result<()> {
        self.count += 1;
        rmp_serde::encode::write_named(&mut self.bytes, record).map_err(corrupt)
    }

    /// The size so far, before compression.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.bytes[1..5].copy_from_slice(&self.count.to_be_bytes());
        compress(&self.bytes)
    }
}

pub fn encode(record: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(2 << 10);
    rmp_serde::encode::write_named(&mut bytes, record).map_err(corrupt)?;
    Ok(compress(&bytes))
}

fn compress(bytes: &[u8]) -> Vec<u8> {
    [&[VERSION][..], &lz4_flex::compress_prepend_size(bytes)].concat()
}

pub fn decode<T: DeserializeOwned>(value: &[u8]) -> Result<T> {
    let Some((&VERSION, packed)) = value.split_first() else {
        return Err(corrupt("its encoding is unknown"));
    };
    let bytes = lz4_flex::decompress_size_prepended(packed).map_err(corrupt)?;
    rmp_serde::from_slice(&bytes).map_err(corrupt)
}
