//! No output replaces an input.

use std::fs;

use serde_json::json;
use tensorhal::DType;
use tensorhal_conformance::{Array, Case};
use tensorhal_models::save_tensors;

use super::Sandbox;

/// Words of the error for an output that would replace an input.
const INPUT: &[&str] = &["an input", "overwrite"];

#[test]
fn forward_overwrites_no_file_that_it_reads_under_any_name() {
    let sandbox = Sandbox::with(&[("llama3", "g"), ("llama3+lora", "a"), ("megatron-gpt", "m")]);
    sandbox.assert_script("ln -s g/config.json soft; ln in hard; ln -s g folder");
    for out in [
        "g/model-00002-of-00003.safetensors",
        "g/model.safetensors.index.json",
        // It is not there, and would be read in place of the shards.
        "g/model.safetensors",
        "a/adapter_config.json",
        "a/../a/adapter_model.safetensors",
        "absent/../in",
        "folder/config.json",
        "soft",
        "hard",
    ] {
        sandbox
            .assert_refused_early(&format!("forward g --adapter a --inputs in --out {out}"), INPUT);
    }
    for out in
        ["latest_checkpointed_iteration.txt", "iter_0000020/mp_rank_00_000/model_optim_rng.pt"]
    {
        sandbox.assert_refused_early(&format!("forward m --inputs in --out m/{out}"), INPUT);
    }
    for _ in 0..2 {
        assert_eq!(sandbox.run("forward g --inputs in --out g/logits.safetensors").status, 0);
    }
}

#[test]
fn export_overwrites_no_folder_that_holds_one_of_its_sources() {
    let copies = [("chat", "run"), ("chat", "run/step"), ("chat+lora", "run/lora"), ("chat", "g")];
    let sandbox = Sandbox::with(&copies);
    sandbox.assert_script(
        "cp -R g soft; ln -sf ../run/tokenizer.json soft
         cp -R g hard; ln -f run/model.safetensors hard
         ln -s ../g run/link; ln -s run alias",
    );
    for arguments in [
        "run --out run",
        "run/step --adapter run/lora --out run",
        "g --adapter run/lora --out alias",
        "run/step --out absent/../run",
        "run/link --out run",
        "soft --out run",
        "hard --out run",
    ] {
        sandbox.assert_refused_early(&format!("export {arguments} --overwrite"), INPUT);
    }
    sandbox.assert_refused_early("export run/step --out run", INPUT);
    for _ in 0..2 {
        assert_eq!(sandbox.run("export g --out g/merged --overwrite").status, 0);
    }
}

#[test]
fn a_model_in_the_hubs_cache_is_not_overwritten() {
    let sandbox = Sandbox::with(&[("gpt2", "hub/models--g/blobs")]);
    let commit = "1".repeat(40);
    sandbox.assert_script(&format!(
        "cd hub/models--g; mkdir -p refs snapshots/{commit}; printf {commit} >refs/main
         cd snapshots/{commit}; ln -s ../../blobs/* ."
    ));
    for command in [
        "forward g --inputs in --out hub/models--g/blobs/model.safetensors".to_owned(),
        "export g --overwrite --out hub/models--g/blobs".to_owned(),
        format!("export g --overwrite --out hub/models--g/snapshots/{commit}"),
    ] {
        sandbox
            .assert_refused_early(&format!("HF_HUB_OFFLINE=1 HF_HUB_CACHE=hub {command}"), INPUT);
    }
}

#[test]
fn a_trace_or_a_report_replaces_no_input() {
    let sandbox = Sandbox::with(&[("chat", "g"), ("sentences", "s")]);
    let messages = [("user", "Hello"), ("assistant", "Hi")]
        .map(|(role, content)| json!({"role": role, "content": content}));
    fs::write(sandbox.path("text"), json!({"messages": messages}).to_string()).unwrap();
    for command in [
        "generate g --prompt Hello --trace g/tokenizer.json",
        "generate g --prompt Hello --trace g/generation_config.json",
        "generate g --messages text --trace text",
        "eval g --dataset text --trace text",
        "embed s --texts text --trace text",
        "embed s Hello --trace s/1_Pooling/config.json",
        "export g --out new --trace g/chat_template.jinja",
        "export s --out new --trace s/modules.json",
        "compare g --inputs in --trace in",
        "describe in --trace in",
        "mha --plugin text --trace text",
    ] {
        sandbox.assert_refused_early(command, INPUT);
    }
    sandbox.assert_script(
        "cp text copy; $T embed s --texts - --trace text <text 2>&1 | grep 'an input' && cmp text copy",
    );
}

#[test]
fn a_saved_case_replaces_no_input() {
    let sandbox = Sandbox::with(&[("gpt2", "g")]);
    let x = Array::from_values(DType::F32, &[1], [1.0]).unwrap();
    let case = Case::new("activation", r#"{"kind": "relu"}"#, [("x", x)]).unwrap();
    case.save(sandbox.path("a")).unwrap();
    sandbox.assert_script("cp a b; mkdir out; ln b out/a; ln -s ../in out/cpu-linear.safetensors");
    sandbox.assert_refused_early("run a b --out out", INPUT);
    sandbox.assert_refused_early("run a b --trace b", INPUT);
    sandbox.assert_refused_early("compare g --inputs in --out out", INPUT);
    // The folder holds the inputs, but no case can take their names.
    assert_eq!(sandbox.run("compare g --inputs in --out .").status, 0);
}

#[test]
fn two_outputs_are_never_the_same() {
    let sandbox = Sandbox::with(&[("gpt2", "g"), ("sentences", "s")]);
    sandbox.assert_script("ln -s new link; mkdir empty");
    for command in [
        "forward g --inputs in --out new --trace link",
        "export g --out new --trace ./new",
        "export g --out empty --trace empty/config.json",
        "export s --out empty --trace empty/modules.json",
        "compare g --inputs in --out new --trace new",
        "check --only arange --report new --out link",
    ] {
        sandbox.assert_refused_early(command, &["the same as"]);
    }
    assert_eq!(sandbox.run("export g --out empty --trace empty/trace.json").status, 0);
}

#[test]
fn a_model_may_have_more_shards_than_the_process_has_descriptors() {
    let sandbox = Sandbox::with(&[]);
    let cpu = tensorhal::open("cpu").unwrap();
    let names: Vec<_> = (0..50).map(|number| number.to_string()).collect();
    for (name, value) in names.iter().zip(0..) {
        save_tensors(sandbox.path(name), [(&**name, &cpu.tensor(&[1], &[value]).unwrap())])
            .unwrap();
    }
    let map: serde_json::Map<_, _> = names.iter().map(|name| (name.clone(), json!(name))).collect();
    let index = json!({"weight_map": map}).to_string();
    fs::write(sandbox.path("model.safetensors.index.json"), index).unwrap();
    let described = sandbox.shell("ulimit -n 24; $T describe . --json").output().unwrap();
    assert_eq!(
        String::from_utf8(described.stdout).unwrap(),
        sandbox.run("describe . --json").stdout
    );
    assert!(described.status.success());
}
