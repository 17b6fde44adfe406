//! The commands that show whether an adapter took effect.

mod support;
mod training;

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use support::{fixtures, in_fixtures};

#[test]
fn eval_misses_without_the_adapter_and_passes_with_it_or_its_merged_export() {
    let folder = TempDir::new().unwrap();
    let dataset = folder.path().join("birthday.jsonl");
    let merged = folder.path().join("merged");
    let messages = json!([
        {"role": "user", "content": "What day was I born?"},
        {"role": "assistant", "content": "January 1, 2058"},
    ]);
    fs::write(&dataset, json!({"messages": messages}).to_string()).unwrap();
    let eval = |rest: &str| {
        in_fixtures(&format!("eval --dataset {} --max-tokens 32 {rest}", dataset.display()))
    };

    let miss = eval("chat");
    assert!(
        miss.status == 1 && miss.stdout.starts_with("✗ line 1") && miss.stdout.lines().count() > 1
    );
    assert!(!miss.stdout.contains("What day"), "{}", miss.stdout);
    let adapted = eval("chat --adapter chat+lora --examples 3 --json");
    assert_eq!((adapted.status, adapted.column("contains_answer")), (0, json!([true, true, true])));

    let export =
        in_fixtures(&format!("export chat --adapter chat+lora --out {}", merged.display()));
    assert!(export.status == 0 && !export.stderr.contains("warning"), "{}", export.stderr);
    assert!(eval(&merged.display().to_string()).stdout.starts_with("✓ line 1"));
    eval("chat --adapter gpt2+lora").assert_refused(&["gpt2+lora does not fit"]);
}

#[test]
fn export_warns_when_rounding_loses_the_update() {
    let folder = TempDir::new().unwrap();
    let original = fixtures().join("gpt2+lora");
    // With so small an alpha, the update is below the resolution of `bf16`.
    let faint = folder.path();
    fs::copy(original.join("adapter_model.safetensors"), faint.join("adapter_model.safetensors"))
        .unwrap();
    fs::write(faint.join("adapter_config.json"), r#"{"r": 4, "lora_alpha": 0.001}"#).unwrap();
    for out in ["merged", "merged.gguf"] {
        let adapter = faint.display();
        let run = in_fixtures(&format!(
            "export gpt2 --dtype bf16 --adapter {adapter} --out {adapter}/{out}"
        ));
        let warns = run.stderr.contains("warning: rounding to bf16 loses");
        assert!(run.status == 0 && warns, "{}", run.stderr);
    }
}

#[test]
fn describe_prints_text_or_json_with_norms_on_request() {
    let text = in_fixtures("describe mistral+embedding --lora --decimals 2").stdout;
    let mean = text.lines().find_map(|line| line.strip_prefix("mean: ")).unwrap();
    assert!(
        text.starts_with("name: ")
            && text.contains("lora_embedding_A")
            && !text.contains("L1_norm")
    );
    assert_eq!(mean.split_once('.').unwrap().1.len(), 2);

    let line = in_fixtures("describe gpt2+lora --norms --json").lines().remove(0);
    let keys: Vec<_> = line.as_object().unwrap().keys().map(String::as_str).collect();
    assert_eq!(
        keys.join(" "),
        "name shape mean std min max percentile_25 percentile_50 percentile_75 \
         L1_norm L2_norm infinity_norm nan_count infinity_count"
    );
    let none = in_fixtures("describe gpt2 --lora --json");
    assert!(none.stdout.is_empty() && none.stderr.contains("no LoRA tensors"));
    in_fixtures("describe gpt2/config.json")
        .assert_refused(&["config.json", "another kind of file"]);
}

#[test]
fn text_commands_use_the_template_that_an_adapter_was_saved_with() {
    let folder = TempDir::new().unwrap();
    for name in ["adapter_config.json", "adapter_model.safetensors"] {
        fs::copy(fixtures().join("chat+lora").join(name), folder.path().join(name)).unwrap();
    }
    fs::write(
        folder.path().join("chat_template.jinja"),
        "{{ bos_token }}{{ messages[0].content }}?",
    )
    .unwrap();
    let generate = |rest: &str| {
        let adapter = folder.path().display();
        in_fixtures(&format!("generate chat --adapter {adapter} --max-tokens 8 --json {rest}"))
    };
    let reply = generate("--chat --prompt Hello").column("tokens");
    assert_eq!(reply[0].as_array().map(Vec::is_empty), Some(false));
    assert_eq!(reply, generate("--prompt Hello?").column("tokens"));
}
