//! The headers here are built field by field, independently of the writer.

use tensorhal::DType;

use super::*;
use crate::files::StoredType;

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

fn pair(key: &str, kind: u32, value: &[u8]) -> Vec<u8> {
    [&text(key)[..], &kind.to_le_bytes(), value].concat()
}

fn list(key: &str, kind: u32, length: u64, elements: &[u8]) -> Vec<u8> {
    pair(key, 9, &[&kind.to_le_bytes()[..], &length.to_le_bytes(), elements].concat())
}

fn tensor(name: &str, sizes: &[u64], kind: u32, offset: u64) -> Vec<u8> {
    let mut bytes = [&text(name)[..], &(sizes.len() as u32).to_le_bytes()].concat();
    bytes.extend(sizes.iter().flat_map(|size| size.to_le_bytes()));
    [&bytes[..], &kind.to_le_bytes(), &offset.to_le_bytes()].concat()
}

/// With the 64 numbers from 0 up, in `f32`, at the next multiple of `alignment`.
fn aligned(alignment: usize, pairs: &[Vec<u8>], tensors: &[Vec<u8>]) -> Vec<u8> {
    let counts = [tensors.len(), pairs.len()].map(|count| (count as u64).to_le_bytes()).concat();
    let mut bytes = [&b"GGUF\x03\0\0\0"[..], &counts, &pairs.concat(), &tensors.concat()].concat();
    bytes.resize(bytes.len().next_multiple_of(alignment), 0);
    bytes.extend((0..64u8).flat_map(|number| f32::from(number).to_le_bytes()));
    bytes
}

fn file(pairs: &[Vec<u8>], tensors: &[Vec<u8>]) -> Vec<u8> {
    aligned(32, pairs, tensors)
}

fn open(bytes: &[u8]) -> Result<GgufFile> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    GgufFile::open(file.path())
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, cause: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(cause), "expected {cause:?} in {message:?}");
}

#[test]
fn values_are_read_as_any_type_that_holds_them() {
    let pairs = [
        pair("small", 3, &(-2i16).to_le_bytes()),
        pair("eps", 6, &1e-5f32.to_le_bytes()),
        list("words", 8, 2, &[text(""), text("é")].concat()),
        list("raw", 8, 1, b"\x01\0\0\0\0\0\0\0\xff"),
    ];
    let metadata = open(&file(&pairs, &[])).unwrap().metadata;
    assert_eq!(metadata.get::<i32>("small").unwrap(), -2);
    assert_eq!(metadata.get::<f64>("eps").unwrap(), 1e-5);
    assert_eq!(metadata.list::<&str>("words").unwrap(), ["", "é"]);
    assert_eq!(metadata.list::<&[u8]>("raw").unwrap(), [b"\xff"]);
    assert_refused(metadata.get::<usize>("small"), "small: expected an unsigned integer, got -2");
    assert_refused(metadata.get::<&str>("words"), "words: expected text in UTF-8, got a list of 2");
    assert_refused(metadata.list::<f32>("eps"), "eps: expected a list, got 1e-5");
    assert_refused(metadata.list::<&str>("raw"), "raw[0]: expected text in UTF-8");
    assert_refused(metadata.get::<bool>("absent"), "absent is missing");
}

#[test]
fn tensors_are_found_in_either_version_at_any_alignment_and_in_any_order() {
    let tensors = [tensor("second", &[3, 2], 0, 128), tensor("first", &[5], 0, 0)];
    let mut bytes = aligned(128, &[pair(ALIGNMENT, 4, &128u32.to_le_bytes())], &tensors);
    for version in [2, 3] {
        bytes[4] = version;
        let second = &open(&bytes).unwrap().tensors["second"];
        let mut values = Vec::new();
        second.for_each_value(|value| values.push(value)).unwrap();
        assert_eq!(second.shape(), [2, 3]);
        assert_eq!(values, [32.0, 33.0, 34.0, 35.0, 36.0, 37.0]);
    }
}

#[test]
fn a_damaged_file_is_refused_with_the_cause() {
    let whole = file(&[pair("name", 8, &text("tiny"))], &[tensor("a", &[64], 0, 0)]);
    let with = |at: usize, bytes: &[u8]| [&whole[..at], bytes, &whole[at + bytes.len()..]].concat();
    let beside_a = |other| file(&[], &[tensor("a", &[16], 0, 0), other]);
    for (bytes, cause) in [
        (with(0, b"tjgg"), "GGML's format from before GGUF"),
        (with(0, b"PK"), "expected a GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1".to_vec(), "Git LFS pointer"),
        (with(4, &3u32.to_be_bytes()), "big-endian"),
        (with(4, &[1]), "version 1 of GGUF"),
        (with(8, &[0xff; 8]), "tensors, beyond the limit of 65536"),
        (with(16, &[0xff; 8]), "keys, beyond the limit of 65536"),
        (file(&[list("vast", 8, u64::MAX, &[])], &[]), "vast: the file is cut short"),
        (file(&[list("deep", 9, 1, &[])], &[]), "deep: lists of lists"),
        (file(&[pair("odd", 13, &[])], &[]), "odd: there is no type of value"),
        (file(&[pair("k", 7, &[1]), pair("k", 7, &[1])], &[]), "the key k is there twice"),
        (file(&[pair(ALIGNMENT, 4, &[0; 4])], &[]), "expected a power of two, got 0"),
        (beside_a(tensor("b", &[8], 0, 32)), "the tensors a and b overlap"),
        (beside_a(tensor("b", &[8], 0, 68)), "b is at 68, which is not aligned to 32"),
        (beside_a(tensor("a", &[8], 0, 64)), "two tensors are called a"),
        (beside_a(tensor("b", &[1; 5], 0, 64)), "b: expected at most 4 axes, got 5"),
        (beside_a(tensor("b", &[1 << 62, 4], 0, 64)), "b ends at"),
    ] {
        assert_refused(open(&bytes), cause);
    }
    for length in (4..whole.len()).step_by(7) {
        assert_refused(open(&whole[..length]), "the file is cut short");
    }
}

#[test]
fn a_header_beyond_the_limit_is_refused_before_it_is_read() {
    let start = file(&[list("vast", 0, 1 << 30, &[])], &[]);
    let endless = std::io::Read::chain(&start[..], std::io::repeat(0));
    let problem = Header::read(endless, u64::MAX).err().unwrap();
    assert_eq!(problem, "vast: its header is beyond the limit of 256 MiB");
}

#[test]
fn the_writer_lays_out_the_same_bytes() {
    let mut metadata = Metadata::new("written.gguf");
    metadata.set_list("a.words", ["x", "yz"]);
    metadata.set("general.name", "tiny");
    let output = |name: &str, shape: [usize; 2], key| OutputTensor {
        name: name.to_owned(),
        stored_type: StoredType::Native(DType::F32),
        shape: shape.to_vec(),
        key,
    };
    let outputs = [output("a", [2, 4], 0..8u8), output("b", [7, 8], 8..64)];
    let mut bytes = vec![];
    let numbers = |output: &OutputTensor<std::ops::Range<u8>>| {
        Ok(output.key.clone().flat_map(|number| f32::from(number).to_le_bytes()).collect())
    };
    write(&mut bytes, &metadata, &outputs, numbers).unwrap();
    let words = list("a.words", 8, 2, &[text("x"), text("yz")].concat());
    let tensors = [tensor("a", &[4, 2], 0, 0), tensor("b", &[8, 7], 0, 32)];
    assert_eq!(bytes, file(&[pair("general.name", 8, &text("tiny")), words], &tensors));
}
