use tensorhal::{Context, Tensor};

use super::*;

const ROWS: usize = 12;
const COLUMNS: usize = 64;

fn stored(bytes: &[u8], stored_type: StoredType, shape: &[usize]) -> Result<Stored, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, [&[7; 3], bytes].concat()).unwrap();
    let file = Arc::new(InputFile::open(file.path()).unwrap());
    Stored::new(&file, "q", 3..3 + bytes.len(), stored_type, shape.to_vec(), None)
}

fn weight(cpu: &Context) -> Tensor {
    let values: Vec<_> = (0..ROWS * COLUMNS).map(|index| (index as f32).sin()).collect();
    cpu.quantize(&cpu.tensor(&[ROWS, COLUMNS], &values).unwrap(), Quantization::Q5_1).unwrap()
}

#[test]
fn any_rows_of_paired_heads_are_read_in_transformers_order() {
    let cpu = tensorhal::open("cpu").unwrap();
    let weight = weight(&cpu);
    let values = weight.to_vec::<f32>().unwrap();
    for (bytes, stored_type) in [
        (weight.to_quantized_bytes().unwrap(), StoredType::Quantized(Quantization::Q5_1)),
        (weight.to_bytes().unwrap(), StoredType::Native(DType::F32)),
    ] {
        let rows: Vec<_> = bytes.chunks(bytes.len() / ROWS).collect();
        let in_pairs = [0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11].map(|row| rows[row]).concat();
        let [plain, permuted] = [&bytes, &in_pairs]
            .map(|bytes| stored(bytes, stored_type.clone(), &[ROWS, COLUMNS]).unwrap());
        let paired = permuted.clone().with_interleaved_halves(6).unwrap();
        assert!(paired.equals(&plain).unwrap() && !permuted.equals(&plain).unwrap());
        for (start, end) in [(0, 12), (6, 12), (1, 7), (2, 4), (5, 12), (8, 9)] {
            let view = paired.rows(start / 2..ROWS).rows(start - start / 2..end - start / 2);
            let expected = &values[start * COLUMNS..end * COLUMNS];
            let mut seen = Vec::new();
            view.for_each_value(|value| seen.push(value as f32)).unwrap();
            assert_eq!(seen, expected);
            assert_eq!(view.load(&cpu).unwrap().to_vec::<f32>().unwrap(), expected);
        }
        for head_size in [0, 3, 8] {
            assert!(plain.clone().with_interleaved_halves(head_size).is_err());
        }
    }
}

#[test]
fn blocks_must_fill_the_rows_of_a_matrix_within_its_bytes() {
    let of =
        |bytes, shape| stored(&vec![0; bytes], StoredType::Quantized(Quantization::Q8_0), shape);
    assert_eq!(of(140, &[2, 64]).unwrap().bytes(), 136);
    assert!(of(135, &[2, 64]).unwrap_err().contains("beyond its storage"));
    for shape in [&[4, 16][..], &[64], &[1, 2, 32]] {
        assert!(of(136, shape).unwrap_err().contains("whole blocks of 32"));
    }
}

#[test]
fn comparing_a_huge_broadcast_view_is_an_error() {
    let mut view = stored(&[0; 4], StoredType::Native(DType::F32), &[1, 1]).unwrap();
    view.shape = vec![1 << 28, 1 << 26];
    view.strides = vec![0, 0];
    assert!(view.equals(&view).unwrap_err().to_string().contains("q is a broadcast view"));
}
