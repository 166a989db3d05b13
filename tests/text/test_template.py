import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from tokenizer_families import published_template
from tunetab.errors import TunetabError
from tunetab.text.template import ChatTemplate

TOKENS = {"bos_token": "<bos>", "eos_token": "<eos>"}
MESSAGES = [
    {"role": "system", "content": " Be <brief> & 'kind'. "},
    {"role": "user", "content": "Grüße\n"},
    {"role": "assistant", "content": "<think>\nhm\n</think>\n\nHello"},
    {"role": "user", "content": "{{ 7 * 7 }}"},
    {"role": "assistant", "content": "\nNo."},
]
PUBLISHED = [
    *["smollm2", "qwen2_5", "qwen3", "qwen3_5_nothink", "qwen3_5_think"],
    *["llama3", "llama3_1", "llama3_2", "gemma3", "qwen3_training", "gemma3_training"],
]
FEATURES = {
    "tojson": "{{ messages | tojson }}{{ messages[0] | tojson(indent=2, sort_keys=true) }}",
    "loop controls": (
        "{% for m in messages %}{% if loop.first %}{% continue %}{% endif %}{{ m.role }}"
        "{% if loop.index == 3 %}{% break %}{% endif %}{% endfor %}"
    ),
    "whitespace": "a\n  {% if true %}\n  b\n  {% endif %}\nc\n",
    "generation": "{% set x = 1 %}{% generation %}{% set x = 2 %}{{ x }}{% endgeneration %}{{ x }}",
    "globals": "{{ strftime_now('%Y') }} {{ tools }} {{ documents }} {{ dict(a=range(2)) }}",
    "namespaces and macros": (
        "{% macro add(a, b=2) %}{{ a + b }}{{ caller() if caller }}{% endmacro %}"
        "{% set ns = namespace({'n': 0}, self=1) %}{% for m in messages %}{{ add(ns.n, b=3) }}"
        "{% set ns.n = ns.n + 1 %}{% endfor %}{{ ns['n'] }} {{ ns.self }} {{ ns.no is defined }}"
        "{% call add(1) %}!{% endcall %}"
    ),
    "look-ups": (
        "{% set m = messages[0] %}{{ m.absent is defined }} {{ m.get('role') }} {{ m.keys()|list }}"
        "{{ m.content.split(' ', maxsplit=1) }} {{ m.content.strip() }} {{ '{}!'.format(m.role) }}"
    ),
}


@pytest.mark.parametrize("name", [*PUBLISHED, *FEATURES])
def test_renders_as_transformers_does(name):
    source = FEATURES.get(name) or published_template(name)
    template = ChatTemplate(source, named_tokens=TOKENS)
    for messages, prompt in [(MESSAGES, False), (MESSAGES[1:4], True)]:
        options = {"add_generation_prompt": prompt, "enable_thinking": False}
        [expected], _ = render_jinja_template([messages], chat_template=source, **options, **TOKENS)
        assert template.render(messages, **options) == expected


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{{ messages[0].__class__.__name__ }}", "unsafe"),
        ("{{ messages[0].content.strip.__self__.upper() }}", "unsafe"),
        ("{{ messages.pop() }}", "unsafe"),
        ("{{ messages[0].clear() }}", "unsafe"),
        ("{{ namespace(a=1)._values.get('a') }}", "unsafe"),
        ("{% include 'other.jinja' %}", "no loader"),
        ("{{ messages[0].content + 1 }}", "concatenate"),
        ("\n{% if %}", "line 2"),
    ],
)
def test_a_failing_or_prying_template_is_a_plain_error(source, reason):
    messages = [{"role": "user", "content": "a"}]
    with pytest.raises(TunetabError, match=reason):
        ChatTemplate(source, named_tokens={}).render(messages)
    assert messages == [{"role": "user", "content": "a"}]
