//! Makes a weight from rows that lie elsewhere, such as in a file, at the speed of memory.
//!
//! It goes a band at a time. The threads read a band into staging memory, which is reused and stays
//! in their caches, and one copy takes it to its place, cast and packed. So each page of the weight
//! is written once, and no more than a band is in memory twice.

use std::ops::Range;
use std::sync::Mutex;

use tensorhal_hal::{
    DType, Error, ErrorKind, Format, Op, Platform, Quantization, Result, TensorDesc,
};

use super::quantize::BAND_ELEMENTS;
use crate::execute::Call;
use crate::execute::ReadRows;
use crate::runtime::lock;
use crate::{Context, Tensor, check};

/// Smaller bands would have all the threads wait on one huge page, while the system clears it.
const BAND_BYTES: usize = 4 << 20;
/// A multiple of this many rows, of any type or scheme, keeps the next band aligned.
const ALIGNED_ROWS: usize = 32;

impl Context {
    /// The tensor that `wanted` describes, which is [packed](Self::pack) if `packs`. Several
    /// threads call `read`, which fills a buffer with a range of rows as `stored` describes them,
    /// and must not use this device. Each description is of contiguous floats or of unpacked
    /// blocks.
    ///
    /// It is public only for `tensorhal-models`, which reads checkpoints with it.
    #[doc(hidden)]
    pub fn load_rows<E: From<Error> + Send>(
        &self,
        stored: &TensorDesc,
        wanted: &TensorDesc,
        packs: bool,
        read: impl Fn(Range<usize>, &mut [u8]) -> Result<(), E> + Sync,
    ) -> Result<Tensor, E> {
        let failures = Mutex::new(Vec::new());
        let noting_failure = |rows: Range<usize>, bytes: &mut [u8]| {
            read(rows.clone(), bytes).map_err(|failure| {
                lock(&failures).push((rows.start, failure));
                Error::new(ErrorKind::InvalidOption, "its rows could not be read")
            })
        };
        let loaded = self.operation("load", || self.load(stored, wanted, packs, &noting_failure));
        let first = lock(&failures).drain(..).min_by_key(|(row, _)| *row);
        first.map_or_else(|| Ok(loaded?), |(_, failure)| Err(failure))
    }

    fn load(
        &self,
        stored: &TensorDesc,
        wanted: &TensorDesc,
        packs: bool,
        read: &ReadRows<'_>,
    ) -> Result<Tensor> {
        let is_rows = |desc: &TensorDesc| {
            desc.dtype().is_float() && (desc.is_contiguous() || desc.format() == Format::Quantized)
        };
        let shape = wanted.shape();
        let dtype = wanted.dtype();
        if !is_rows(stored) || !is_rows(wanted) || stored.shape() != shape || shape.is_empty() {
            let actual = format_args!("{stored:?} and {wanted:?}");
            return Err(check::wrong_option("descriptions", "rows of one shape", actual));
        }
        if wanted.elements() == 0 {
            return Tensor::allocate(self.runtime(), wanted.clone());
        }
        let packs = packs && shape.len() == 2;
        let kept = if packs { self.packed_layout(wanted)? } else { wanted.clone() };
        let together = self.runtime().lock_device()?.rows_packed_together();
        let together = together.filter(|_| kept.packing().is_some());
        let filled = match together {
            Some(_) => kept.clone(),
            None => plain_rows(&kept, dtype, shape[0])?,
        };
        let filled = Tensor::allocate(self.runtime(), filled)?;

        let scheme = wanted.quantization();
        let is_recoded = stored.quantization() != scheme || kept.quantization() != scheme;
        let most_rows = match is_recoded {
            true => BAND_ELEMENTS / (stored.elements() / shape[0]),
            false => BAND_BYTES / (stored.span_bytes() / shape[0]),
        };
        let stored_dtype = if stored.quantization().is_some() { dtype } else { stored.dtype() };
        let mut offset_bytes = 0;
        for rows in bands(shape[0], most_rows, together.unwrap_or(1).max(ALIGNED_ROWS)) {
            let mut place = plain_rows(&kept, dtype, rows.len())?;
            if together.is_some() {
                let packing = self.runtime().lock_device()?.packing(&place);
                place = place.with_packing(packing.expect("the device packs parts of a weight"))?;
            }
            let place = filled.part(place, offset_bytes);
            offset_bytes += place.desc().span_bytes();
            let read_band = |own: Range<usize>, bytes: &mut [u8]| {
                read(rows.start + own.start..rows.start + own.end, bytes)
            };
            let band = plain_rows(stored, stored_dtype, rows.len())?;
            self.load_band(&place, band, scheme, &read_band)?;
        }
        if filled.format() == kept.format() { Ok(filled) } else { self.copy_to(kept, &filled) }
    }

    /// On their way the rows pass through `scheme`, even if `place` is for floats.
    fn load_band(
        &self,
        place: &Tensor,
        stored: TensorDesc,
        scheme: Option<Quantization>,
        read: &ReadRows<'_>,
    ) -> Result<()> {
        let suits_place =
            |desc: &TensorDesc| (desc.dtype(), desc.format()) == (place.dtype(), place.format());
        let is_local = self.runtime().platform() == Platform::Host
            && [stored.quantization(), place.quantization()] == [scheme; 2];
        if is_local && suits_place(&stored) {
            return self.runtime().lock_device()?.fill_rows(place, read);
        }
        let host = if is_local { self.clone() } else { self.on_host() };
        let mut band = host.staging(stored)?;
        host.runtime().lock_device()?.fill_rows(&band, read)?;
        if let Some(scheme) = scheme.filter(|_| band.quantization() != scheme) {
            let in_own_type = TensorDesc::quantized(place.dtype(), place.shape(), scheme)?;
            band = host.encoded(&band, scheme)?.part(in_own_type, 0);
        }
        if band.quantization() != place.quantization() {
            band = host.copy_as(&band, place.dtype())?;
        }
        if !is_local {
            if suits_place(band.desc()) {
                return self.runtime().lock_device()?.upload_from_host(place, &band);
            }
            let uploaded = self.staging(band.desc().clone())?;
            self.runtime().lock_device()?.upload_from_host(&uploaded, &band)?;
            band = uploaded;
        }
        self.dispatch_primitive(Call::new(Op::Copy, &[Some(&band)], &[place]))
    }

    /// A staging tensor. Its size is rounded up to a power of two, so that the pool can reuse it.
    fn staging(&self, desc: TensorDesc) -> Result<Tensor> {
        let floats = desc.span_bytes().div_ceil(size_of::<f32>()).next_power_of_two();
        Ok(self.output(DType::F32, &[floats])?.part(desc, 0))
    }
}

/// Describes `rows` rows like those of `desc`, unpacked and in `dtype`.
fn plain_rows(desc: &TensorDesc, dtype: DType, rows: usize) -> Result<TensorDesc> {
    let shape = check::resized(desc.shape(), 0, rows);
    match desc.quantization() {
        Some(scheme) => TensorDesc::quantized(dtype, &shape, scheme),
        None => TensorDesc::contiguous(dtype, &shape),
    }
}

/// Cuts `0..rows` at multiples of `least`, a power of two. The last band takes any fewer that
/// follow.
fn bands(rows: usize, most: usize, least: usize) -> impl Iterator<Item = Range<usize>> {
    let step = 1 << most.max(least).ilog2();
    let count = rows.saturating_sub(least) / step + 1;
    (0..count)
        .map(move |band| band * step..if band + 1 == count { rows } else { (band + 1) * step })
}
