//! The types of GGUF's metadata, and the Rust types that stand for them.

use std::fmt;
use std::ops::Range;

/// The type code of a list. The code of its elements follows it.
pub(super) const ARRAY: u32 = 9;

/// The discriminants are GGUF's type codes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ValueType {
    U8 = 0,
    I8 = 1,
    U16 = 2,
    I16 = 3,
    U32 = 4,
    I32 = 5,
    F32 = 6,
    Bool = 7,
    String = 8,
    U64 = 10,
    I64 = 11,
    F64 = 12,
}

/// Where a key's value is among the bytes of its metadata.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) kind: ValueType,
    /// The number of elements, if it is a list.
    pub(super) length: Option<usize>,
    pub(super) range: Range<usize>,
}

#[derive(Clone, Copy)]
pub(crate) enum Scalar<'a> {
    Integer(i128),
    F32(f32),
    F64(f64),
    Bool(bool),
    String(&'a [u8]),
}

impl ValueType {
    pub(super) fn of_code(code: u32) -> Option<Self> {
        use ValueType::*;
        let all = [U8, I8, U16, I16, U32, I32, F32, Bool, String, U64, I64, F64];
        all.into_iter().find(|&kind| kind as u32 == code)
    }

    /// The size of a value. For a string, it is the size of the length prefix.
    pub(super) fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::I8 | Self::Bool => 1,
            Self::U16 | Self::I16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 | Self::String => 8,
        }
    }

    /// Takes one value off `bytes`, which are known to hold it.
    pub(super) fn take<'a>(self, bytes: &mut &'a [u8]) -> Scalar<'a> {
        fn next<const COUNT: usize>(bytes: &mut &[u8]) -> [u8; COUNT] {
            let (first, rest) = bytes.split_first_chunk().expect("the header has been checked");
            *bytes = rest;
            *first
        }
        match self {
            Self::U8 => Scalar::Integer(u8::from_le_bytes(next(bytes)).into()),
            Self::I8 => Scalar::Integer(i8::from_le_bytes(next(bytes)).into()),
            Self::U16 => Scalar::Integer(u16::from_le_bytes(next(bytes)).into()),
            Self::I16 => Scalar::Integer(i16::from_le_bytes(next(bytes)).into()),
            Self::U32 => Scalar::Integer(u32::from_le_bytes(next(bytes)).into()),
            Self::I32 => Scalar::Integer(i32::from_le_bytes(next(bytes)).into()),
            Self::U64 => Scalar::Integer(u64::from_le_bytes(next(bytes)).into()),
            Self::I64 => Scalar::Integer(i64::from_le_bytes(next(bytes)).into()),
            Self::F32 => Scalar::F32(f32::from_le_bytes(next(bytes))),
            Self::F64 => Scalar::F64(f64::from_le_bytes(next(bytes))),
            Self::Bool => Scalar::Bool(next(bytes) != [0]),
            Self::String => {
                let length = u64::from_le_bytes(next(bytes)) as usize;
                let (text, rest) = bytes.split_at(length);
                *bytes = rest;
                Scalar::String(text)
            }
        }
    }
}

impl fmt::Display for Scalar<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Integer(number) => number.fmt(f),
            Self::F32(number) => write!(f, "{number:?}"),
            Self::F64(number) => write!(f, "{number:?}"),
            Self::Bool(flag) => flag.fmt(f),
            Self::String(text) => {
                write!(f, "\"{}\"", String::from_utf8_lossy(&text[..text.len().min(80)]))
            }
        }
    }
}

/// A type that a value can be read as.
pub(crate) trait Readable<'a>: Sized {
    const EXPECTED: &'static str;

    fn of(scalar: Scalar<'a>) -> Option<Self>;
}

macro_rules! readable {
    ($($type:ty, $expected:literal: $($pattern:pat => $value:expr),+;)+) => {$(
        impl<'a> Readable<'a> for $type {
            const EXPECTED: &'static str = $expected;

            fn of(scalar: Scalar<'a>) -> Option<Self> {
                match scalar {
                    $($pattern => $value,)+
                    _ => None,
                }
            }
        }
    )+};
}

readable! {
    u32, "an unsigned integer of 32 bits": Scalar::Integer(number) => number.try_into().ok();
    i32, "an integer of 32 bits": Scalar::Integer(number) => number.try_into().ok();
    u64, "an unsigned integer": Scalar::Integer(number) => number.try_into().ok();
    usize, "an unsigned integer": Scalar::Integer(number) => number.try_into().ok();
    f32, "a number":
        Scalar::F32(number) => Some(number),
        Scalar::F64(number) => Some(number as f32),
        Scalar::Integer(number) => Some(number as f32);
    // By way of its shortest decimal form, so that a setting of 1e-5 is read back as 1e-5.
    f64, "a number":
        Scalar::F32(number) => number.to_string().parse().ok(),
        Scalar::F64(number) => Some(number),
        Scalar::Integer(number) => Some(number as f64);
    bool, "true or false": Scalar::Bool(flag) => Some(flag);
    &'a str, "text in UTF-8": Scalar::String(bytes) => str::from_utf8(bytes).ok();
    &'a [u8], "text": Scalar::String(bytes) => Some(bytes);
}

/// A type that can be written as a metadata value.
pub(crate) trait Writable {
    const KIND: ValueType;

    fn append_to(&self, bytes: &mut Vec<u8>);
}

macro_rules! writable {
    ($($type:ty: $kind:ident),+ => |$value:ident, $bytes:ident| $append:expr) => {$(
        impl Writable for $type {
            const KIND: ValueType = ValueType::$kind;

            fn append_to(&self, $bytes: &mut Vec<u8>) {
                let $value = self;
                $append
            }
        }
    )+};
}

writable!(u8: U8, u16: U16, u32: U32, i32: I32, u64: U64, f32: F32 => |number, bytes| {
    bytes.extend(number.to_le_bytes())
});
writable!(bool: Bool => |flag, bytes| bytes.push(u8::from(*flag)));
writable!(&str: String, String: String => |text, bytes| {
    (text.len() as u64).append_to(bytes);
    bytes.extend(text.as_bytes())
});
