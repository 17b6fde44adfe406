//! Megatron's folders. That they give the right outputs is shown with all the other models.

use crate::support::*;

const TRACKER: &str = "latest_checkpointed_iteration.txt";

#[test]
fn an_iterations_own_folder_opens_too() {
    assert!(
        error_on("megatron-llama", &load(fixture("megatron-llama/iter_0000020"), &CPU), &CPU)
            < TOLERANCE
    );
}

#[test]
fn a_missing_rank_or_iteration_is_named() {
    let rank = "iter_0000020/mp_rank_01_001/model_optim_rng.pt";
    assert_refused(Altered::of("megatron-llama").without(rank).open(), &[rank]);
    for (text, cause) in [("21\r\n", "iter_0000021"), ("latest", "expected a number")] {
        assert_refused(
            Altered::of("megatron-llama").with_bytes(TRACKER, |bytes| *bytes = text.into()).open(),
            &[cause],
        );
    }
}

#[test]
fn an_argument_that_cannot_be_honoured_is_refused_by_name() {
    let key = "apply_residual_connection_post_layernorm";
    let file = "iter_0000020/mp_rank_00_000/model_optim_rng.pt";
    let altered = Altered::of("megatron-gpt").with_bytes(file, |bytes| {
        // In a pickle 0x89 is false and 0x88 true. The key is first put in the memo, with `q` or `r`.
        let after = bytes.windows(key.len()).position(|window| window == key.as_bytes()).unwrap()
            + key.len();
        let value = after + if bytes[after] == b'q' { 2 } else { 5 };
        assert_eq!(std::mem::replace(&mut bytes[value], 0x88), 0x89);
    });
    assert_refused(altered.open(), &[key, "not supported"]);
}
