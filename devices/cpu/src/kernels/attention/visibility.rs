//! Which keys each query may attend to, under a causal mask and a sliding window.

use std::ops::Range;

use tensorhal_hal::Causal;

use crate::kernels::unknown;

#[derive(Clone, Copy)]
pub(super) struct KeyVisibility {
    causal: Causal,
    /// `usize::MAX` for none.
    window: usize,
    queries: usize,
}

impl KeyVisibility {
    pub(super) fn new(
        causal: Causal,
        window: Option<usize>,
        queries: usize,
    ) -> Result<Self, String> {
        if !matches!(causal, Causal::None | Causal::TopLeft | Causal::BottomRight) {
            return Err(unknown(causal));
        }
        Ok(Self { causal, window: window.unwrap_or(usize::MAX), queries })
    }

    /// The keys that `query` can see. Both ends move forward with the query.
    #[inline(always)]
    pub(super) fn visible(&self, query: usize, key_length: usize) -> Range<usize> {
        let causal_end = match self.causal {
            Causal::BottomRight => (key_length + query + 1).saturating_sub(self.queries),
            _ => query + 1,
        };
        let end = match self.causal {
            Causal::None => query.saturating_add(self.window),
            _ => causal_end,
        };
        causal_end.saturating_sub(self.window).min(key_length)..end.min(key_length)
    }

    /// The keys that any of `queries`, which must not be empty, can see.
    pub(super) fn visible_to(&self, queries: &Range<usize>, key_length: usize) -> Range<usize> {
        self.visible(queries.start, key_length).start..self.visible(queries.end - 1, key_length).end
    }
}
