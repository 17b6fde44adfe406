use serde_json::{Value, json};

use super::Program;

fn render(template: &str, variables: &Value) -> Result<String, String> {
    Program::compile(template)?.render(variables.clone())
}

/// The table's first line has the variables. Each other has a template and what transformers makes
/// of it, which is null for an error.
#[test]
fn templates_render_as_in_transformers() {
    let table = std::fs::read_to_string("tests/fixtures/templates.jsonl").unwrap();
    let mut lines = table.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let variables = lines.next().unwrap();
    for case in lines {
        let rendered = render(case[0].as_str().unwrap(), &variables);
        assert_eq!(rendered.as_deref().ok(), case[1].as_str(), "{}: {rendered:?}", case[0]);
    }
}

#[test]
fn what_cannot_be_rendered_as_in_transformers_is_refused_by_name() {
    for (template, cause) in [
        ("\n\n{% if true %}\n{{ 'a'|urlize }}{% endif %}", "urlize is unknown (in template:4)"),
        ("{{ 'a'.translate({}) }}", "translate"),
        ("{{ {'items': 1}.items }}", "the method items"),
        ("{{ [1]|select }}", "generator"),
        ("{{ '万'.isnumeric() }}", "isnumeric"),
        ("{{ '%*d' % (3, 1) }}", "%*"),
        ("{{ 2 ** 100 * 2 ** 100 }}", "128 bits"),
        (r"{{ '\N{BULLET}' }}", r"\N"),
        ("{% for a in [1] %}{% with %}{% break %}{% endwith %}{% endfor %}", "break"),
        ("{% autoescape true %}{% endautoescape %}", "autoescape"),
    ] {
        let error = render(template, &json!({})).unwrap_err();
        assert!(error.contains(cause), "{template}: {error}");
    }
}

#[test]
fn a_template_past_a_limit_is_refused() {
    let repeat = |first: &str, next: &str, last: &str| {
        format!(
            "{{% set ns = namespace(x={first}) %}}\
             {{% for _ in range(300) %}}{{% set ns.x = {next} %}}{{% endfor %}}{last}"
        )
    };
    let large = |expression: &str| format!("{{% set s = 'a' * 99999 %}}{{{{ {expression} }}}}");
    let too_large = [
        "'a ' * 20000000",
        "[1] * 99999999 == [1] * 99999999",
        "[s] * 999",
        "(s * 99)|list",
        "s.join(s)",
        "s|join(s)",
        "s.replace('a', s)",
        "s|replace('', s)",
        "('\n' * 999)|indent(s, blank=true)",
        "[[1]]|tojson(indent=9999999999)",
        "s|center(9999999999)",
        "'\t'.expandtabs(9999999999)",
        "'%9999999999s' % s",
        "'{:.9999999999f}'.format(1.0)",
        "('{0}' * 999).format(s)",
        "[1]|batch(9999999999, 0)|list",
        "range(999)|map('center', 99999)|list",
    ];
    let others = [
        (repeat("'ab'", "ns.x ~ ns.x", ""), "16 MiB"),
        (repeat("['a' * 99999]", "ns.x + ns.x", ""), "16 MiB"),
        (repeat("'a' * 99999", "{'a': ns.x, 'b': ns.x}", ""), "16 MiB"),
        (repeat("'\"' * 99999", "ns.x|tojson", ""), "16 MiB"),
        (repeat("1", "[ns.x]", ""), "200 deep"),
        (repeat("[1]", "ns.x|batch(1)", ""), "200 deep"),
        (repeat("1", "dict(a=ns.x).get", ""), "200 deep"),
        (repeat("1", "ns", "{{ ns }}"), "holds itself"),
        (repeat("1", "[ns]", "{{ 'a' ~ ns.x }}"), "holds itself"),
        (repeat("1", "ns", "{{ ns|tojson }}"), "JSON"),
        (large("range(100001)"), "100000 numbers"),
        (
            large("s") + "{% set x %}{% for _ in range(999) %}{{ s }}{% endfor %}{% endset %}",
            "64 MiB",
        ),
        (large("s") + "{% for _ in range(9999) if s == s %}{% endfor %}", "5000000 steps"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}".into(), "recursion"),
        ("{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}".into(), "recursion"),
        (large(&"[".repeat(999)), "recursion"),
        (large(&"-".repeat(99999)), "1000 operators"),
        (format!("{{% if 0 %}}{}{{% endif %}}", "{% elif 0 %}".repeat(1001)), "1000 elif"),
        (" ".repeat(2 << 20), "1 MiB"),
    ];
    let too_large = too_large.map(|expression| (large(expression), "16 MiB"));
    for (template, limit) in too_large.into_iter().chain(others) {
        let error = render(&template, &json!({})).unwrap_err();
        assert!(error.contains(limit), "{template:.200}: {error}");
    }
}

#[test]
fn a_template_within_the_limits_overflows_no_stack() {
    let chain = "{% set ns = namespace(x=none) %}{% for _ in range(50000) %}\
        {% set ns.x = namespace(x=[ns.x]) %}{% endfor %}{% set ns.me = ns %}{{ ns.me == ns }}";
    let sum = format!("{{{{ 1{} }}}}", " + 1".repeat(990));
    let branches =
        format!("{{% if 0 %}}{}{{% else %}}{sum}{{% endif %}}", "{% elif 0 %}".repeat(999));
    for (template, expected) in [(chain, "True"), (&branches, "991")] {
        assert_eq!(render(template, &json!({})).unwrap(), expected);
    }
}
