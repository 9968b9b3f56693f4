//! A stream of UTF-16, as UTF-8. Bad text is an error once all that comes before it has been read.

use encoding_rs::{Decoder, DecoderResult, UTF_16LE};
use std::io::{self, BufRead, Read};

pub struct Utf16<R> {
    bytes: R,
    /// `None` at the end.
    decoder: Option<Decoder>,
    is_bad: bool,
}

impl<R> Utf16<R> {
    /// The stream starts with a byte-order mark, which the decoder follows.
    pub fn new(bytes: R) -> Self {
        Self { bytes, decoder: Some(UTF_16LE.new_decoder()), is_bad: false }
    }
}

impl<R: BufRead> Read for Utf16<R> {
    /// `text` has room for a character at least.
    fn read(&mut self, text: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.decoder {
            let bytes = self.bytes.fill_buf()?;
            let is_last = bytes.is_empty();
            let (result, taken, written) = decoder.decode_to_utf8_without_replacement(bytes, text, is_last);
            self.bytes.consume(taken);
            self.is_bad = matches!(result, DecoderResult::Malformed(..));
            self.decoder.take_if(|_| is_last || self.is_bad);
            if written > 0 {
                return Ok(written);
            }
        }
        if self.is_bad { Err(io::ErrorKind::InvalidData.into()) } else { Ok(0) }
    }
}
