//! The symbols of an enum, stored contiguously so that indexes convert to strings with fixed-width copies.

use crate::raw::{Padded, Span};

#[derive(PartialEq)]
pub(crate) struct SymbolTexts {
    pub(crate) text: Vec<u8>,
    /// One span per symbol, then one for all out-of-range indexes. An invalid span is out of bounds for `text`.
    spans: Vec<Span>,
}

const INVALID_SPAN: Span = Span { start: u32::MAX, len: 0 };

impl SymbolTexts {
    pub(crate) fn new<'a>(symbols: impl Iterator<Item = Option<&'a str>>) -> Self {
        let mut text = Vec::new();
        let mut add = |symbol: &str| {
            text.extend_from_slice(symbol.as_bytes());
            Span::new(text.len() - symbol.len(), symbol.len())
        };
        let spans = symbols.map(|symbol| symbol.map_or(INVALID_SPAN, &mut add)).chain([INVALID_SPAN]).collect();
        text.resize(text.len() + Padded::PADDING, 0);
        Self { text, spans }
    }

    pub(crate) fn spans(&self) -> &[Span] {
        &self.spans[..self.spans.len() - 1]
    }

    /// Returns the span of symbol `index`, or an out-of-bounds span that makes the copy fail.
    #[inline(always)]
    pub(crate) fn span(&self, index: u64) -> Span {
        self.spans[index.min(self.spans.len() as u64 - 1) as usize]
    }
}
