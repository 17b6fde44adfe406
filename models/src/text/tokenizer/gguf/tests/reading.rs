use serde_json::{Value, json};
use tokenizers::{Decoder, OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer};

use super::*;
use crate::text::tokenizer::gguf::pre_tokenizers::TABLE;
use crate::text::tokenizer::gguf::texts::Texts;
use crate::text::tokenizer::pieces::PIECE_BYTES;
use crate::text::tokenizer::tests::assert_refused;
use crate::text::{Conversation, Message, generation_settings};

#[test]
fn each_pre_tokenizer_splits_words_in_its_own_way() {
    let text = "I'LL payMe 12345 €.\n\n 世界ab";
    let expected = [
        ("gpt-2", "I|'|LL| payMe| 12345| €.|\n\n| 世界ab"),
        ("smollm", "I|'|LL| payMe| |1|2|3|4|5| €.|\n\n| 世界ab"),
        ("llama-bpe", "I|'LL| payMe| |123|45| €.\n\n| 世界ab"),
        ("smaug-bpe", "I|'LL| payMe| |123|45| €.\n\n| 世界ab"),
        ("qwen2", "I|'LL| payMe| |1|2|3|4|5| €.\n\n| 世界ab"),
        ("stablelm2", "I|'LL| payMe| |1|2|3|4|5| €.\n\n| 世界ab"),
        ("tekken", "I|'LL| pay|Me| |1|2|3|4|5| €.\n\n| 世界ab"),
        ("seed-coder", "I|'LL| payMe| |1|2|3|4|5| €.|\n\n| 世界ab"),
        ("deepseek-llm", "I|'|LL| payMe| |1|2|3|4|5| |€|.|\n|\n| |世界|ab"),
        ("deepseek-coder", "I|'|LL| payMe| |1|2|3|4|5| |€|.|\n|\n| |世界|ab"),
        ("bloom", "I'LL| payMe| 12345| €|.\n\n| 世界ab"),
        ("viking", "I'LL| payMe| |1|2|3|4|5| €|.\n\n| 世界ab"),
    ];
    assert_eq!(expected.map(|(name, _)| name), TABLE.each_ref().map(|row| row.names[0]));
    for (name, expected) in expected {
        let tokenizer = open(&byte_pairs(name)).unwrap();
        let mut split = PreTokenizedString::from(text);
        tokenizer.inner.get_pre_tokenizer().unwrap().pre_tokenize(&mut split).unwrap();
        let words = split.get_splits(OffsetReferential::Original, OffsetType::Byte).into_iter();
        let words = words.map(|(word, ..)| tokenizer.decoder().unwrap().decode(vec![word.into()]));
        assert_eq!(words.map(Result::unwrap).collect::<Vec<_>>().join("|"), expected, "{name}");
    }
}

#[test]
fn a_pre_tokenizer_brings_its_defaults_and_the_file_overrides_them() {
    let spell = |metadata: &Metadata| spelt(&open(metadata).unwrap(), "abc e\u{301}");
    assert_eq!(spell(&byte_pairs("gpt-2")), "a bc Ġ e Ì ģ");
    assert_eq!(spell(&byte_pairs("qwen2")), "a bc Ġ Ã ©");
    assert_eq!(spell(&byte_pairs("llama3")), "<|begin|> abc Ġ e Ì ģ");
    assert_eq!(spell(&without(&byte_pairs("llama3"), keys::BOS)), "abc Ġ e Ì ģ");
    let overridden = changed(byte_pairs("llama3"), |metadata| {
        metadata.set(keys::ADD_BOS, false);
        metadata.set(keys::ADD_EOS, true);
        metadata.set(keys::NFC, true);
    });
    assert_eq!(spell(&overridden), "abc Ġ Ã © <|endoftext|>");
}

#[test]
fn sentence_piece_merges_the_best_score_and_of_equals_the_leftmost() {
    let tokenizer = open(&sentence_piece()).unwrap();
    assert_eq!(spelt(&tokenizer, "abc"), "<s> ▁ ab c");
    assert_eq!(spelt(&tokenizer, "bcd a"), "<s> ▁ b cd ▁a");
    assert_eq!(spelt(&tokenizer, "é\n世界b"), "<s> ▁ <0xC3> <0xA9> <0x0A> <unk> b");
    assert_eq!(spelt(&tokenizer, "<0x0A>"), "<s> ▁ <0x0A >");
    assert_eq!(spelt(&tokenizer, ""), "<s>");
    let long = "abc é\n".repeat(PIECE_BYTES);
    assert_eq!(
        tokenizer.encode(&long).unwrap()[1..],
        *tokenizer.inner.encode(&*long, false).unwrap().get_ids()
    );
}

#[test]
fn sentence_piece_adds_spaces_where_the_file_says() {
    let with_scheme = |scheme| changed(sentence_piece(), |it| it.set(keys::PREPEND_SCHEME, scheme));
    let cases = [
        (sentence_piece(), "<s> ▁ ▁a </s> ▁a", " a a"),
        (with_scheme("always"), "<s> ▁a </s> ▁a", "a a"),
        (with_scheme("first"), "<s> ▁a </s> a", "aa"),
        (with_scheme("never"), "<s> ▁a </s> a", " aa"),
        (
            changed(with_scheme("always"), |it| it.set(keys::ADD_SPACE, false)),
            "<s> ▁a </s> a",
            " aa",
        ),
    ];
    for (metadata, tokens, decoded) in cases {
        let tokenizer = open(&metadata).unwrap();
        assert_eq!(spelt(&tokenizer, " a</s>a"), tokens);
        assert_eq!(tokenizer.decode(&tokenizer.encode(" a</s>a").unwrap()).unwrap(), decoded);
    }
}

#[test]
fn only_control_tokens_and_padding_are_left_out_of_a_text() {
    // An id that is left over from a default must not make a letter special.
    let tokenizer = open(&changed(byte_pairs("gpt-2"), |it| it.set(keys::BOS, 2u32))).unwrap();
    let text = "<|begin|>ab<café>é</s><|im_end|>";
    assert_eq!(spelt(&tokenizer, text), "<|begin|> ab <café> Ã © < / s > <|im_end|>");
    let ids = [vec![22], tokenizer.encode(text).unwrap(), vec![2, 23]].concat();
    assert_eq!(tokenizer.decode(&ids).unwrap(), "ab<café>é</s>a");
    let mut stream = tokenizer.stream();
    let pieces: Vec<_> = ids.iter().map(|&id| stream.push(id).unwrap()).collect();
    assert_eq!(pieces.join("|"), "||ab|<café>||é|<|/|s|>||a|");
}

#[test]
fn generation_has_every_end_token_and_the_files_defaults() {
    let read = |metadata: &Metadata| Value::from(generation_settings(metadata).unwrap().values);
    assert_eq!(read(&sentence_piece()), json!({"eos_token_id": [2]}));
    let metadata = changed(byte_pairs("unheard-of"), |metadata| {
        metadata.set(keys::ENDS[2], 0u32);
        metadata.set("general.sampling.top_k", -1);
        metadata.set("general.sampling.top_p", 0.95f32);
        metadata.set("general.sampling.temp", 0.6f32);
        metadata.set("general.sampling.penalty_repeat", 1.1f32);
    });
    let expected = json!({
        "eos_token_id": [1, 0, 21], "top_k": 0, "top_p": 0.95, "temperature": 0.6,
        "do_sample": true, "repetition_penalty": 1.1,
    });
    assert_eq!(read(&metadata), expected);
}

#[test]
fn templates_get_the_special_tokens_and_tools_choose_among_them() {
    let metadata = changed(sentence_piece(), |metadata| {
        metadata.set(keys::TEMPLATE, "{{ bos_token + messages[0].content + eos_token }}");
        metadata.set("tokenizer.chat_template.tool_use", "{{ unk_token }}");
        metadata.set_list(keys::TEMPLATE_NAMES, ["tool_use"]);
    });
    let tokenizer = open(&metadata).unwrap();
    assert_eq!(
        tokenizer.render_chat(&[Message::new("user", "{{ a }}")]).unwrap(),
        "<s>{{ a }}</s>"
    );
    let json = br#"{"messages": [{"role": "user", "content": "a"}], "tools": [{}]}"#;
    let with_tools = Conversation::read("tools", &json[..]).unwrap();
    assert_eq!(tokenizer.encode_conversation(&with_tools).unwrap(), [0]);
}

#[test]
fn what_is_unknown_or_malformed_is_refused_by_name() {
    let pairs = |change: &dyn Fn(&mut Metadata)| changed(byte_pairs("gpt-2"), change);
    let scored = |change: &dyn Fn(&mut Metadata)| changed(sentence_piece(), change);
    let merge = |line: &'static str| pairs(&|it| it.set_list(keys::MERGES, ["a b", line]));
    let second = |text: &str| {
        let mut metadata = with_tokens("llama", &[(TokenType::Normal, &format!("a,{text}"))]);
        metadata.set_list(keys::SCORES, [0.0f32; 2]);
        metadata
    };
    let cases = [
        (byte_pairs("default"), r#"tokenizer.ggml.pre = "default" is not supported"#),
        (without(&byte_pairs("gpt-2"), keys::PRE_TOKENIZER), "tokenizer.ggml.pre is missing"),
        (pairs(&|it| it.set(keys::MODEL, "rwkv")), r#"model = "rwkv" is not supported"#),
        (pairs(&|it| it.set(keys::MODEL, "none")), "it has no tokenizer"),
        (pairs(&|it| it.set("tokenizer.ggml.normalizer.lowercase", true)), "lowercase = true"),
        (pairs(&|it| it.set(keys::EOS, 24u32)), "eos_token_id = 24, but there are 24 tokens"),
        (pairs(&|it| it.set_list(keys::TYPES, [1; 3])), "token_type has 3 entries for 24 tokens"),
        (pairs(&|it| it.set_list(keys::TYPES, [7; 24])), "token_type[0]: expected 1 to 6, got 7"),
        (without(&pairs(&|it| it.set(keys::ADD_BOS, true)), keys::BOS), "asks for its bos_token"),
        (without(&byte_pairs("gpt-2"), keys::MERGES), "merges is missing"),
        (merge("ab"), r#"merges[1] = "ab" is not two tokens"#),
        (merge("a z"), r#"needs "z""#),
        (merge("c a"), r#"needs "ca""#),
        (scored(&|it| it.set_list(keys::SCORES, [0.0f32])), "scores has 1 entries for 25 tokens"),
        (scored(&|it| it.set_list(keys::SCORES, [f32::NAN; 25])), "scores[0] is not a number"),
        (scored(&|it| it.set(keys::PREPEND_SCHEME, "last")), r#"prepend_scheme = "last""#),
        (second("a"), r#"tokens[1] repeats token 0, "a""#),
        (second(&"a".repeat(8193)), "tokens[1] is beyond the limit of 8192 bytes"),
    ];
    for (metadata, words) in cases {
        assert_refused(open(&metadata), words);
    }
    let not_text = Texts::new(&[b"a", b"\xff"]);
    assert_eq!(not_text.err().unwrap(), "tokenizer.ggml.tokens[1] is not UTF-8");
}
